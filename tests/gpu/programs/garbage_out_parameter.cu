// cudaMalloc is given an unset pointer's value instead of its address, and crashes storing the result.
#include "common.h"

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    CHECK(cudaSetDevice(0));
    char *device = reinterpret_cast<char*>(0x1230), back = 0;  // stands in for stack garbage
    void** out = bug ? reinterpret_cast<void**>(device) : reinterpret_cast<void**>(&device);

    CHECK(cudaMalloc(out, 4096));  // EXPECT: null-out-parameter|invalid-pointer
    CHECK(cudaMemset(device, 7, 4096));
    CHECK(cudaMemcpy(&back, device, 1, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(device));
    return verdict(back != 7);
}
