// A clean-up routine resets the device before the results have been downloaded.
#include "common.h"

__global__ void produce(int* out) { out[threadIdx.x] = 42; }

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    int *device, back[256] = {};
    CHECK(cudaMalloc(&device, sizeof back));
    produce<<<1, 256>>>(device);
    CHECK(cudaDeviceSynchronize());

    if (bug) CHECK(cudaDeviceReset());
    cudaError_t status = cudaMemcpy(back, device, sizeof back, cudaMemcpyDeviceToHost);  // EXPECT: dead-context
    printf("download: %s\n", cudaGetErrorName(status));
    if (!bug) CHECK(cudaDeviceReset());
    return verdict(back[0] != 42);
}
