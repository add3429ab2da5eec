// Correct: a malloc'd buffer is registered. Its first and last pages hold other heap blocks, which
// the host uses, in system calls too, while the buffer is in flight.
#include <sys/syscall.h>
#include <unistd.h>

#include "common.h"

const int N = 5000, BYTES = N * sizeof(int);

__global__ void increment(int* data) {
    stall();
    for (int i = threadIdx.x; i < N; i += blockDim.x) data[i]++;
}

int main() {
    char* before = static_cast<char*>(calloc(2000, 1));
    int *host = static_cast<int*>(malloc(BYTES)), *device, *alias, ends[2];
    char* after = static_cast<char*>(calloc(2000, 1));
    CHECK(pipe(ends));
    for (int i = 0; i < N; i++) host[i] = i;
    CHECK(cudaMalloc(&device, BYTES));
    CHECK(cudaHostRegister(host, BYTES, cudaHostRegisterMapped));
    CHECK(cudaHostGetDevicePointer(&alias, host, 0));
    cudaStream_t stream = nonblocking_stream();

    CHECK(cudaMemcpyAsync(device, host, BYTES, cudaMemcpyHostToDevice, stream));
    increment<<<1, 256, 0, stream>>>(device);
    CHECK(cudaMemcpyAsync(host, device, BYTES, cudaMemcpyDeviceToHost, stream));
    increment<<<1, 256, 0, stream>>>(alias);
    before[1999] = 'x';
    CHECK(syscall(SYS_write, ends[1], before + 1999, 1) != 1);
    CHECK(syscall(SYS_read, ends[0], after, 1) != 1);
    long wrong = after[0] != 'x';
    free(before);
    free(after);
    CHECK(cudaStreamSynchronize(stream));
    for (int i = 0; i < N; i++) wrong += host[i] != i + 2;

    // Pageable again: a blocking upload has read its source when it returns.
    CHECK(cudaHostUnregister(host));
    CHECK(cudaMemcpy(device, host, BYTES, cudaMemcpyHostToDevice));
    free(host);
    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(device));
    return verdict(wrong);
}
