// A download is given the number of labels where bytes were meant, so only a quarter of them arrives.
#include "common.h"

const int N = 4096, BYTES = N * sizeof(int);

__global__ void classify(int* labels, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) labels[i] = 9;
}

int main(int argc, char** argv) {
    const size_t size = wants_bug(argc, argv) ? N : BYTES;
    int *labels, host[N] = {};
    CHECK(cudaMalloc(&labels, BYTES));
    classify<<<N / 256, 256>>>(labels, N);
    CHECK(cudaMemcpy(host, labels, size, cudaMemcpyDeviceToHost));  // EXPECT: partial-copy
    CHECK(cudaFree(labels));
    return verdict(host[N - 1] != 9);
}
