// Correct: one line allocates every layer of a model. All of them stay in use until the end,
// and the program leaves them for the exit to free.
#include <vector>

#include "common.h"

const int LAYERS = 24, N = 1 << 18, BYTES = N * sizeof(float);

__global__ void apply(float* state, const float* layer) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    state[i] += layer[i];
}

int main() {
    std::vector<float> host(N, 1);
    float *layers[LAYERS], *state;
    for (auto& layer : layers) {
        CHECK(cudaMalloc(&layer, BYTES));
        CHECK(cudaMemcpy(layer, host.data(), BYTES, cudaMemcpyHostToDevice));
    }
    CHECK(cudaMalloc(&state, BYTES));
    CHECK(cudaMemset(state, 0, BYTES));
    for (int step = 0; step < 3; step++) {
        for (float* layer : layers) apply<<<N / 256, 256>>>(state, layer);
    }
    CHECK(cudaMemcpy(host.data(), state, BYTES, cudaMemcpyDeviceToHost));
    long wrong = 0;
    for (float value : host) wrong += value != 3 * LAYERS;
    return verdict(wrong);
}
