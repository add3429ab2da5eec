// Handles are destroyed with work pending and their addresses come back. A set of streams serves until the exit.
#include "common.h"

__global__ void step() {}

int main() {
    cudaStream_t lasting[32];
    for (auto& stream : lasting) stream = nonblocking_stream();
    for (int i = 0; i < 96; i++) {
        cudaStream_t brief = nonblocking_stream();
        cudaEvent_t done = untimed_event();
        step<<<1, 1, 0, brief>>>();
        CHECK(cudaEventRecord(done, brief));
        CHECK(cudaStreamWaitEvent(lasting[i % 32], done));
        CHECK(cudaEventDestroy(done));
        CHECK(cudaStreamDestroy(brief));
        step<<<1, 1, 0, lasting[i % 32]>>>();
    }
    CHECK(cudaDeviceSynchronize());
}
