// Correct: in a context made with CU_CTX_SYNC_MEMOPS, a blocking memset has finished when it returns.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) do { if (int rc = (call)) { printf("line %d: error %d\n", __LINE__, rc); exit(2); } } while (0)

int main() {
    const int n = 256, bytes = n * sizeof(int);
    int back[n];
    CUcontext context;
    CUdeviceptr data;
    CUstream stream;
    CHECK(cuInit(0));
    CHECK(cuCtxCreate(&context, nullptr, CU_CTX_SYNC_MEMOPS, 0));
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuMemAlloc(&data, bytes));
    CHECK(cuMemsetD32(data, 7, n));
    CHECK(cuMemcpyDtoHAsync(back, data, bytes, stream));
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemFree(data));
    CHECK(cuCtxDestroy(context));
    return back[n - 1] != 7;
}
