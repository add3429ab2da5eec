// One event is made at the start, and is recorded after the thread has moved to another context.
#include <cuda.h>

#include "common.h"

int main(int argc, char** argv) {
    cudaEvent_t done = untimed_event();
    CUcontext second;
    CHECK(cuCtxCreate(&second, nullptr, 0, 0));
    if (!wants_bug(argc, argv)) done = untimed_event();
    CHECK(cudaEventRecord(done));  // EXPECT: wrong-context
    CHECK(cudaEventSynchronize(done));
    CHECK(cuCtxDestroy(second));
    return verdict(0);
}
