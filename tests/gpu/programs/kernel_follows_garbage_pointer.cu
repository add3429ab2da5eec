// A struct is uploaded before its pointer is set, so the kernel finds garbage there.
#include "common.h"

struct Mesh {
    int count;
    float* heights;
};

__global__ void warm_up(float* heights) { heights[threadIdx.x] = 1; }
__global__ void flatten(const Mesh* mesh) { mesh->heights[threadIdx.x] = 0; }

int main(int argc, char** argv) {
    Mesh mesh{32, reinterpret_cast<float*>(0xdead0000)}, *on_device;
    float* heights;
    CHECK(cudaMalloc(&on_device, sizeof mesh));
    CHECK(cudaMalloc(&heights, 32 * sizeof(float)));
    if (!wants_bug(argc, argv)) mesh.heights = heights;
    CHECK(cudaMemcpy(on_device, &mesh, sizeof mesh, cudaMemcpyHostToDevice));
    warm_up<<<1, 32>>>(heights);
    flatten<<<64, 32>>>(on_device);  // EXPECT: invalid-pointer (deep)
    warm_up<<<1, 32>>>(heights);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFree(heights));
    CHECK(cudaFree(on_device));
}
