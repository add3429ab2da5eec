// The launch gives its dynamic shared memory as a count of floats, where bytes are meant.
#include "common.h"

const int THREADS = 24;

__global__ void reverse(float* values) {
    extern __shared__ float staged[];
    staged[threadIdx.x] = threadIdx.x;
    __syncthreads();
    values[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}

int main(int argc, char** argv) {
    const size_t shared = wants_bug(argc, argv) ? THREADS : THREADS * sizeof(float);
    float *values, back[THREADS];
    CHECK(cudaMalloc(&values, sizeof back));
    reverse<<<1, THREADS, shared>>>(values);  // EXPECT: out-of-bounds (deep)
    CHECK(cudaMemcpy(back, values, sizeof back, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(values));
    return verdict(back[0] != THREADS - 1);
}
