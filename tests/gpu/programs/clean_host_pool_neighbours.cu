// Correct: small blocks of a host pool share pages, and the host works on some while a kernel has another.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) do { if (int rc = (call)) { printf("line %d: error %d\n", __LINE__, rc); exit(2); } } while (0)

__device__ void stall() { for (long long start = clock64(); clock64() - start < 40000000;) {} }  // about 20 ms
__global__ void produce(int *out) { stall(); out[threadIdx.x] = 9; }

int main() {
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeHostNuma, 0};
    cudaMemPool_t pool;
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaMemPoolCreate(&pool, &properties));
    const cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, 0}, cudaMemAccessFlagsProtReadWrite};
    CHECK(cudaMemPoolSetAccess(pool, &access, 1));
    const int sizes[] = {1024, 5000, 1024, 12288, 1024}, count = 5;
    int *blocks[count], wrong = 0;
    for (int i = 0; i < count; i++) CHECK(cudaMallocFromPoolAsync(&blocks[i], sizes[i], pool, stream));
    for (int round = 0; round < 2 * count; round++) {
        const int busy = round % count;
        CHECK(cudaFreeAsync(blocks[busy], stream));
        CHECK(cudaMallocFromPoolAsync(&blocks[busy], sizes[busy], pool, stream));
        CHECK(cudaStreamSynchronize(stream));
        produce<<<1, 256, 0, stream>>>(blocks[busy]);
        for (int i = 0; i < count; i++)
            if (i != busy) blocks[i][0] = blocks[i][sizes[i] / sizeof(int) - 1] = round;
        CHECK(cudaStreamSynchronize(stream));
        wrong += blocks[busy][0] != 9;
    }
    for (int *block : blocks) CHECK(cudaFreeAsync(block, stream));
    CHECK(cudaStreamSynchronize(stream));
    return wrong != 0;
}
