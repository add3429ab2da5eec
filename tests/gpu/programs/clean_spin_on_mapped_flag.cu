// Correct: the host synchronizes by hand. It spins on a mapped flag that the kernel raises after
// a fence, then reads the results from another mapped buffer.
#include <atomic>
#include <chrono>

#include "common.h"

const int N = 256;

__global__ void produce(int* results, volatile int* ready) {
    stall();
    results[threadIdx.x] = threadIdx.x + 1;
    __threadfence_system();
    __syncthreads();
    if (threadIdx.x == 0) *ready = 1;
}

int main() {
    int *results, *flag;
    CHECK(cudaHostAlloc(&results, N * sizeof(int), cudaHostAllocMapped));
    CHECK(cudaHostAlloc(&flag, sizeof(int), cudaHostAllocMapped));
    volatile int* ready = flag;
    *ready = 0;

    produce<<<1, N>>>(results, ready);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    while (!*ready && std::chrono::steady_clock::now() < deadline) {
    }
    std::atomic_thread_fence(std::memory_order_acquire);
    long wrong = 0;
    for (int i = 0; i < N; i++) wrong += results[i] != i + 1;

    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFreeHost(flag));
    CHECK(cudaFreeHost(results));
    return verdict(wrong);
}
