// Correct: batched uploads and downloads. The upload reads its sources during the call,
// so the host may overwrite them as soon as it returns.
#include "common.h"

const int PARTS = 4, N = 256, BYTES = N * sizeof(int);

__global__ void increment(int* data) {
    stall();
    data[threadIdx.x]++;
}

int main() {
    int *in, *out, *device;
    CHECK(cudaMallocHost(&in, PARTS * BYTES));
    CHECK(cudaMallocHost(&out, PARTS * BYTES));
    CHECK(cudaMalloc(&device, PARTS * BYTES));
    for (int i = 0; i < PARTS * N; i++) in[i] = i;
    void *sources[PARTS], *parts[PARTS], *results[PARTS];
    size_t sizes[PARTS], first = 0;
    for (int p = 0; p < PARTS; p++) {
        sources[p] = in + p * N;
        parts[p] = device + (PARTS - 1 - p) * N;
        results[p] = out + p * N;
        sizes[p] = BYTES;
    }
    cudaStream_t stream = nonblocking_stream();

    cudaMemcpyAttributes attributes = {};
    attributes.srcAccessOrder = cudaMemcpySrcAccessOrderDuringApiCall;
    CHECK(cudaMemcpyBatchAsync(parts, sources, sizes, PARTS, &attributes, &first, 1, stream));
    memset(in, 0, PARTS * BYTES);
    increment<<<1, PARTS * N, 0, stream>>>(device);
    attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    CHECK(cudaMemcpyBatchAsync(results, parts, sizes, PARTS, &attributes, &first, 1, stream));
    CHECK(cudaStreamSynchronize(stream));
    long wrong = 0;
    for (int i = 0; i < PARTS * N; i++) wrong += out[i] != i + 1;

    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(device));
    for (int* pinned : {in, out}) CHECK(cudaFreeHost(pinned));
    return verdict(wrong);
}
