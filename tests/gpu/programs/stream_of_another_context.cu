// A helper leaves its own context current, and the next launch is given a stream of the first.
#include <cuda.h>

#include "common.h"

__global__ void store(int* value) { *value = 7; }

int main(int argc, char** argv) {
    int *value, result = 0;
    CHECK(cudaMalloc(&value, sizeof(int)));
    const cudaStream_t stream = nonblocking_stream();
    CUcontext first, second;
    CHECK(cuCtxGetCurrent(&first));
    CHECK(cuCtxCreate(&second, nullptr, 0, 0));
    if (!wants_bug(argc, argv)) CHECK(cuCtxSetCurrent(first));
    store<<<1, 1, 0, stream>>>(value);  // EXPECT: wrong-context
    CHECK(cudaGetLastError());
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaMemcpy(&result, value, sizeof result, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(value));
    CHECK(cuCtxDestroy(second));
    return verdict(result != 7);
}
