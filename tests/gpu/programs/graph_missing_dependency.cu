// A captured branch is joined only after the download of its result, so in the graph
// the copy does not depend on the kernel.
#include "common.h"

const int N = 256, BYTES = N * sizeof(int);

__global__ void produce(int* out) {
    stall();
    out[threadIdx.x] = 42;
}

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    int *device, *host;
    CHECK(cudaMalloc(&device, BYTES));
    CHECK(cudaMallocHost(&host, BYTES));
    CHECK(cudaMemset(device, 0, BYTES));
    CHECK(cudaDeviceSynchronize());
    cudaStream_t trunk = nonblocking_stream(), branch = nonblocking_stream();
    cudaEvent_t fork = untimed_event(), join = untimed_event();

    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(trunk, cudaStreamCaptureModeGlobal));
    CHECK(cudaEventRecord(fork, trunk));
    CHECK(cudaStreamWaitEvent(branch, fork));
    produce<<<1, N, 0, branch>>>(device);
    CHECK(cudaEventRecord(join, branch));
    if (!bug) CHECK(cudaStreamWaitEvent(trunk, join));
    CHECK(cudaMemcpyAsync(host, device, BYTES, cudaMemcpyDeviceToHost, trunk));  // EXPECT: stream-race
    if (bug) CHECK(cudaStreamWaitEvent(trunk, join));
    CHECK(cudaStreamEndCapture(trunk, &graph));

    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphLaunch(executable, trunk));
    CHECK(cudaStreamSynchronize(trunk));
    const int seen = host[0];

    CHECK(cudaGraphExecDestroy(executable));
    CHECK(cudaGraphDestroy(graph));
    for (auto event : {fork, join}) CHECK(cudaEventDestroy(event));
    for (auto stream : {trunk, branch}) CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(device));
    CHECK(cudaFreeHost(host));
    return verdict(seen != 42);
}
