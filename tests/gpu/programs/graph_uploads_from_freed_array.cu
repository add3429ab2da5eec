// A graph keeps the address of the pageable array that it uploads from, and the array is freed between two replays.
#include "common.h"

const int N = 1024, BYTES = N * sizeof(int);

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    int *device, *settings = (int*)calloc(N, sizeof(int));
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK(cudaMalloc(&device, BYTES));
    cudaStream_t stream = nonblocking_stream();
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(cudaMemcpyAsync(device, settings, BYTES, cudaMemcpyHostToDevice, stream));
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&replay, graph));

    CHECK(cudaGraphLaunch(replay, stream));
    CHECK(cudaStreamSynchronize(stream));
    if (bug) free(settings);
    CHECK(cudaGraphLaunch(replay, stream));  // EXPECT: use-after-free
    CHECK(cudaStreamSynchronize(stream));
    if (!bug) free(settings);
    CHECK(cudaFree(device));
}
