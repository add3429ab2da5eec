// Correct: an executable graph is updated from one whose nodes were made in another order. CUDA pairs nodes by their
// edges, so in both each download follows the memset of its own buffer.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) do { if (int rc = (call)) { printf("line %d: error %d\n", __LINE__, rc); exit(2); } } while (0)

const int n = 256, bytes = n * sizeof(int);

cudaGraph_t build(int *const *data, int *const *back, bool reversed) {
    cudaGraph_t graph;
    cudaGraphNode_t fills[2], downloads[2], join;
    CHECK(cudaGraphCreate(&graph, 0));
    for (int step = 0; step < 2; step++) {
        const int i = reversed ? 1 - step : step;
        const cudaMemsetParams fill = {data[i], 0, unsigned(7 + i), sizeof(int), n, 1};
        CHECK(cudaGraphAddMemsetNode(&fills[i], graph, nullptr, 0, &fill));
    }
    for (int i = 0; i < 2; i++)
        CHECK(cudaGraphAddMemcpyNode1D(&downloads[i], graph, &fills[i], 1, back[i], data[i], bytes, cudaMemcpyDefault));
    CHECK(cudaGraphAddEmptyNode(&join, graph, downloads, 2));
    return graph;
}

int main() {
    int *data[2], *back[2];
    for (int i = 0; i < 2; i++) {
        CHECK(cudaMalloc(&data[i], bytes));
        CHECK(cudaMallocHost(&back[i], bytes));
    }
    cudaGraphExec_t executable;
    cudaGraphExecUpdateResultInfo outcome;
    CHECK(cudaGraphInstantiate(&executable, build(data, back, false)));
    CHECK(cudaGraphExecUpdate(executable, build(data, back, true), &outcome));
    CHECK(cudaGraphLaunch(executable, 0));
    CHECK(cudaDeviceSynchronize());
    const bool right = back[0][0] == 7 && back[1][0] == 8;
    for (int i = 0; i < 2; i++) {
        CHECK(cudaFree(data[i]));
        CHECK(cudaFreeHost(back[i]));
    }
    return !right;
}
