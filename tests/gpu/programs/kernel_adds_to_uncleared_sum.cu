// A histogram is counted into memory that was never cleared. It happens to hold zeros.
#include "common.h"

__global__ void count(int* bins) { atomicAdd(&bins[threadIdx.x % 16], 1); }

int main(int argc, char** argv) {
    int *bins, first = 0;
    CHECK(cudaMalloc(&bins, 16 * sizeof(int)));
    if (!wants_bug(argc, argv)) CHECK(cudaMemset(bins, 0, 16 * sizeof(int)));
    count<<<4, 256>>>(bins);  // EXPECT: uninitialized-read (deep)
    CHECK(cudaMemcpy(&first, bins, sizeof first, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(bins));
    return verdict(first != 64);
}
