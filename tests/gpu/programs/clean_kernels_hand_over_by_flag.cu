// A kernel waits for another that is launched after it, on another stream. Any added wait would deadlock them.
#include "common.h"

__global__ void trade(int* flag, int* data, int role) {
    if (role == 1) {
        data[0] = 5;
        __threadfence();
        atomicExch(flag, 1);
    } else if (role == 2) {
        while (!atomicAdd(flag, 0)) {
        }
        __threadfence();
        data[1] = data[0];
    }
}

int main() {
    int *flag, *data, seen = 0;
    CHECK(cudaMalloc(&flag, sizeof(int)));
    CHECK(cudaMalloc(&data, 2 * sizeof(int)));
    CHECK(cudaMemset(flag, 0, sizeof(int)));
    cudaStream_t consumer = nonblocking_stream(), producer = nonblocking_stream();
    trade<<<1, 1>>>(flag, data, 0);  // loads the kernel
    CHECK(cudaDeviceSynchronize());
    trade<<<1, 1, 0, consumer>>>(flag, data, 2);
    trade<<<1, 1, 0, producer>>>(flag, data, 1);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpy(&seen, data + 1, sizeof seen, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(flag));
    CHECK(cudaFree(data));
    return verdict(seen != 5);
}
