// Only the first steps wait for the producer. The race begins when --deep-first checks neither kernel any more.
#include "common.h"

const int COUNT = 1024, WARM_UP = 10, STEPS = 20;

__global__ void produce(float* values, int step) { values[threadIdx.x] = step; }

__global__ void consume(float* values, float* doubled) { doubled[threadIdx.x] = 2 * values[threadIdx.x]; }

int main(int argc, char** argv) {
    float *values, *doubled;
    CHECK(cudaMalloc(&values, COUNT * sizeof(float)));
    CHECK(cudaMalloc(&doubled, COUNT * sizeof(float)));
    cudaStream_t producer = nonblocking_stream(), consumer = nonblocking_stream();
    cudaEvent_t produced = untimed_event();
    for (int step = 0; step < STEPS; step++) {
        produce<<<1, COUNT, 0, producer>>>(values, step);
        CHECK(cudaEventRecord(produced, producer));
        if (step < WARM_UP || !wants_bug(argc, argv)) CHECK(cudaStreamWaitEvent(consumer, produced));
        consume<<<1, COUNT, 0, consumer>>>(values, doubled);  // EXPECT: stream-race (deep)
        CHECK(cudaDeviceSynchronize());
    }
    CHECK(cudaEventDestroy(produced));
    for (cudaStream_t stream : {producer, consumer}) CHECK(cudaStreamDestroy(stream));
    for (float* buffer : {values, doubled}) CHECK(cudaFree(buffer));
    return verdict(0);
}
