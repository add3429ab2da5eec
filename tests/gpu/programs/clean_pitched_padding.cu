// Correct: 2D and 3D copies move only the rows of a padded pinned image, so the host may keep
// a tag in each row's padding while they are in flight.
#include "common.h"

const int WIDTH = 100, STRIDE = 128, HEIGHT = 16, DEPTH = 4, ROWS = HEIGHT * DEPTH;
const size_t ROW_BYTES = WIDTH * sizeof(int), HOST_PITCH = STRIDE * sizeof(int);

__global__ void increment(cudaPitchedPtr volume) {
    stall();
    reinterpret_cast<int*>(static_cast<char*>(volume.ptr) + blockIdx.x * volume.pitch)[threadIdx.x]++;
}

int main() {
    const cudaExtent extent = make_cudaExtent(ROW_BYTES, HEIGHT, DEPTH);
    int* host;
    cudaPitchedPtr volume;
    CHECK(cudaMallocHost(&host, ROWS * HOST_PITCH));
    CHECK(cudaMalloc3D(&volume, extent));
    for (int i = 0; i < ROWS * STRIDE; i++) host[i] = i;
    cudaStream_t stream = nonblocking_stream();

    cudaMemcpy3DParms upload = {};
    upload.srcPtr = make_cudaPitchedPtr(host, HOST_PITCH, ROW_BYTES, HEIGHT);
    upload.dstPtr = volume;
    upload.extent = extent;
    upload.kind = cudaMemcpyHostToDevice;
    CHECK(cudaMemcpy3DAsync(&upload, stream));
    increment<<<ROWS, WIDTH, 0, stream>>>(volume);
    CHECK(
        cudaMemcpy2DAsync(host, HOST_PITCH, volume.ptr, volume.pitch, ROW_BYTES, ROWS, cudaMemcpyDeviceToHost, stream));
    for (int row = 0; row < ROWS; row++) host[row * STRIDE + WIDTH] += 7;
    CHECK(cudaStreamSynchronize(stream));

    long wrong = 0;
    for (int row = 0; row < ROWS; row++) {
        for (int x = 0; x <= WIDTH; x++) wrong += host[row * STRIDE + x] != row * STRIDE + x + (x < WIDTH ? 1 : 7);
    }
    CHECK(cudaStreamDestroy(stream));
    CHECK(cudaFree(volume.ptr));
    CHECK(cudaFreeHost(host));
    return verdict(wrong);
}
