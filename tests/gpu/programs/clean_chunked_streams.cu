// Correct: four streams each upload, process and download one chunk of the same arrays.
// Every kernel gets the base pointer and an offset.
#include "common.h"

__global__ void add_index(int* data, int offset) {
    stall();
    int i = offset + blockIdx.x * blockDim.x + threadIdx.x;
    data[i] += i;
}

int main() {
    const int chunks = 4, chunk = 10 * 256, n = chunks * chunk, bytes = chunk * sizeof(int);
    int *host, *device;
    CHECK(cudaMallocHost(&host, chunks * bytes));
    CHECK(cudaMalloc(&device, chunks * bytes));
    cudaStream_t streams[chunks];
    for (auto& stream : streams) CHECK(cudaStreamCreate(&stream));

    // Depth first: the host fills a chunk while the earlier ones are in flight.
    for (int c = 0; c < chunks; c++) {
        const int at = c * chunk;
        for (int i = at; i < at + chunk; i++) host[i] = 1;
        CHECK(cudaMemcpyAsync(device + at, host + at, bytes, cudaMemcpyHostToDevice, streams[c]));
        add_index<<<chunk / 256, 256, 0, streams[c]>>>(device, at);
        CHECK(cudaMemcpyAsync(host + at, device + at, bytes, cudaMemcpyDeviceToHost, streams[c]));
    }
    // Breadth first.
    for (int c = 0; c < chunks; c++) add_index<<<chunk / 256, 256, 0, streams[c]>>>(device, c * chunk);
    for (int c = 0; c < chunks; c++) {
        CHECK(cudaMemcpyAsync(host + c * chunk, device + c * chunk, bytes, cudaMemcpyDeviceToHost, streams[c]));
    }
    long wrong = 0;
    for (int i = 0; i < n; i++) {
        if (i % chunk == 0) CHECK(cudaStreamSynchronize(streams[i / chunk]));
        wrong += host[i] != 1 + 2 * i;
    }

    for (auto stream : streams) CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(device));
    CHECK(cudaFreeHost(host));
    return verdict(wrong);
}
