// Correct: each round leaves its clean-up to cudaDeviceReset, so the next one is likely to get
// the same addresses and handles.
#include "common.h"

__global__ void fill(int* data, int value) { data[threadIdx.x] = value; }

int main() {
    const int n = 256, bytes = n * sizeof(int);
    long wrong = 0;
    for (int round = 1; round <= 3; round++) {
        int *device, *host;
        CHECK(cudaSetDevice(0));
        CHECK(cudaMalloc(&device, bytes));
        CHECK(cudaMallocHost(&host, bytes));
        memset(host, 0, bytes);
        cudaStream_t stream = nonblocking_stream();
        fill<<<1, n, 0, stream>>>(device, round);
        CHECK(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream));
        CHECK(cudaStreamSynchronize(stream));
        for (int i = 0; i < n; i++) wrong += host[i] != round;
        CHECK(cudaDeviceReset());
    }
    return verdict(wrong);
}
