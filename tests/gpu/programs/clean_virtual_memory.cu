// Correct: an array grows by mapping physical blocks side by side. Their handles are released
// at once, and kernels and copies span several mappings.
#include <cuda.h>

#include <vector>

#include "common.h"

__global__ void number(int* data, size_t from, size_t until) {
    for (size_t i = from + threadIdx.x; i < until; i += blockDim.x) data[i] = i;
}

int main() {
    const int blocks = 3;
    CHECK(cudaSetDevice(0));
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    size_t block;
    CHECK(cuMemGetAllocationGranularity(&block, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    const size_t per_block = block / sizeof(int);
    CUdeviceptr base;
    CHECK(cuMemAddressReserve(&base, 8 * block, 0, 0, 0));

    long wrong = 0;
    for (int pass = 0; pass < 2; pass++) {  // the second pass maps the same addresses again
        for (int b = 0; b < blocks; b++) {
            CUmemGenericAllocationHandle handle;
            CHECK(cuMemCreate(&handle, block, &properties, 0));
            CHECK(cuMemMap(base + b * block, block, 0, handle, 0));
            CHECK(cuMemRelease(handle));
            CHECK(cuMemSetAccess(base + b * block, block, &access, 1));
            number<<<1, 1024>>>(reinterpret_cast<int*>(base), b * per_block, (b + 1) * per_block);
        }
        std::vector<int> back(blocks * per_block);
        CHECK(cuMemcpyDtoH(back.data(), base, blocks * block));
        for (size_t i = 0; i < back.size(); i++) wrong += back[i] != static_cast<int>(i);
        for (int b = 0; b < blocks; b++) CHECK(cuMemUnmap(base + b * block, block));
    }
    CHECK(cuMemAddressFree(base, 8 * block));
    return verdict(wrong);
}
