// A tile is pasted too low in a pitched image. Its bytes would fit, but its last rows do not.
#include <vector>

#include "common.h"

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    const size_t width = 1000, height = 64, side = 16, top = bug ? height - side / 2 : height - side;
    std::vector<char> tile(side * side, 7), back(side * side);
    char* image;
    size_t pitch;
    CHECK(cudaMallocPitch(&image, &pitch, width, height));
    CHECK(cudaMemset2D(image, pitch, 0, width, height));

    char* corner = image + top * pitch;
    cudaMemcpy2D(corner, pitch, tile.data(), side, side, side, cudaMemcpyHostToDevice);  // EXPECT: out-of-bounds
    printf("paste: %s\n", cudaGetErrorName(cudaGetLastError()));
    if (!bug) CHECK(cudaMemcpy2D(back.data(), side, corner, pitch, side, side, cudaMemcpyDeviceToHost));

    CHECK(cudaFree(image));
    return verdict(back != tile);
}
