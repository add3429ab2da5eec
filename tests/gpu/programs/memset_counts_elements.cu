// Counters are cleared with their number where their size in bytes was meant. The rest happens to hold zeros.
#include "common.h"

__global__ void increment(int* counters) { counters[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

int main(int argc, char** argv) {
    const int count = 1024;
    int *counters, first = 0;
    CHECK(cudaMalloc(&counters, count * sizeof(int)));
    CHECK(cudaMemset(counters, 0, wants_bug(argc, argv) ? count : count * sizeof(int)));
    increment<<<count / 256, 256>>>(counters);  // EXPECT: uninitialized-read (deep)
    CHECK(cudaMemcpy(&first, counters, sizeof first, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(counters));
    return verdict(first != 1);
}
