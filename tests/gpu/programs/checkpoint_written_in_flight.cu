// A checkpoint is written to a file while its download is still in flight.
#include "common.h"

const int N = 1 << 18, BYTES = N * sizeof(int);

__global__ void produce(int* out) {
    stall();
    for (int i = threadIdx.x; i < N; i += blockDim.x) out[i] = 42;
}

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    FILE* file = tmpfile();
    CHECK(!file);
    int *device, *host;
    CHECK(cudaMalloc(&device, BYTES));
    CHECK(cudaMallocHost(&host, BYTES));
    cudaStream_t stream = nonblocking_stream();

    produce<<<1, 256, 0, stream>>>(device);
    CHECK(cudaMemcpyAsync(host, device, BYTES, cudaMemcpyDeviceToHost, stream));
    if (!bug) CHECK(cudaStreamSynchronize(stream));
    size_t written = fwrite(host, sizeof(int), N, file);  // EXPECT: unsynchronized-host-read
    CHECK(cudaStreamSynchronize(stream));

    long wrong = written != N;
    rewind(file);
    for (int value; fread(&value, sizeof value, 1, file) == 1;) wrong += value != 42;
    fclose(file);
    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(device));
    CHECK(cudaFreeHost(host));
    return verdict(wrong);
}
