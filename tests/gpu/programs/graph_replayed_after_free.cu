// A graph keeps the address of a buffer that is freed before the last replay. A live neighbour
// keeps the page mapped, so the replay seems to work.
#include "common.h"

const int N = 256, BYTES = N * sizeof(int);

__global__ void accumulate(int* sum, const int* term) { sum[threadIdx.x] += term[threadIdx.x]; }

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    int *sum, *term, host[N];
    for (int& value : host) value = 21;
    CHECK(cudaMalloc(&sum, BYTES));
    CHECK(cudaMalloc(&term, BYTES));
    CHECK(cudaMemset(sum, 0, BYTES));
    CHECK(cudaMemcpy(term, host, BYTES, cudaMemcpyHostToDevice));
    CHECK(cudaDeviceSynchronize());
    cudaStream_t stream = nonblocking_stream();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    accumulate<<<1, N, 0, stream>>>(sum, term);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));

    CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaStreamSynchronize(stream));
    if (bug) CHECK(cudaFree(term));
    CHECK(cudaGraphLaunch(executable, stream));  // EXPECT: use-after-free
    CHECK(cudaStreamSynchronize(stream));
    if (!bug) CHECK(cudaFree(term));

    CHECK(cudaMemcpy(host, sum, BYTES, cudaMemcpyDeviceToHost));
    CHECK(cudaGraphExecDestroy(executable));
    CHECK(cudaGraphDestroy(graph));
    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(sum));
    return verdict(host[0] != 42);
}
