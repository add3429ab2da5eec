// Pinned host memory is released with cudaFree instead of cudaFreeHost.
#include "common.h"

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    const int bytes = 4096;
    char *host, *device;
    CHECK(cudaMallocHost(&host, bytes));
    CHECK(cudaMalloc(&device, bytes));
    CHECK(cudaMemset(device, 7, bytes));
    CHECK(cudaMemcpy(host, device, bytes, cudaMemcpyDeviceToHost));
    const int seen = host[bytes - 1];

    CHECK(cudaFree(device));
    cudaError_t status = bug ? cudaFree(host) : cudaFreeHost(host);  // EXPECT: invalid-free
    printf("free: %s\n", cudaGetErrorName(status));
    return verdict(seen != 7 || status != cudaSuccess);
}
