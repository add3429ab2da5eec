// Correct: pool blocks are allocated on one stream, used on a second and freed on a third, ordered
// by events. The host never waits in between, so addresses recur while earlier work still runs.
#include <cstdint>

#include "common.h"

const int ROUNDS = 6, N = 1024, BYTES = N * sizeof(int);

__global__ void fill(int* data, int value) {
    stall();
    data[threadIdx.x] = value;
}

static void hand_over(cudaStream_t from, cudaStream_t to, cudaEvent_t event) {
    CHECK(cudaEventRecord(event, from));
    CHECK(cudaStreamWaitEvent(to, event));
}

int main() {
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, 0};
    cudaMemPool_t pool;
    CHECK(cudaMemPoolCreate(&pool, &properties));
    uint64_t keep = UINT64_MAX;
    CHECK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
    cudaStream_t producer = nonblocking_stream(), consumer = nonblocking_stream(), cleaner = nonblocking_stream();
    cudaEvent_t event = untimed_event();
    int* results;
    CHECK(cudaMallocHost(&results, ROUNDS * BYTES));

    for (int round = 0; round < ROUNDS; round++) {
        int* block;
        CHECK(round < 4 ? cudaMallocFromPoolAsync(&block, BYTES, pool, producer)
                        : cudaMallocAsync(&block, BYTES, producer));
        fill<<<1, N, 0, producer>>>(block, round + 1);
        hand_over(producer, consumer, event);
        CHECK(cudaMemcpyAsync(results + round * N, block, BYTES, cudaMemcpyDeviceToHost, consumer));
        hand_over(consumer, cleaner, event);
        CHECK(cudaFreeAsync(block, cleaner));
        if (round % 2) hand_over(cleaner, producer, event);
    }
    CHECK(cudaStreamSynchronize(cleaner));
    long wrong = 0;
    for (int i = 0; i < ROUNDS * N; i++) wrong += results[i] != i / N + 1;

    CHECK(cudaEventDestroy(event));
    for (auto stream : {producer, consumer, cleaner}) CHECK(cudaStreamDestroy(stream));
    CHECK(cudaMemPoolDestroy(pool));
    CHECK(cudaFreeHost(results));
    return verdict(wrong);
}
