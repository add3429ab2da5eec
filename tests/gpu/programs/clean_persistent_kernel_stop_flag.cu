// Correct: a persistent kernel polls a mapped flag, which the host raises to stop it.
#include <unistd.h>

#include "common.h"

__global__ void serve(volatile int* stop, int* stopped) {
    for (int round = 0; round < 500 && !*stop; round++) stall();  // gives up after about 10 s
    *stopped = *stop;
}

int main() {
    int *flag, *stopped, back = 0;
    CHECK(cudaHostAlloc(&flag, sizeof(int), cudaHostAllocMapped));
    CHECK(cudaMalloc(&stopped, sizeof(int)));
    volatile int* stop = flag;
    *stop = 0;
    cudaStream_t stream = nonblocking_stream();

    serve<<<1, 1, 0, stream>>>(stop, stopped);
    usleep(50000);
    long wrong = cudaStreamQuery(stream) != cudaErrorNotReady;
    *stop = 1;
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaMemcpy(&back, stopped, sizeof back, cudaMemcpyDeviceToHost));
    wrong += back != 1;

    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(stopped));
    CHECK(cudaFreeHost(flag));
    return verdict(wrong);
}
