// A helper leaves its own context current, and the next launch is given a stream of the first.
// The runtime API would follow the stream into its context. The driver API does not.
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
    CUfunction function;
    CHECK(cudaGetFuncBySymbol(&function, (const void*)store));
    void* arguments[] = {&value};
    CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr));  // EXPECT: wrong-context
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaMemcpy(&result, value, sizeof result, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(value));
    CHECK(cuCtxDestroy(second));
    return verdict(result != 7);
}
