// During a capture, another stream works on its own buffer. Afterwards only a header of the result is fetched.
#include "common.h"

const int N = 1024, BYTES = N * sizeof(int);

__global__ void fill(int* values, int value) { values[threadIdx.x] = value; }

int main() {
    int *captured, *other, header[8];
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK(cudaMalloc(&captured, BYTES));
    CHECK(cudaMalloc(&other, BYTES));
    cudaStream_t stream = nonblocking_stream(), beside = nonblocking_stream();
    fill<<<1, N, 0, beside>>>(other, 0);

    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    fill<<<1, N, 0, stream>>>(captured, 1);
    fill<<<1, N, 0, beside>>>(other, 2);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&replay, graph));
    CHECK(cudaGraphLaunch(replay, stream));
    CHECK(cudaDeviceSynchronize());

    CHECK(cudaMemcpy(header, captured, sizeof header, cudaMemcpyDeviceToHost));
    for (int* buffer : {captured, other}) CHECK(cudaFree(buffer));
    return verdict(header[7] != 1);
}
