// Correct: a kernel waits for the host while streams work on their own chunks of one buffer, step after step.
// --deep-first must neither take its patch off nor put it back in a way that waits for that kernel.
#include "common.h"

const int CHUNK = 256, STREAMS = 4, STEPS = 10;

__global__ void serve(volatile int* stop, int* stopped) {
    for (int round = 0; round < 1000 && !*stop; round++) stall();  // gives up after about 20 s
    *stopped = *stop;
}

__global__ void add_one(int* values, int offset) { values[offset + threadIdx.x] += 1; }

int main() {
    int *flag, *stopped, *values, back[STREAMS * CHUNK];
    CHECK(cudaHostAlloc(&flag, sizeof(int), cudaHostAllocMapped));
    CHECK(cudaMalloc(&stopped, sizeof(int)));
    CHECK(cudaMalloc(&values, sizeof back));
    CHECK(cudaMemset(values, 0, sizeof back));
    CHECK(cudaDeviceSynchronize());
    volatile int* stop = flag;
    cudaStream_t server = nonblocking_stream(), streams[STREAMS];
    for (cudaStream_t& stream : streams) stream = nonblocking_stream();
    auto loop = [&](int threads) {
        for (int i = 0; i < STEPS * STREAMS; i++)
            add_one<<<1, threads, 0, streams[i % STREAMS]>>>(values, i % STREAMS * CHUNK);
    };

    long wrong = 0;
    loop(CHUNK);
    for (int round = 1; round <= 5; round++) {
        *stop = 0;
        serve<<<1, 1, 0, server>>>(stop, stopped);
        loop(CHUNK - round);
        *stop = 1;
        CHECK(cudaDeviceSynchronize());
        CHECK(cudaMemcpy(back, stopped, sizeof(int), cudaMemcpyDeviceToHost));
        wrong += back[0] != 1;
        loop(CHUNK);
    }
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpy(back, values, sizeof back, cudaMemcpyDeviceToHost));
    wrong += back[0] != 11 * STEPS;

    for (cudaStream_t stream : streams) CHECK(cudaStreamDestroy(stream));
    CHECK(cudaStreamDestroy(server));
    for (int* buffer : {values, stopped}) CHECK(cudaFree(buffer));
    CHECK(cudaFreeHost(flag));
    return verdict(wrong);
}
