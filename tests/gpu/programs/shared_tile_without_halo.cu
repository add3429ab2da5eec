// A tile in static shared memory has no room for the element that the last thread adds on its right.
#include "common.h"

const int THREADS = 100;

template <int TILE>
__global__ void differences(int* result) {
    __shared__ int tile[TILE];
    tile[threadIdx.x] = threadIdx.x;
    if (threadIdx.x == blockDim.x - 1) tile[threadIdx.x + 1] = blockDim.x;
    __syncthreads();
    result[threadIdx.x] = tile[threadIdx.x + 1] - tile[threadIdx.x];
}

int main(int argc, char** argv) {
    const auto kernel = wants_bug(argc, argv) ? differences<THREADS> : differences<THREADS + 1>;
    int *result, back[THREADS];
    CHECK(cudaMalloc(&result, sizeof back));
    kernel<<<1, THREADS>>>(result);  // EXPECT: out-of-bounds (deep)
    CHECK(cudaMemcpy(back, result, sizeof back, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(result));
    return verdict(back[THREADS - 1] != 1);
}
