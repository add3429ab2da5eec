// Unordered kernels that have the same buffers, and never meet in a byte that one of them writes.
#include "common.h"

const int N = 1 << 14, STREAMS = 4, PART = N / STREAMS;

__global__ void fill_from(float* values, int first, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[first + i] = first;
}

__global__ void fill_column(float* values, int column, int columns) {
    values[(blockIdx.x * blockDim.x + threadIdx.x) * columns + column] = column;
}

__global__ void scatter(float* values, const int* places) { values[places[threadIdx.x]] = 1; }
__global__ void count(int* total) { atomicAdd(total, 1); }
__global__ void copy(float* table, float* out) { out[threadIdx.x] = table[threadIdx.x]; }

__global__ void maybe_log(float* log, bool logs) {
    if (logs) log[threadIdx.x] = 1;
}

int main() {
    float *values, *out;
    int *places, *total, order[STREAMS * 32];
    for (int i = 0; i < STREAMS * 32; i++) order[i] = i;
    CHECK(cudaMalloc(&values, N * sizeof(float)));
    CHECK(cudaMalloc(&out, N * sizeof(float)));
    CHECK(cudaMalloc(&places, sizeof order));
    CHECK(cudaMalloc(&total, sizeof(int)));
    CHECK(cudaMemcpy(places, order, sizeof order, cudaMemcpyHostToDevice));
    CHECK(cudaMemset(total, 0, sizeof(int)));
    cudaStream_t streams[STREAMS];
    for (auto& stream : streams) stream = nonblocking_stream();
    auto on_each_stream = [&](auto launch) {
        CHECK(cudaDeviceSynchronize());
        for (int s = 0; s < STREAMS; s++) launch(s, streams[s]);
    };

    on_each_stream([&](int s, cudaStream_t on) { fill_from<<<N / 256, 256, 0, on>>>(values, s * PART, PART); });
    on_each_stream([&](int s, cudaStream_t on) { fill_from<<<N / 256, 256, 0, on>>>(values + s * PART, 0, PART); });
    on_each_stream([&](int s, cudaStream_t on) { fill_column<<<PART / 256, 256, 0, on>>>(values, s, STREAMS); });
    on_each_stream([&](int s, cudaStream_t on) { scatter<<<1, 32, 0, on>>>(values, places + s * 32); });
    on_each_stream([&](int, cudaStream_t on) { count<<<1, 32, 0, on>>>(total); });
    on_each_stream([&](int s, cudaStream_t on) { copy<<<1, 256, 0, on>>>(values, out + s * PART); });
    on_each_stream([&](int s, cudaStream_t on) { maybe_log<<<1, 256, 0, on>>>(out, s == 0); });
    CHECK(cudaDeviceSynchronize());

    for (void* buffer : std::initializer_list<void*>{values, out, places, total}) CHECK(cudaFree(buffer));
}
