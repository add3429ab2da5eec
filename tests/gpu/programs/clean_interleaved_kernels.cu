// Three streams fill one colour channel each of the same image, byte by byte, and count into the same bins.
#include <vector>

#include "common.h"

__global__ void paint(unsigned char* image, int pixels, int channel, unsigned* bins) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= pixels) return;
    image[3 * i + channel] = channel + 1;
    atomicAdd(&bins[i % 8], 1);
}

int main() {
    const int pixels = 1 << 21;
    unsigned char* image;
    unsigned* bins;
    CHECK(cudaMalloc(&image, 3 * pixels));
    CHECK(cudaMalloc(&bins, 8 * sizeof(unsigned)));
    CHECK(cudaMemset(bins, 0, 8 * sizeof(unsigned)));
    CHECK(cudaDeviceSynchronize());
    for (int channel = 0; channel < 3; channel++)
        paint<<<pixels / 256, 256, 0, nonblocking_stream()>>>(image, pixels, channel, bins);
    CHECK(cudaDeviceSynchronize());
    std::vector<unsigned char> back(3 * pixels);
    CHECK(cudaMemcpy(back.data(), image, back.size(), cudaMemcpyDeviceToHost));
    long wrong = 0;
    for (size_t i = 0; i < back.size(); i++) wrong += back[i] != i % 3 + 1;
    CHECK(cudaFree(image));
    CHECK(cudaFree(bins));
    return verdict(wrong);
}
