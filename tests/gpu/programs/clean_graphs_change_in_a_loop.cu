// Correct: a graph is made, changed and replayed between loops of plain launches. Under --deep-first each of these
// happens after the patch has come off, and the graph must still run once the patch is back.
#include "common.h"

const int COUNT = 1024, LOOP = 40;

__global__ void add(int* values, int amount) { values[threadIdx.x] += amount; }

int main() {
    int *values, amount = 1, expected = 0, threads = COUNT, back;
    cudaStream_t stream = nonblocking_stream();
    CHECK(cudaMalloc(&values, COUNT * sizeof(int)));
    CHECK(cudaMemsetAsync(values, 0, COUNT * sizeof(int), stream));
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t executable;
    void* arguments[] = {&values, &amount};
    const cudaKernelNodeParams parameters{(void*)add, 1, COUNT, 0, arguments};
    auto loop = [&] {
        for (int step = 0; step < LOOP; step++) add<<<1, COUNT, 0, stream>>>(values, 0);
    };
    auto replay = [&](int times) {
        for (int step = 0; step < times; step++, expected += amount) CHECK(cudaGraphLaunch(executable, stream));
    };
    auto replay_without_and_with_patch = [&] {
        loop();
        replay(LOOP);
        add<<<1, --threads, 0, stream>>>(values, 0);
        replay(LOOP);
        CHECK(cudaStreamSynchronize(stream));
    };

    loop();
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &parameters));
    CHECK(cudaGraphInstantiate(&executable, graph));
    replay_without_and_with_patch();
    CHECK(cudaGraphExecDestroy(executable));
    CHECK(cudaGraphInstantiate(&executable, graph));
    replay_without_and_with_patch();
    amount = 2;
    CHECK(cudaGraphExecKernelNodeSetParams(executable, node, &parameters));
    replay_without_and_with_patch();
    amount = 3;
    cudaGraphExecUpdateResultInfo outcome;
    CHECK(cudaGraphKernelNodeSetParams(node, &parameters));
    CHECK(cudaGraphExecUpdate(executable, graph, &outcome));
    replay_without_and_with_patch();
    CHECK(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
    replay_without_and_with_patch();
    CHECK(cudaMemcpy(&back, values, sizeof back, cudaMemcpyDeviceToHost));

    CHECK(cudaGraphExecDestroy(executable));
    CHECK(cudaGraphDestroy(graph));
    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(values));
    return verdict(back != expected);
}
