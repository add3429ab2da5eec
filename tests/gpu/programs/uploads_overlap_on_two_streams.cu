// Two streams upload the halves of an array, but the first half is sent with a halo
// that reaches into the second.
#include "common.h"

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    const int half = 4096, halo = 16, bytes = half * sizeof(int);
    int *lower, *upper, *device, back[2 * half];
    CHECK(cudaMallocHost(&lower, (half + halo) * sizeof(int)));
    CHECK(cudaMallocHost(&upper, bytes));
    CHECK(cudaMalloc(&device, sizeof back));
    for (int i = 0; i < half + halo; i++) lower[i] = 1;
    for (int i = 0; i < half; i++) upper[i] = 2;
    cudaStream_t first = nonblocking_stream(), second = nonblocking_stream();

    CHECK(cudaMemcpyAsync(device, lower, bug ? (half + halo) * sizeof(int) : bytes, cudaMemcpyHostToDevice, first));
    CHECK(cudaMemcpyAsync(device + half, upper, bytes, cudaMemcpyHostToDevice, second));  // EXPECT: stream-race
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpy(back, device, sizeof back, cudaMemcpyDeviceToHost));
    long wrong = 0;
    for (int i = 0; i < 2 * half; i++) wrong += back[i] != 1 + i / half;

    for (auto stream : {first, second}) CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(device));
    for (int* pinned : {lower, upper}) CHECK(cudaFreeHost(pinned));
    return verdict(wrong);
}
