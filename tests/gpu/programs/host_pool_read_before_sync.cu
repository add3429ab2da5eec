// A result in pinned memory from a pool is read while its kernel runs.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) do { if (int rc = (call)) { printf("line %d: error %d\n", __LINE__, rc); exit(2); } } while (0)

__device__ void stall() { for (long long start = clock64(); clock64() - start < 40000000;) {} }  // about 20 ms
__global__ void produce(int *out) { stall(); out[threadIdx.x] = 9; }

int main(int argc, char **argv) {
    const bool bug = argc > 1 && !strcmp(argv[1], "bug");
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeHostNuma, 0};
    cudaMemPool_t pool;
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaMemPoolCreate(&pool, &properties));
    const cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, 0}, cudaMemAccessFlagsProtReadWrite};
    CHECK(cudaMemPoolSetAccess(pool, &access, 1));
    int *result;
    CHECK(cudaMallocFromPoolAsync(&result, 1024, pool, stream));
    CHECK(cudaStreamSynchronize(stream));
    result[5] = 0;

    produce<<<1, 256, 0, stream>>>(result);
    if (!bug) CHECK(cudaStreamSynchronize(stream));
    const int seen = result[5];  // EXPECT: unsynchronized-host-read
    printf("seen %d\n", seen);
    CHECK(cudaFreeAsync(result, stream));
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaMemPoolDestroy(pool));
    return seen != 9;
}
