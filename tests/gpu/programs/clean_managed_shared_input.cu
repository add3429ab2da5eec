// Correct: the host computes its reference from a managed input while the kernel reads it too,
// and reads the output while a prefetch is still moving it.
#include <vector>

#include "common.h"

__global__ void triple(int* out, const int* in, int n) {
    stall();
    for (int i = threadIdx.x; i < n; i += blockDim.x) out[i] = 3 * in[i];
}

int main() {
    const int n = 1 << 16, bytes = n * sizeof(int);
    const cudaMemLocation gpu = {cudaMemLocationTypeDevice, 0}, cpu = {cudaMemLocationTypeHost, 0};
    int concurrent, *in, *out;
    CHECK(cudaDeviceGetAttribute(&concurrent, cudaDevAttrConcurrentManagedAccess, 0));
    if (!concurrent) return 77;
    CHECK(cudaMallocManaged(&in, bytes));
    CHECK(cudaMallocManaged(&out, bytes));
    for (int i = 0; i < n; i++) in[i] = i;
    cudaStream_t stream = nonblocking_stream();

    CHECK(cudaMemAdvise(in, bytes, cudaMemAdviseSetReadMostly, gpu));
    CHECK(cudaMemPrefetchAsync(in, bytes, gpu, 0, stream));
    CHECK(cudaMemPrefetchAsync(out, bytes, gpu, 0, stream));
    triple<<<1, 256, 0, stream>>>(out, in, n);
    std::vector<int> expected(n);
    for (int i = 0; i < n; i++) expected[i] = 3 * in[i];
    CHECK(cudaStreamSynchronize(stream));

    CHECK(cudaMemPrefetchAsync(out, bytes, cpu, 0, stream));
    long wrong = 0;
    for (int i = 0; i < n; i++) wrong += out[i] != expected[i];

    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(in));
    CHECK(cudaFree(out));
    return verdict(wrong);
}
