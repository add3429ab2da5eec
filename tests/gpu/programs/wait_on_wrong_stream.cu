// The stream that recorded the event is told to wait for it, instead of the stream that downloads.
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
    CHECK(cudaMemset(device, 0, BYTES));
    CHECK(cudaDeviceSynchronize());
    cudaStream_t compute = nonblocking_stream(), copy = nonblocking_stream();
    cudaEvent_t produced = untimed_event();

    produce<<<1, N, 0, compute>>>(device);
    CHECK(cudaEventRecord(produced, compute));
    CHECK(cudaStreamWaitEvent(bug ? compute : copy, produced));
    CHECK(cudaMemcpyAsync(host, device, BYTES, cudaMemcpyDeviceToHost, copy));  // EXPECT: stream-race
    CHECK(cudaDeviceSynchronize());
    const int seen = host[0];

    CHECK(cudaEventDestroy(produced));
    for (auto stream : {compute, copy}) CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(device));
    CHECK(cudaFreeHost(host));
    return verdict(seen != 42);
}
