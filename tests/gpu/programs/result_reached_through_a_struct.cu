// The kernel finds its pinned result through a struct in device memory, and the host reads that result too early.
#include "common.h"

struct Job {
    int* result;
};

__global__ void answer(const Job* job) {
    stall();
    *job->result = 42;
}

int main(int argc, char** argv) {
    Job job, *on_device;
    CHECK(cudaMallocHost(&job.result, sizeof(int)));
    *job.result = 0;
    CHECK(cudaMalloc(&on_device, sizeof job));
    CHECK(cudaMemcpy(on_device, &job, sizeof job, cudaMemcpyHostToDevice));
    answer<<<1, 1>>>(on_device);
    if (!wants_bug(argc, argv)) CHECK(cudaDeviceSynchronize());
    const int seen = *job.result;  // EXPECT: unsynchronized-host-read (deep)
    CHECK(cudaFree(on_device));
    CHECK(cudaFreeHost(job.result));
    return verdict(seen != 42);
}
