// A large graph with two branches is replayed many times, and the result of a late replay is read before it is there.
#include "common.h"

const int N = 256, BYTES = N * sizeof(int), LAYERS = 40, REPLAYS = 30;

__global__ void increment(int* values) { values[threadIdx.x]++; }
__global__ void add_slowly(int* sum, const int* term) {
    if (term[0] == REPLAYS - 1 + LAYERS) stall();
    sum[threadIdx.x] += term[threadIdx.x];
}

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    int *left, *right, *input, *output;
    CHECK(cudaMalloc(&left, BYTES));
    CHECK(cudaMalloc(&right, BYTES));
    CHECK(cudaMallocHost(&input, BYTES));
    CHECK(cudaMallocHost(&output, BYTES));
    cudaStream_t stream = nonblocking_stream(), side = nonblocking_stream();
    cudaEvent_t forked = untimed_event(), joined = untimed_event();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaEventRecord(forked, stream));
    CHECK(cudaStreamWaitEvent(side, forked));
    CHECK(cudaMemsetAsync(left, 0, BYTES, stream));
    CHECK(cudaMemcpyAsync(right, input, BYTES, cudaMemcpyHostToDevice, side));
    for (int layer = 0; layer < LAYERS; layer++) {
        increment<<<1, N, 0, stream>>>(left);
        increment<<<1, N, 0, side>>>(right);
    }
    CHECK(cudaEventRecord(joined, side));
    CHECK(cudaStreamWaitEvent(stream, joined));
    add_slowly<<<1, N, 0, stream>>>(left, right);
    CHECK(cudaMemcpyAsync(output, left, BYTES, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));

    long wrong = 0;
    for (int replay = 0; replay < REPLAYS; replay++) {
        for (int i = 0; i < N; i++) input[i] = replay;
        CHECK(cudaGraphLaunch(executable, stream));
        if (!bug || replay < REPLAYS - 1) CHECK(cudaStreamSynchronize(stream));
        wrong += output[0] != replay + 2 * LAYERS;  // EXPECT: unsynchronized-host-read
    }
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaGraphExecDestroy(executable));
    CHECK(cudaGraphDestroy(graph));
    for (int* device : {left, right}) CHECK(cudaFree(device));
    for (int* host : {input, output}) CHECK(cudaFreeHost(host));
    return verdict(wrong);
}
