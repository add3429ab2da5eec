// The host's table of filter taps has outgrown the constant array that it is copied to.
#include "common.h"

const int TAPS = 16;

__constant__ float taps[TAPS];

__global__ void read_taps(float* out) { out[threadIdx.x] = taps[threadIdx.x]; }

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    float table[2 * TAPS], back[TAPS], *out;
    for (float& tap : table) tap = 0.25f;
    CHECK(cudaMalloc(&out, sizeof back));

    cudaError_t status = cudaMemcpyToSymbol(taps, table, bug ? sizeof table : sizeof taps);  // EXPECT: out-of-bounds
    printf("upload: %s\n", cudaGetErrorName(status));
    read_taps<<<1, TAPS>>>(out);
    CHECK(cudaMemcpy(back, out, sizeof back, cudaMemcpyDeviceToHost));

    CHECK(cudaFree(out));
    return verdict(back[TAPS - 1] != 0.25f);
}
