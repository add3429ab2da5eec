// Two streams smooth the halves of an array in place, and each reads a few elements of the other's half.
#include "common.h"

constexpr int HALF = 256;

__global__ void smooth(float* values, int first, int reach) {
    const int i = first + threadIdx.x;
    const float neighbour = values[min(i + reach, 2 * HALF - 1)];
    __syncthreads();
    values[i] = (values[i] + neighbour) / 2;
}

int main(int argc, char** argv) {
    float* values;
    CHECK(cudaMalloc(&values, 2 * HALF * sizeof(float)));
    CHECK(cudaMemset(values, 0, 2 * HALF * sizeof(float)));
    CHECK(cudaDeviceSynchronize());
    cudaStream_t left = nonblocking_stream(), right = nonblocking_stream();
    smooth<<<1, HALF, 0, left>>>(values, 0, 3);
    if (!wants_bug(argc, argv)) CHECK(cudaStreamSynchronize(left));
    smooth<<<1, HALF, 0, right>>>(values, HALF, 3);  // EXPECT: stream-race
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFree(values));
}
