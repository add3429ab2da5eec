// Correct: a graph built node by node allocates, clears, fills, downloads and frees a buffer.
// A host node reads the download, and the kernel's arguments change between launches.
#include "common.h"

const int N = 256, BYTES = N * sizeof(int);

struct Tally {
    const int* values;
    long sum;
};

__global__ void add(int* data, int amount) {
    stall();
    data[threadIdx.x] += amount;
}

static void CUDART_CB add_up(void* argument) {
    Tally* tally = static_cast<Tally*>(argument);
    for (int i = 0; i < N; i++) tally->sum += tally->values[i];
}

int main() {
    int *host, amount = 0;
    CHECK(cudaMallocHost(&host, BYTES));
    Tally tally = {host, 0};
    cudaGraph_t graph;
    cudaGraphNode_t allocate, clear, kernel, download, report, release;
    CHECK(cudaGraphCreate(&graph, 0));

    cudaMemAllocNodeParams allocation = {};
    allocation.poolProps.allocType = cudaMemAllocationTypePinned;
    allocation.poolProps.location = {cudaMemLocationTypeDevice, 0};
    allocation.bytesize = BYTES;
    CHECK(cudaGraphAddMemAllocNode(&allocate, graph, nullptr, 0, &allocation));
    void* device = allocation.dptr;
    cudaMemsetParams zeros = {device, 0, 0, sizeof(int), N, 1};
    CHECK(cudaGraphAddMemsetNode(&clear, graph, &allocate, 1, &zeros));
    void* arguments[] = {&device, &amount};
    cudaKernelNodeParams launch = {(void*)add, dim3(1), dim3(N), 0, arguments, nullptr};
    CHECK(cudaGraphAddKernelNode(&kernel, graph, &clear, 1, &launch));
    CHECK(cudaGraphAddMemcpyNode1D(&download, graph, &kernel, 1, host, device, BYTES, cudaMemcpyDeviceToHost));
    cudaHostNodeParams call = {add_up, &tally};
    CHECK(cudaGraphAddHostNode(&report, graph, &download, 1, &call));
    CHECK(cudaGraphAddMemFreeNode(&release, graph, &download, 1, device));

    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    cudaStream_t stream = nonblocking_stream();
    for (amount = 1; amount <= 3; amount++) {
        CHECK(cudaGraphExecKernelNodeSetParams(executable, kernel, &launch));
        CHECK(cudaGraphLaunch(executable, stream));
    }
    CHECK(cudaStreamSynchronize(stream));
    const long wrong = (tally.sum != (1 + 2 + 3) * N) + (host[0] != 3);

    CHECK(cudaGraphExecDestroy(executable));
    CHECK(cudaGraphDestroy(graph));
    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFreeHost(host));
    return verdict(wrong);
}
