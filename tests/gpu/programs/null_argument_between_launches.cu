// The second of three launches gets a buffer that was never allocated. The fault surfaces
// only after the third, which is innocent.
#include "common.h"

const int N = 256, BYTES = N * sizeof(int);

__global__ void fill(int* data, int value) {
    stall();
    data[threadIdx.x] = value;
}

__global__ void add(int* data, const int* bias) { data[threadIdx.x] += bias[threadIdx.x]; }

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    int *data, *bias = nullptr, back[N];
    CHECK(cudaMalloc(&data, BYTES));
    if (!bug) {
        CHECK(cudaMalloc(&bias, BYTES));
        CHECK(cudaMemset(bias, 0, BYTES));
    }

    fill<<<1, N>>>(data, 21);
    add<<<1, N>>>(data, bias);  // EXPECT: kernel-fault|invalid-pointer
    add<<<1, N>>>(data, data);
    CHECK(cudaDeviceSynchronize());

    CHECK(cudaMemcpy(back, data, BYTES, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(bias));
    CHECK(cudaFree(data));
    return verdict(back[0] != 42);
}
