// Of two graphs that are replayed in a loop, the second is given too short a buffer. --deep-first sees the first made
// with the patch on, and the second with it off.
#include "common.h"

const int COUNT = 1024, STEPS = 40;

__global__ void add_one(int* values) { values[threadIdx.x] += 1; }

__global__ void fill(int* values, int count) {
    if (threadIdx.x < count) values[threadIdx.x] = count;
}

template <typename Launch>
cudaGraphExec_t capture(cudaStream_t stream, Launch launch) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int node = 0; node < 2; node++) launch();
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphDestroy(graph));
    return executable;
}

int main(int argc, char** argv) {
    const int length = wants_bug(argc, argv) ? COUNT - 24 : COUNT;
    int *counters, *filled, back[2];
    cudaStream_t stream = nonblocking_stream();
    CHECK(cudaMalloc(&counters, COUNT * sizeof(int)));
    CHECK(cudaMalloc(&filled, length * sizeof(int)));
    CHECK(cudaMemsetAsync(counters, 0, COUNT * sizeof(int), stream));

    cudaGraphExec_t first = capture(stream, [&] { add_one<<<1, COUNT, 0, stream>>>(counters); });
    for (int step = 0; step < STEPS; step++) CHECK(cudaGraphLaunch(first, stream));
    cudaGraphExec_t second = capture(stream, [&] { fill<<<1, COUNT, 0, stream>>>(filled, COUNT); });
    for (int step = 0; step < STEPS; step++) {
        CHECK(cudaGraphLaunch(second, stream));  // EXPECT: out-of-bounds (deep)
        CHECK(cudaGraphLaunch(first, stream));
    }
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaMemcpy(back, counters, sizeof(int), cudaMemcpyDeviceToHost));
    CHECK(cudaMemcpy(back + 1, filled, sizeof(int), cudaMemcpyDeviceToHost));

    for (cudaGraphExec_t graph : {first, second}) CHECK(cudaGraphExecDestroy(graph));
    CHECK(cudaStreamDestroy(stream));
    for (int* buffer : {counters, filled}) CHECK(cudaFree(buffer));
    return verdict((back[0] != 4 * STEPS) + (back[1] != COUNT));
}
