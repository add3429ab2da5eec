// A staging array is registered for fast copies, and deleted with the registration still in place.
#include "common.h"

const int N = 1 << 18, BYTES = N * sizeof(int);

int main(int argc, char** argv) {
    int *device, *staging = new int[N]();
    CHECK(cudaMalloc(&device, BYTES));
    CHECK(cudaHostRegister(staging, BYTES, cudaHostRegisterDefault));
    CHECK(cudaMemcpy(device, staging, BYTES, cudaMemcpyHostToDevice));
    if (!wants_bug(argc, argv)) CHECK(cudaHostUnregister(staging));
    delete[] staging;  // EXPECT: freed-while-registered
    CHECK(cudaFree(device));
}
