// Correct: two waves of threads work on their per-thread default streams. The first wave waits for
// itself; the second just exits, and the legacy stream orders the main thread after it.
#include <atomic>
#include <thread>
#include <vector>

#include "common.h"

const int THREADS = 16, N = 256, BYTES = N * sizeof(int);

__global__ void add(int* data, int amount) {
    stall();
    data[threadIdx.x] += amount;
}

template <typename Body>
static void on_every_thread(Body body) {
    std::vector<std::thread> threads;
    for (int t = 0; t < THREADS; t++) threads.emplace_back(body, t);
    for (auto& thread : threads) thread.join();
}

int main() {
    int *device[THREADS], *host[THREADS];
    std::atomic<long> wrong{0};
    on_every_thread([&](int t) {
        CHECK(cudaMalloc(&device[t], BYTES));
        CHECK(cudaMallocHost(&host[t], BYTES));
        CHECK(cudaMemsetAsync(device[t], 0, BYTES, cudaStreamPerThread));
        add<<<1, N, 0, cudaStreamPerThread>>>(device[t], t);
        CHECK(cudaMemcpyAsync(host[t], device[t], BYTES, cudaMemcpyDeviceToHost, cudaStreamPerThread));
        CHECK(cudaStreamSynchronize(cudaStreamPerThread));
        for (int i = 0; i < N; i++) wrong += host[t][i] != t;
    });
    on_every_thread([&](int t) { add<<<1, N, 0, cudaStreamPerThread>>>(device[t], 100); });

    for (int t = 0; t < THREADS; t++) {
        CHECK(cudaMemcpy(host[t], device[t], BYTES, cudaMemcpyDeviceToHost));
        for (int i = 0; i < N; i++) wrong += host[t][i] != t + 100;
    }
    for (int* data : device) CHECK(cudaFree(data));
    for (int* data : host) CHECK(cudaFreeHost(data));
    return verdict(wrong);
}
