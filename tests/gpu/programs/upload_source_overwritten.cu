// One pinned staging buffer is refilled for the next batch while its upload is still queued.
#include "common.h"

const int BATCHES = 4, N = 256, BYTES = N * sizeof(int);

__global__ void increment(int* data) {
    stall();
    data[threadIdx.x]++;
}

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    int *staging, *device, back[BATCHES * N];
    CHECK(cudaMallocHost(&staging, BYTES));
    CHECK(cudaMalloc(&device, sizeof back));
    cudaStream_t stream = nonblocking_stream();
    cudaEvent_t uploaded = untimed_event();

    for (int batch = 0; batch < BATCHES; batch++) {
        for (int i = 0; i < N; i++) staging[i] = batch;  // EXPECT: unsynchronized-host-write
        CHECK(cudaMemcpyAsync(device + batch * N, staging, BYTES, cudaMemcpyHostToDevice, stream));
        CHECK(cudaEventRecord(uploaded, stream));
        increment<<<1, N, 0, stream>>>(device + batch * N);
        if (!bug) CHECK(cudaEventSynchronize(uploaded));
    }
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaMemcpy(back, device, sizeof back, cudaMemcpyDeviceToHost));
    long wrong = 0;
    for (int i = 0; i < BATCHES * N; i++) wrong += back[i] != i / N + 1;

    CHECK(cudaEventDestroy(uploaded));
    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(device));
    CHECK(cudaFreeHost(staging));
    return verdict(wrong);
}
