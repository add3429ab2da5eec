// The second kernel of a graph loops one element too far.
#include "common.h"

__global__ void clear(int* values, int last) {
    for (int i = threadIdx.x; i <= last; i += blockDim.x) values[i] = 0;
}

int main(int argc, char** argv) {
    int *first, *second;
    CHECK(cudaMalloc(&first, 300 * sizeof(int)));
    CHECK(cudaMalloc(&second, 100 * sizeof(int)));
    cudaStream_t stream = nonblocking_stream();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    clear<<<1, 32, 0, stream>>>(first, 299);
    clear<<<1, 32, 0, stream>>>(second, wants_bug(argc, argv) ? 100 : 99);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    for (int i = 0; i < 3; i++) CHECK(cudaGraphLaunch(executable, stream));  // EXPECT: out-of-bounds (deep)
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaFree(first));
    CHECK(cudaFree(second));
}
