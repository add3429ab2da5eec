// Correct: kernels on four streams get the base of one mapped array and each write one chunk.
// The host reads a chunk once its stream is done, while the later kernels still run.
#include "common.h"

const int CHUNKS = 4, CHUNK = 1500;

__global__ void square(int* data, int chunk) {
    for (int i = 0; i <= chunk; i++) stall();
    for (int i = threadIdx.x; i < CHUNK; i += blockDim.x) data[chunk * CHUNK + i] *= data[chunk * CHUNK + i];
}

int main() {
    int *host, *device;
    CHECK(cudaHostAlloc(&host, CHUNKS * CHUNK * sizeof(int), cudaHostAllocMapped));
    CHECK(cudaHostGetDevicePointer(&device, host, 0));
    for (int i = 0; i < CHUNKS * CHUNK; i++) host[i] = i;
    cudaStream_t streams[CHUNKS];
    for (auto& stream : streams) stream = nonblocking_stream();

    for (int c = 0; c < CHUNKS; c++) square<<<1, 256, 0, streams[c]>>>(device, c);
    long wrong = 0;
    for (int c = 0; c < CHUNKS; c++) {
        CHECK(cudaStreamSynchronize(streams[c]));
        for (int i = c * CHUNK; i < (c + 1) * CHUNK; i++) wrong += host[i] != i * i;
    }

    for (auto stream : streams) CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFreeHost(host));
    return verdict(wrong);
}
