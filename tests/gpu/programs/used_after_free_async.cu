// A scratch block goes back to the pool one launch too soon. The pool keeps it mapped, so nothing fails.
#include "common.h"

const int N = 256, BYTES = N * sizeof(int);

__global__ void prepare(int* scratch) { scratch[threadIdx.x] = 21; }
__global__ void finish(int* out, const int* scratch) { out[threadIdx.x] = 2 * scratch[threadIdx.x]; }

int main(int argc, char** argv) {
    const bool bug = wants_bug(argc, argv);
    int *out, *scratch, back[N];
    cudaStream_t stream = nonblocking_stream();
    CHECK(cudaMallocAsync(&out, BYTES, stream));
    CHECK(cudaMallocAsync(&scratch, BYTES, stream));

    prepare<<<1, N, 0, stream>>>(scratch);
    if (bug) CHECK(cudaFreeAsync(scratch, stream));
    finish<<<1, N, 0, stream>>>(out, scratch);  // EXPECT: use-after-free
    if (!bug) CHECK(cudaFreeAsync(scratch, stream));

    CHECK(cudaMemcpyAsync(back, out, BYTES, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaFreeAsync(out, stream));
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaStreamDestroy(stream));
    return verdict(back[0] != 42);
}
