// Two stages of a pipeline run on two streams, and the second does not wait for the first.
#include "common.h"

const int N = 1 << 16, BYTES = N * sizeof(float);

__global__ void decode(float* frame, int n) {
    stall();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) frame[i] = 3;
}

__global__ void brighten(float* frame, float* out, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 2 * frame[i];
}

int main(int argc, char** argv) {
    float *frame, *out, last;
    CHECK(cudaMalloc(&frame, BYTES));
    CHECK(cudaMalloc(&out, BYTES));
    cudaStream_t first = nonblocking_stream(), second = nonblocking_stream();
    cudaEvent_t decoded = untimed_event();

    decode<<<8, 256, 0, first>>>(frame, N);
    CHECK(cudaEventRecord(decoded, first));
    if (!wants_bug(argc, argv)) CHECK(cudaStreamWaitEvent(second, decoded));
    brighten<<<N / 256, 256, 0, second>>>(frame, out, N);  // EXPECT: stream-race
    CHECK(cudaDeviceSynchronize());

    CHECK(cudaMemcpy(&last, out + N - 1, sizeof last, cudaMemcpyDeviceToHost));
    for (float* buffer : {frame, out}) CHECK(cudaFree(buffer));
    return verdict(last != 6);
}
