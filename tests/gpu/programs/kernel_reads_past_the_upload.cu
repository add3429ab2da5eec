// The upload's size is a count of elements, so three quarters of the input were never written.
#include <vector>

#include "common.h"

__global__ void twice(const int* in, int* out) { out[threadIdx.x] = 2 * in[threadIdx.x]; }

int main(int argc, char** argv) {
    std::vector<int> values(256, 3);
    const size_t bytes = values.size() * sizeof(int);
    int *in, *out;
    CHECK(cudaMalloc(&in, bytes));
    CHECK(cudaMalloc(&out, bytes));
    CHECK(cudaMemcpy(in, values.data(), wants_bug(argc, argv) ? values.size() : bytes, cudaMemcpyHostToDevice));
    twice<<<1, 256>>>(in, out);  // EXPECT: uninitialized-read (deep)
    CHECK(cudaMemcpy(values.data(), out, bytes, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(in));
    CHECK(cudaFree(out));
    return verdict(values.back() != 6);
}
