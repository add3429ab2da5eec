// Correct: kernels that use all their shared and local memory, in every way that there is.
// With a kernel's name for an argument, that one gets too little.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_pipeline.h>

#include <cuda/barrier>

#include "common.h"

namespace cg = cooperative_groups;

const int THREADS = 128, LARGE = 60 << 10;
extern __shared__ __align__(16) int dynamic[];

__global__ void padded(int* out) {
    __shared__ char marks[5];
    marks[threadIdx.x % 5] = 1;
    dynamic[threadIdx.x] = 1;
    __syncthreads();
    out[threadIdx.x] = marks[4] + dynamic[THREADS - 1 - threadIdx.x];
}

__device__ __noinline__ void store(int* anywhere, int value) { *anywhere = value; }

__global__ void generic(int* out) {
    int own[2];
    store(threadIdx.x % 2 ? dynamic + threadIdx.x : out + threadIdx.x, 1);
    store(own + threadIdx.x % 2, 2);
    __syncthreads();
    out[threadIdx.x] = own[threadIdx.x % 2];
}

__global__ void widened(int* out) {
    if (threadIdx.x < 3) dynamic[threadIdx.x] = 1;
    __syncthreads();
    out[threadIdx.x] = dynamic[0] + dynamic[1] + dynamic[2];
}

__global__ void neighbours(int* out, int first) {
    dynamic[threadIdx.x] = 1;
    __syncthreads();
    out[threadIdx.x] = int(threadIdx.x) >= first ? dynamic[int(threadIdx.x) - 1] : 0;
}

__global__ void large(int* out) {
    for (int i = threadIdx.x; i < LARGE / 4; i += THREADS) dynamic[i] = i;
    __syncthreads();
    out[threadIdx.x] = dynamic[LARGE / 4 - 1 - threadIdx.x];
}

__global__ void copied(int* out) {
    __pipeline_memcpy_async(dynamic + threadIdx.x, out + threadIdx.x, sizeof(int));
    __pipeline_commit();
    __pipeline_wait_prior(0);
    out[threadIdx.x] = dynamic[0] * 0;
}

__global__ void __launch_bounds__(1024) groups(int* out) {
#if __CUDA_ARCH__ >= 800
    const auto tile = cg::tiled_partition<THREADS>(cg::this_thread_block());
    out[threadIdx.x % THREADS] = cg::reduce(tile, int(threadIdx.x), cg::plus<int>());
#endif
}

// One matrix takes the addresses of eight lanes. Those of the others lie outside.
__global__ void matrix(int* out) {
#if __CUDA_ARCH__ >= 750
    const unsigned row = __cvta_generic_to_shared(dynamic + 4 * (threadIdx.x % 32));
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(out[threadIdx.x]) : "r"(row));
#endif
}

__global__ void bulk(int* out) {
#if __CUDA_ARCH__ >= 900
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> arrived;
    if (!threadIdx.x) init(&arrived, THREADS);
    __syncthreads();
    if (!threadIdx.x) cuda::memcpy_async(dynamic, out, cuda::aligned_size_t<16>(THREADS * sizeof(int)), arrived);
    arrived.arrive_and_wait();
#endif
}

__global__ void clustered(int* out) {
#if __CUDA_ARCH__ >= 900
    const auto cluster = cg::this_cluster();
    cluster.sync();
    cluster.map_shared_rank(dynamic, (cluster.block_rank() + 1) % cluster.num_blocks())[threadIdx.x] = 1;
    cluster.sync();
    out[threadIdx.x] = dynamic[threadIdx.x % 8];
#endif
}

__device__ __noinline__ int descend(int depth, const int* above) {
    int own[8];
    for (int i = 0; i < 8; i++) own[i] = above[(i + depth) % 8] + 1;
    return depth ? descend(depth - 1, own) + own[depth % 8] : own[7];
}

__global__ void stacked(int* out) {
    int first[8] = {};
    out[threadIdx.x] = descend(threadIdx.x % 4, first);
    if (out[threadIdx.x] == 1 && !threadIdx.x) printf("%d calls\n", out[0]);
}

int main(int argc, char** argv) {
    auto is_short = [&](const char* kernel) { return argc > 1 && !strcmp(argv[1], kernel); };
    auto bytes = [&](const char* kernel, size_t needed = THREADS * sizeof(int)) {
        return needed - 16 * is_short(kernel);
    };
    int *out, major;
    CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
    CHECK(cudaMalloc(&out, THREADS * sizeof(int)));
    CHECK(cudaMemset(out, 0, THREADS * sizeof(int)));
    CHECK(cudaFuncSetAttribute(large, cudaFuncAttributeMaxDynamicSharedMemorySize, LARGE));

    padded<<<1, THREADS, bytes("padded")>>>(out);
    generic<<<1, THREADS, bytes("generic")>>>(out);
    widened<<<1, THREADS, 3 * sizeof(int)>>>(out);
    neighbours<<<1, THREADS, THREADS * sizeof(int)>>>(out, !is_short("neighbours"));
    large<<<1, THREADS, is_short("large") ? 1024 : LARGE>>>(out);
    copied<<<1, THREADS, bytes("copied")>>>(out);
    groups<<<1, 1024, 16>>>(out);
    matrix<<<1, THREADS, bytes("matrix", 8 * 16)>>>(out);
    bulk<<<1, THREADS, bytes("bulk")>>>(out);
    stacked<<<1, THREADS>>>(out);
    if (major >= 9) {
        cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
        cluster.val.clusterDim = {4, 1, 1};
        const cudaLaunchConfig_t config{8, THREADS, bytes("clustered"), nullptr, &cluster, 1};
        CHECK(cudaLaunchKernelEx(&config, clustered, out));
    }
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFree(out));
    return verdict(0);
}
