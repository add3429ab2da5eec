// Correct: managed variables share a page, and the host uses one while a kernel has another.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) do { if (int rc = (call)) { printf("line %d: error %d\n", __LINE__, rc); exit(2); } } while (0)

__device__ void stall() { for (long long start = clock64(); clock64() - start < 40000000;) {} }  // about 20 ms
__global__ void produce(int *out) { stall(); out[threadIdx.x] = 9; }

__managed__ int before, results[256], after;

int main() {
    for (int round = 0; round < 3; round++) {
        produce<<<1, 256>>>(results);
        before++;
        after++;
        CHECK(cudaDeviceSynchronize());
        if (results[round] != 9) return 1;
    }
    return before + after != 6;
}
