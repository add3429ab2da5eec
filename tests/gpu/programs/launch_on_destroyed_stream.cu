// A cached copy of a stream is launched on after its owner has destroyed the stream.
#include "common.h"

__global__ void step() {}

int main(int argc, char** argv) {
    const cudaStream_t owned = nonblocking_stream(), cached = owned;
    step<<<1, 1, 0, owned>>>();
    CHECK(cudaDeviceSynchronize());
    if (wants_bug(argc, argv)) CHECK(cudaStreamDestroy(owned));
    step<<<1, 1, 0, cached>>>();  // EXPECT: destroyed-handle
    CHECK(cudaDeviceSynchronize());
}
