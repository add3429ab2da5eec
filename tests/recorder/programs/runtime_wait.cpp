// A correct program that waits through the runtime API.
#include <cuda_runtime_api.h>

#include "scenario.h"

SCENARIO(wait_then_read) {
    volatile char* result = pinned<char>(64);
    const CUdeviceptr source = on_device(64);
    COPY_ASYNC(result, source, 64, nullptr);
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
    printf("%d\n", result[8]);
    CU(cuMemFree(source));
    CU(cuMemFreeHost(const_cast<char*>(result)));
}
