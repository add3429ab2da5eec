// The host waits for an event that nobody recorded, which succeeds at once.
#include "common.h"

const int N = 256, BYTES = N * sizeof(int);

__global__ void produce(int* out) {
    stall();
    out[threadIdx.x] = 42;
}

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    int *device, *host;
    CHECK(cudaMalloc(&device, BYTES));
    CHECK(cudaMallocHost(&host, BYTES));
    cudaStream_t stream = nonblocking_stream();
    cudaEvent_t start = untimed_event(), stop = untimed_event();

    CHECK(cudaEventRecord(start, stream));
    produce<<<1, N, 0, stream>>>(device);
    CHECK(cudaMemcpyAsync(host, device, BYTES, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaEventRecord(bug ? start : stop, stream));
    CHECK(cudaEventSynchronize(stop));
    long wrong = 0;
    for (int i = 0; i < N; i++) wrong += host[i] != 42;  // EXPECT: unsynchronized-host-read

    CHECK(cudaStreamSynchronize(stream));
    for (auto event : {start, stop}) CHECK(cudaEventDestroy(event));
    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(device));
    CHECK(cudaFreeHost(host));
    return verdict(wrong);
}
