// Correct programs whose only wait is newer than CUPTI may be, or than the recorder.
#include <cuda_runtime_api.h>

#include "scenario.h"

extern "C" CUresult cuCtxSynchronize_v9();

template <typename Wait>
void download_and_read(Wait wait) {
    volatile char* result = pinned<char>(64);
    const CUdeviceptr source = on_device(64);
    COPY_ASYNC(result, source, 64, nullptr);
    REQUIRE(wait() == 0);
    printf("%d\n", result[8]);
    CU(cuMemFree(source));
    CU(cuMemFreeHost(const_cast<char*>(result)));
}

SCENARIO(through_the_runtime) { download_and_read(cudaDeviceSynchronize); }
SCENARIO(through_an_unknown_call) { download_and_read(cuCtxSynchronize_v9); }
