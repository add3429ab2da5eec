// Correct: a batch of stream memory operations writes two counters, which are then read back.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) do { if (int rc = (call)) { printf("line %d: error %d\n", __LINE__, rc); exit(2); } } while (0)

int main() {
    unsigned *counters[2], seen[2];
    CUstreamBatchMemOpParams writes[2] = {};
    for (int i = 0; i < 2; i++) {
        CHECK(cudaMalloc(&counters[i], sizeof(unsigned)));
        writes[i].writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
        writes[i].writeValue.address = (CUdeviceptr)counters[i];
        writes[i].writeValue.value = 40 + i;
    }
    CHECK(cuStreamBatchMemOp(0, 2, writes, 0));
    for (int i = 0; i < 2; i++) {
        CHECK(cudaMemcpy(&seen[i], counters[i], sizeof(unsigned), cudaMemcpyDeviceToHost));
        CHECK(cudaFree(counters[i]));
    }
    return seen[0] != 40 || seen[1] != 41;
}
