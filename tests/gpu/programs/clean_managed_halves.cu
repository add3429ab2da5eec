// Correct: the host and a kernel fill different halves of one managed array at the same time.
#include "common.h"

__global__ void number(int* data, int from, int until) {
    stall();
    for (int i = from + threadIdx.x; i < until; i += blockDim.x) data[i] = i;
}

int main() {
    const int n = 1 << 16, half = n / 2;
    int concurrent, *data;
    CHECK(cudaDeviceGetAttribute(&concurrent, cudaDevAttrConcurrentManagedAccess, 0));
    if (!concurrent) return 77;
    CHECK(cudaMallocManaged(&data, n * sizeof(int)));

    // The kernel's pointer starts above the host's half.
    number<<<1, 256>>>(data + half, 0, half);
    for (int i = 0; i < half; i++) data[i] = i;
    CHECK(cudaDeviceSynchronize());
    long wrong = 0;
    for (int i = 0; i < n; i++) wrong += data[i] != i % half;

    // The kernel gets the base, and only its bounds keep it out of the host's half.
    number<<<1, 256>>>(data, 0, half);
    for (int i = half; i < n; i++) data[i] = i;
    CHECK(cudaDeviceSynchronize());
    for (int i = 0; i < n; i++) wrong += data[i] != i;

    CHECK(cudaFree(data));
    return verdict(wrong);
}
