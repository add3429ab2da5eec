// Correct: kernels write buffers that are never among their arguments. They find them through
// a table in device memory or through a device symbol.
#include "common.h"

const int ROWS = 3, N = 64, BYTES = N * sizeof(int);

__constant__ int weights[ROWS];
__device__ int* totals;
__device__ int counters[2];
__managed__ int last_row;

__global__ void fill_rows(int* const* table) {
    table[blockIdx.x][threadIdx.x] = weights[blockIdx.x];
    atomicAdd(&counters[1], 1);
    atomicMax(&last_row, blockIdx.x);
}

__global__ void fill_totals() { totals[threadIdx.x] = weights[0] + weights[1] + weights[2]; }

int main() {
    const int host_weights[ROWS] = {2, 3, 5};
    int *rows[ROWS], **table, *sums, *counters_address, back[N], count;
    for (auto& row : rows) CHECK(cudaMalloc(&row, BYTES));
    CHECK(cudaMalloc(&table, sizeof rows));
    CHECK(cudaMalloc(&sums, BYTES));
    CHECK(cudaMemcpy(table, rows, sizeof rows, cudaMemcpyHostToDevice));
    CHECK(cudaMemcpyToSymbol(weights, host_weights, sizeof host_weights));
    CHECK(cudaMemcpyToSymbol(totals, &sums, sizeof sums));
    CHECK(cudaGetSymbolAddress((void**)&counters_address, counters));
    CHECK(cudaMemset(counters_address, 0, 2 * sizeof(int)));

    fill_totals<<<1, N>>>();
    CHECK(cudaMemcpy(back, sums, BYTES, cudaMemcpyDeviceToHost));
    long wrong = back[N - 1] != 10;
    fill_rows<<<ROWS, N>>>(table);
    for (int r = 0; r < ROWS; r++) {
        CHECK(cudaMemcpy(back, rows[r], BYTES, cudaMemcpyDeviceToHost));
        for (int value : back) wrong += value != host_weights[r];
    }
    CHECK(cudaMemcpyFromSymbol(&count, counters, sizeof count, sizeof(int)));
    wrong += (count != ROWS * N) + (last_row != ROWS - 1);

    for (int* row : rows) CHECK(cudaFree(row));
    CHECK(cudaFree(table));
    CHECK(cudaFree(sums));
    return verdict(wrong);
}
