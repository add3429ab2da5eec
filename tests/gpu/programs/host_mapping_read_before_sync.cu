// A result in host memory that the program mapped itself is read while its kernel runs.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) do { if (int rc = (call)) { printf("line %d: error %d\n", __LINE__, rc); exit(2); } } while (0)

__device__ void stall() { for (long long start = clock64(); clock64() - start < 40000000;) {} }  // about 20 ms
__global__ void produce(int *out) { stall(); out[threadIdx.x] = 9; }

int main(int argc, char **argv) {
    const bool bug = argc > 1 && !strcmp(argv[1], "bug");
    CHECK(cudaSetDevice(0));
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
    size_t bytes;
    CUmemGenericAllocationHandle physical;
    CUdeviceptr address;
    CHECK(cuMemGetAllocationGranularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    CHECK(cuMemCreate(&physical, bytes, &properties, 0));
    CHECK(cuMemAddressReserve(&address, 2 * bytes, 0, 0, 0));
    CHECK(cuMemMap(address, bytes, 0, physical, 0));
    const CUmemAccessDesc device = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK(cuMemSetAccess(address, bytes, &device, 1));
    const CUmemAccessDesc host = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK(cuMemSetAccess(address, bytes, &host, 1));
    int *result = (int *)address;
    result[5] = 0;

    produce<<<1, 256>>>(result);
    if (!bug) CHECK(cudaDeviceSynchronize());
    const int seen = result[5];  // EXPECT: unsynchronized-host-read
    printf("seen %d\n", seen);
    CHECK(cudaDeviceSynchronize());
    CHECK(cuMemUnmap(address, bytes));
    CHECK(cuMemRelease(physical));
    return seen != 9;
}
