// Each thread counts into an array of its own, which has fewer bins than the launch asks for.
#include "common.h"

const int THREADS = 32, BINS = 16;

__global__ void count_remainders(int* result, int bins) {
    int counts[BINS] = {};
    for (int i = 0; i < 4 * bins; i++) counts[(i + threadIdx.x) % bins]++;
    result[threadIdx.x] = counts[threadIdx.x % BINS];
}

int main(int argc, char** argv) {
    const int bins = wants_bug(argc, argv) ? BINS + 2 : BINS;
    int *result, back[THREADS];
    CHECK(cudaMalloc(&result, sizeof back));
    count_remainders<<<1, THREADS>>>(result, bins);  // EXPECT: out-of-bounds (deep)
    CHECK(cudaMemcpy(back, result, sizeof back, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(result));
    return verdict(back[0] != 4);
}
