// Large graphs that are updated, made anew, moved between streams and mixed with a small one, while their buffers are
// replaced.
#include "common.h"

const int N = 256, BYTES = N * sizeof(int), LAYERS = 50, ROUNDS = 6, REPLAYS = 5;

__global__ void increment(int* values) { values[threadIdx.x]++; }

static cudaGraph_t capture(cudaStream_t stream, int* values, int layers, bool with_scratch) {
    cudaGraph_t graph;
    int* scratch;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int layer = 0; layer < layers; layer++) increment<<<1, N, 0, stream>>>(values);
    if (with_scratch) {
        CHECK(cudaMallocAsync(&scratch, BYTES, stream));
        CHECK(cudaMemcpyAsync(scratch, values, BYTES, cudaMemcpyDeviceToDevice, stream));
        CHECK(cudaFreeAsync(scratch, stream));
    }
    CHECK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

int main() {
    cudaStream_t streams[] = {nonblocking_stream(), nonblocking_stream()};
    cudaGraphExec_t large = nullptr, small;
    long wrong = 0;
    for (int round = 0; round < ROUNDS; round++) {
        int *values, result;
        CHECK(cudaMalloc(&values, BYTES * (round + 1)));
        CHECK(cudaMemsetAsync(values, 0, BYTES, streams[0]));
        cudaGraph_t graph = capture(streams[0], values, LAYERS, false), tail = capture(streams[0], values, 1, true);
        if (cudaGraphExecUpdateResultInfo info; round % 3) {
            CHECK(cudaGraphExecUpdate(large, graph, &info));
        } else {
            if (large) CHECK(cudaGraphExecDestroy(large));
            CHECK(cudaGraphInstantiate(&large, graph));
        }
        CHECK(cudaGraphInstantiate(&small, tail));
        // The replays of one executable follow each other, on whatever stream.
        for (int replay = 0; replay < REPLAYS; replay++) CHECK(cudaGraphLaunch(large, streams[replay / 3]));
        for (int replay = 0; replay < REPLAYS; replay++) CHECK(cudaGraphLaunch(small, streams[1]));
        CHECK(cudaMemcpyAsync(&result, values, sizeof result, cudaMemcpyDeviceToHost, streams[1]));
        CHECK(cudaStreamSynchronize(streams[1]));
        wrong += result != REPLAYS * (LAYERS + 1);
        CHECK(cudaGraphExecDestroy(small));
        for (cudaGraph_t used : {graph, tail}) CHECK(cudaGraphDestroy(used));
        CHECK(cudaFree(values));
    }
    CHECK(cudaGraphExecDestroy(large));
    return verdict(wrong);
}
