// Kernels use memory that no call allocated: the device heap, device variables, printf's buffer. A linked list leads
// from one small buffer to the next, and scratch memory is written and read back by the same launch.
#include "common.h"

struct Node {
    Node* next;
    int values[126];
};

__device__ int totals[64];
__managed__ int* scratch;

__global__ void walk(const Node* node) {
    int* own = static_cast<int*>(malloc(4 * sizeof(int)));
    own[3] = 0;
    for (; node; node = node->next) own[3] += node->values[threadIdx.x] + node->values[125];
    scratch[threadIdx.x] = own[3];
    __syncthreads();
    totals[threadIdx.x] = scratch[63 - threadIdx.x];
    free(own);
    if (!threadIdx.x) printf("walked\n");
}

int main() {
    Node node{}, *nodes[3];
    for (int& value : node.values) value = 1;
    for (Node*& made : nodes) CHECK(cudaMalloc(&made, sizeof node));
    for (int i = 0; i < 3; i++) {
        node.next = i < 2 ? nodes[i + 1] : nullptr;
        CHECK(cudaMemcpy(nodes[i], &node, sizeof node, cudaMemcpyHostToDevice));
    }
    CHECK(cudaMalloc(&scratch, 64 * sizeof(int)));
    walk<<<1, 64>>>(nodes[0]);
    int total = 0, kept = 0;
    CHECK(cudaMemcpyFromSymbol(&total, totals, sizeof total));
    CHECK(cudaMemcpy(&kept, scratch, sizeof kept, cudaMemcpyDeviceToHost));
    for (Node* made : nodes) CHECK(cudaFree(made));
    CHECK(cudaFree(scratch));
    return verdict((total != 6) + (kept != 6));
}
