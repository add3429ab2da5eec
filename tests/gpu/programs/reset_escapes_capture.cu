// A sum is cleared on the default stream during a capture, so the replays add up without clearing it.
#include "common.h"

__global__ void accumulate(int* sum) { atomicAdd(sum, 1); }

int main(int argc, char** argv) {
    int *sum, seen;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK(cudaMalloc(&sum, sizeof(int)));
    cudaStream_t stream = nonblocking_stream();

    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaMemsetAsync(sum, 0, sizeof(int), wants_bug(argc, argv) ? 0 : stream));  // EXPECT: launch-escapes-capture
    accumulate<<<1, 32, 0, stream>>>(sum);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&replay, graph));
    CHECK(cudaDeviceSynchronize());

    for (int step = 0; step < 2; step++) CHECK(cudaGraphLaunch(replay, stream));
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaMemcpy(&seen, sum, sizeof seen, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(sum));
    return verdict(seen != 32);
}
