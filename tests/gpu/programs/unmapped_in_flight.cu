// cuMemUnmap is trusted to wait for the work that uses the mapping, as cudaFree does.
#include <cuda.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) do { if (int rc = (call)) { printf("line %d: error %d\n", __LINE__, rc); exit(2); } } while (0)

int main(int argc, char **argv) {
    const bool bug = argc > 1 && !strcmp(argv[1], "bug");
    CHECK(cudaSetDevice(0));
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    size_t bytes;
    CUmemGenericAllocationHandle physical;
    CUdeviceptr address;
    CHECK(cuMemGetAllocationGranularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    CHECK(cuMemCreate(&physical, bytes, &properties, 0));
    CHECK(cuMemAddressReserve(&address, 2 * bytes, 0, 0, 0));
    CHECK(cuMemMap(address, bytes, 0, physical, 0));
    const CUmemAccessDesc device = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK(cuMemSetAccess(address, bytes, &device, 1));
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

    CHECK(cudaMemsetAsync((void *)address, 0, bytes, stream));
    if (!bug) CHECK(cudaStreamSynchronize(stream));
    usleep(200000);  // which hides the mistake
    CHECK(cuMemUnmap(address, bytes));  // EXPECT: use-after-free
    CHECK(cuMemRelease(physical));
    CHECK(cudaStreamSynchronize(stream));
}
