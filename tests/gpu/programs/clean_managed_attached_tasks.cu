// Correct: threads attach managed tasks to their own streams, and run each on the host or the GPU.
#include <atomic>
#include <thread>
#include <vector>

#include "common.h"

const int THREADS = 4, TASKS = 12, N = 3000, BYTES = N * sizeof(int);

__global__ void increment(int* data) {
    stall();
    for (int i = threadIdx.x; i < N; i += blockDim.x) data[i]++;
}

static long run_task(int* data, int id, cudaStream_t stream) {
    const bool on_host = id % 3 == 0;
    CHECK(cudaStreamAttachMemAsync(stream, data, BYTES, on_host ? cudaMemAttachHost : cudaMemAttachSingle));
    if (!on_host) increment<<<1, 256, 0, stream>>>(data);
    CHECK(cudaStreamSynchronize(stream));
    long wrong = 0;
    for (int i = 0; i < N; i++) {
        if (on_host) data[i]++;
        wrong += data[i] != id + i + 1;
    }
    return wrong;
}

int main() {
    int* tasks[TASKS];
    for (int id = 0; id < TASKS; id++) {
        CHECK(cudaMallocManaged(&tasks[id], BYTES, cudaMemAttachHost));
        for (int i = 0; i < N; i++) tasks[id][i] = id + i;
    }
    std::atomic<long> wrong{0};
    std::vector<std::thread> threads;
    for (int t = 0; t < THREADS; t++) {
        threads.emplace_back([&, t] {
            cudaStream_t stream = nonblocking_stream();
            for (int id = t; id < TASKS; id += THREADS) wrong += run_task(tasks[id], id, stream);
            CHECK(cudaStreamDestroy(stream));
        });
    }
    for (auto& thread : threads) thread.join();
    for (int* task : tasks) CHECK(cudaFree(task));
    return verdict(wrong);
}
