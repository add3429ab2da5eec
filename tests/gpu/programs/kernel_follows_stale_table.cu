// A row is replaced, but the table of pointers on the device still leads to the old one.
#include "common.h"

__global__ void fill(int** rows) { rows[blockIdx.x][threadIdx.x] = 7; }

int main(int argc, char** argv) {
    int *rows[2], **table, *larger, last = 0;
    CHECK(cudaMalloc(&table, sizeof rows));
    for (int*& row : rows) CHECK(cudaMalloc(&row, 64 * sizeof(int)));
    CHECK(cudaMemcpy(table, rows, sizeof rows, cudaMemcpyHostToDevice));
    CHECK(cudaMalloc(&larger, 256 * sizeof(int)));
    CHECK(cudaMemset(larger, 0, 256 * sizeof(int)));
    CHECK(cudaFree(rows[1]));
    rows[1] = larger;
    if (!wants_bug(argc, argv)) CHECK(cudaMemcpy(table, rows, sizeof rows, cudaMemcpyHostToDevice));
    fill<<<2, 64>>>(table);  // EXPECT: use-after-free (deep)
    CHECK(cudaMemcpy(&last, larger + 63, sizeof last, cudaMemcpyDeviceToHost));
    for (int* row : rows) CHECK(cudaFree(row));
    CHECK(cudaFree(table));
    return verdict(last != 7);
}
