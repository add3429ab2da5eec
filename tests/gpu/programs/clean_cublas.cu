// Correct: cuBLAS on a stream, with scalar results in pageable and in pinned host memory.
// The library is loaded at run time, so that building needs no cuBLAS headers.
#include <dlfcn.h>

#include <vector>

#include "common.h"

using Handle = struct cublasContext*;
using Create = int(Handle*);
using Destroy = int(Handle);
using SetStream = int(Handle, cudaStream_t);
using SetMatrix = int(int, int, int, const void*, int, void*, int);
using Sgemm = int(Handle, int, int, int, int, int, const float*, const float*, int, const float*, int, const float*,
                  float*, int);
using Sdot = int(Handle, int, const float*, int, const float*, int, float*);

template <typename Function>
static Function* cublas(const char* name) {
    static void* library = dlopen("libcublas.so.13", RTLD_NOW);
    void* symbol = library ? dlsym(library, name) : nullptr;
    if (!symbol) {
        printf("cannot load %s: %s\n", name, dlerror());
        exit(77);
    }
    return reinterpret_cast<Function*>(symbol);
}

int main() {
    const int n = 256, count = n * n, bytes = count * sizeof(float), no_transpose = 0;
    const float alpha = 1, beta = 0;
    std::vector<float> ones(count, 1), twos(count, 2);
    float *a, *b, *c, *product, *pinned_dot, dot = 0;
    CHECK(cudaMalloc(&a, bytes));
    CHECK(cudaMalloc(&b, bytes));
    CHECK(cudaMalloc(&c, bytes));
    CHECK(cudaMallocHost(&product, bytes));
    CHECK(cudaMallocHost(&pinned_dot, sizeof(float)));
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    Handle handle;
    CHECK(cublas<Create>("cublasCreate_v2")(&handle));
    CHECK(cublas<SetStream>("cublasSetStream_v2")(handle, stream));

    CHECK(cublas<SetMatrix>("cublasSetMatrix")(n, n, sizeof(float), ones.data(), n, a, n));
    CHECK(cublas<SetMatrix>("cublasSetMatrix")(n, n, sizeof(float), twos.data(), n, b, n));
    CHECK(
        cublas<Sgemm>("cublasSgemm_v2")(handle, no_transpose, no_transpose, n, n, n, &alpha, a, n, b, n, &beta, c, n));
    CHECK(cudaMemcpyAsync(product, c, bytes, cudaMemcpyDeviceToHost, stream));
    // With a host result pointer, cublasSdot returns only when the result is there.
    CHECK(cublas<Sdot>("cublasSdot_v2")(handle, count, a, 1, b, 1, &dot));
    CHECK(cublas<Sdot>("cublasSdot_v2")(handle, count, b, 1, b, 1, pinned_dot));
    long wrong = (dot != 2 * count) + (*pinned_dot != 4 * count);
    CHECK(cudaStreamSynchronize(stream));
    for (int i = 0; i < count; i++) wrong += product[i] != 2 * n;

    CHECK(cublas<Destroy>("cublasDestroy_v2")(handle));
    CHECK(cudaStreamDestroy(stream));
    for (float* matrix : {a, b, c}) CHECK(cudaFree(matrix));
    for (float* pinned : {product, pinned_dot}) CHECK(cudaFreeHost(pinned));
    return verdict(wrong);
}
