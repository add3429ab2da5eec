// The event is recorded before the download is queued, so waiting for it covers only the kernel.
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
    cudaEvent_t done = untimed_event();

    produce<<<1, N, 0, stream>>>(device);
    if (bug) CHECK(cudaEventRecord(done, stream));
    CHECK(cudaMemcpyAsync(host, device, BYTES, cudaMemcpyDeviceToHost, stream));
    if (!bug) CHECK(cudaEventRecord(done, stream));
    CHECK(cudaEventSynchronize(done));
    int seen = host[N - 1];  // EXPECT: unsynchronized-host-read

    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaEventDestroy(done));
    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(device));
    CHECK(cudaFreeHost(host));
    return verdict(seen != 42);
}
