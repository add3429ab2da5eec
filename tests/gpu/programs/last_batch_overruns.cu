// A loop's last batch has a shorter buffer, and the same launch. By then --deep-first has taken the patch off.
#include "common.h"

const int BATCH = 1024, LAST_BATCH = 1000, STEPS = 50;

__global__ void fill(float* values, int count) {
    if (threadIdx.x < count) values[threadIdx.x] = 1;
}

int main(int argc, char** argv) {
    float *batch, *last;
    CHECK(cudaMalloc(&batch, BATCH * sizeof(float)));
    CHECK(cudaMalloc(&last, LAST_BATCH * sizeof(float)));
    for (int step = 0; step <= STEPS; step++) {
        const int count = step < STEPS || wants_bug(argc, argv) ? BATCH : LAST_BATCH;
        fill<<<1, BATCH>>>(step < STEPS ? batch : last, count);  // EXPECT: out-of-bounds (deep)
    }
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFree(last));
    CHECK(cudaFree(batch));
    return verdict(0);
}
