// A stencil reads the left neighbour of element 0.
#include "common.h"

__global__ void difference(const float* in, float* out, bool clamps) {
    const int i = threadIdx.x;
    out[i] = in[i] - in[clamps && i == 0 ? 0 : i - 1];
}

int main(int argc, char** argv) {
    float *in, *out, last = 1;
    CHECK(cudaMalloc(&out, 100 * sizeof(float)));
    CHECK(cudaMalloc(&in, 100 * sizeof(float)));
    CHECK(cudaMemset(in, 0, 100 * sizeof(float)));
    difference<<<1, 100>>>(in, out, !wants_bug(argc, argv));  // EXPECT: out-of-bounds (deep)
    CHECK(cudaMemcpy(&last, out + 99, sizeof last, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(in));
    CHECK(cudaFree(out));
    return verdict(last != 0);
}
