// Correct: a kernel reads one array through a texture and writes another through a surface.
// A pitched buffer is then written only by a copy from that array.
#include <vector>

#include "common.h"

const int WIDTH = 100, HEIGHT = 30;

__global__ void mirror(cudaSurfaceObject_t out, cudaTextureObject_t in) {
    const int x = threadIdx.x, y = blockIdx.x;
    surf2Dwrite(tex2D<float>(in, WIDTH - 1 - x + 0.5f, y + 0.5f), out, x * sizeof(float), y);
}

static cudaResourceDesc resource(cudaArray_t array) {
    cudaResourceDesc description = {};
    description.resType = cudaResourceTypeArray;
    description.res.array.array = array;
    return description;
}

int main() {
    const size_t row = WIDTH * sizeof(float);
    std::vector<float> image(WIDTH * HEIGHT), back(WIDTH * HEIGHT);
    for (int i = 0; i < WIDTH * HEIGHT; i++) image[i] = i;
    const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaArray_t in, out;
    CHECK(cudaMallocArray(&in, &format, WIDTH, HEIGHT));
    CHECK(cudaMallocArray(&out, &format, WIDTH, HEIGHT, cudaArraySurfaceLoadStore));
    float* pitched;
    size_t pitch;
    CHECK(cudaMallocPitch(&pitched, &pitch, row, HEIGHT));
    const cudaResourceDesc source = resource(in), target = resource(out);
    const cudaTextureDesc sampling = {};
    cudaTextureObject_t texture;
    cudaSurfaceObject_t surface;
    CHECK(cudaCreateTextureObject(&texture, &source, &sampling, nullptr));
    CHECK(cudaCreateSurfaceObject(&surface, &target));

    CHECK(cudaMemcpy2DToArray(in, 0, 0, image.data(), row, row, HEIGHT, cudaMemcpyHostToDevice));
    mirror<<<HEIGHT, WIDTH>>>(surface, texture);
    CHECK(cudaMemcpy2DFromArray(pitched, pitch, out, 0, 0, row, HEIGHT, cudaMemcpyDeviceToDevice));
    CHECK(cudaMemcpy2D(back.data(), row, pitched, pitch, row, HEIGHT, cudaMemcpyDeviceToHost));
    long wrong = 0;
    for (int y = 0; y < HEIGHT; y++) {
        for (int x = 0; x < WIDTH; x++) wrong += back[y * WIDTH + x] != image[y * WIDTH + WIDTH - 1 - x];
    }

    CHECK(cudaDestroyTextureObject(texture));
    CHECK(cudaDestroySurfaceObject(surface));
    for (auto array : {in, out}) CHECK(cudaFreeArray(array));
    CHECK(cudaFree(pitched));
    return verdict(wrong);
}
