// Correct: a captured graph forks and joins. Each round captures it again with new buffers, updates
// the executable and frees the buffers that the executable was first built with.
#include "common.h"

const int N = 256, BYTES = N * sizeof(int);

__global__ void fill(int* data, int value) {
    stall();
    data[threadIdx.x] = value;
}

__global__ void accumulate(int* sum, const int* term) { sum[threadIdx.x] += term[threadIdx.x]; }

int main() {
    cudaStream_t trunk = nonblocking_stream(), branch = nonblocking_stream();
    cudaEvent_t fork = untimed_event(), join = untimed_event();
    cudaGraphExec_t executable = nullptr;
    int *host, *left = nullptr, *right = nullptr;
    CHECK(cudaMallocHost(&host, BYTES));
    long wrong = 0;

    for (int round = 0; round < 3; round++) {
        int *old_left = left, *old_right = right;
        CHECK(cudaMalloc(&left, BYTES));
        CHECK(cudaMalloc(&right, BYTES));
        cudaGraph_t graph;
        CHECK(cudaStreamBeginCapture(trunk, cudaStreamCaptureModeGlobal));
        CHECK(cudaEventRecord(fork, trunk));
        CHECK(cudaStreamWaitEvent(branch, fork));
        CHECK(cudaMemcpyAsync(left, host, BYTES, cudaMemcpyHostToDevice, trunk));
        fill<<<1, N, 0, branch>>>(right, round + 1);
        CHECK(cudaEventRecord(join, branch));
        CHECK(cudaStreamWaitEvent(trunk, join));
        accumulate<<<1, N, 0, trunk>>>(right, left);
        CHECK(cudaMemcpyAsync(host, right, BYTES, cudaMemcpyDeviceToHost, trunk));
        for (int i = 0; i < N; i++) host[i] = i;  // nothing runs during capture
        CHECK(cudaStreamEndCapture(trunk, &graph));

        cudaGraphExecUpdateResultInfo info;
        CHECK(executable ? cudaGraphExecUpdate(executable, graph, &info) : cudaGraphInstantiate(&executable, graph));
        CHECK(cudaGraphDestroy(graph));
        CHECK(cudaFree(old_left));
        CHECK(cudaFree(old_right));

        // Launches of one executable are ordered, even on different streams.
        CHECK(cudaGraphLaunch(executable, trunk));
        CHECK(cudaGraphLaunch(executable, branch));
        CHECK(cudaStreamSynchronize(branch));
        for (int i = 0; i < N; i++) wrong += host[i] != i + 2 * (round + 1);
    }

    CHECK(cudaGraphExecDestroy(executable));
    for (auto event : {fork, join}) CHECK(cudaEventDestroy(event));
    for (auto stream : {trunk, branch}) CHECK(cudaStreamDestroy(stream));
    for (int* data : {left, right}) CHECK(cudaFree(data));
    CHECK(cudaFreeHost(host));
    return verdict(wrong);
}
