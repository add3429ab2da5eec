// A device-to-device copy is given the host's copy of the array as its source.
#include <vector>

#include "common.h"

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    const int n = 1024, bytes = n * sizeof(int);
    std::vector<int> host(n, 42), back(n);
    int *device, *backup;
    CHECK(cudaMalloc(&device, bytes));
    CHECK(cudaMalloc(&backup, bytes));
    CHECK(cudaMemset(backup, 0, bytes));
    CHECK(cudaMemcpy(device, host.data(), bytes, cudaMemcpyHostToDevice));

    const int* source = bug ? host.data() : device;
    cudaMemcpy(backup, source, bytes, cudaMemcpyDeviceToDevice);  // EXPECT: wrong-copy-direction|invalid-pointer
    printf("backup: %s\n", cudaGetErrorName(cudaGetLastError()));
    CHECK(cudaMemcpy(back.data(), backup, bytes, cudaMemcpyDeviceToHost));

    CHECK(cudaFree(backup));
    CHECK(cudaFree(device));
    return verdict(back != host);
}
