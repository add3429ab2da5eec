// The C++ workloads of compare.py. Each line on stdin asks for one round, and is answered with seconds per step.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <thread>
#include <vector>

using Round = std::function<long()>;  // returns its number of steps

__global__ void empty() {}

__global__ void saxpy(int n, float a, const float* x, float* y) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

constexpr int TILE = 16;

__global__ void multiply(int n, const float* a, const float* b, float* c) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    const int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
    float sum = 0;
    for (int first = 0; first < n; first += TILE) {
        left[y][x] = a[row * n + first + x];
        right[y][x] = b[(first + y) * n + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

Round launches(int thread_count, int count) {
    std::vector<cudaStream_t> streams(thread_count);
    for (cudaStream_t& stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    return [=] {
        std::vector<std::thread> threads;
        for (cudaStream_t stream : streams)
            threads.emplace_back([=] {
                for (int i = 0; i < count / thread_count; i++) empty<<<1, 1, 0, stream>>>();
            });
        for (std::thread& thread : threads) thread.join();
        return count;
    };
}

Round saxpy_round(int count) {
    const int n = 1 << 24;
    float *x, *y;
    for (float** array : {&x, &y}) {
        cudaMalloc(array, n * sizeof(float));
        cudaMemset(*array, 0, n * sizeof(float));
    }
    return [=] {
        for (int i = 0; i < count; i++) saxpy<<<n / 256, 256>>>(n, 2, x, y);
        return count;
    };
}

// A matrix product that lives in shared memory.
Round tiled_round(int count) {
    const int n = 1024;
    float *a, *b, *c;
    for (float** matrix : {&a, &b, &c}) {
        cudaMalloc(matrix, n * n * sizeof(float));
        cudaMemset(*matrix, 0, n * n * sizeof(float));
    }
    return [=] {
        for (int i = 0; i < count; i++) multiply<<<dim3(n / TILE, n / TILE), dim3(TILE, TILE)>>>(n, a, b, c);
        return count;
    };
}

// The host fills one pinned buffer while the other is uploaded.
Round copies(size_t bytes, int count) {
    struct Side {
        char *host, *device;
        cudaStream_t stream;
    };
    std::vector<Side> sides(2);
    for (Side& side : sides) {
        cudaMallocHost(&side.host, bytes);
        cudaMalloc(&side.device, bytes);
        cudaStreamCreateWithFlags(&side.stream, cudaStreamNonBlocking);
    }
    return [=] {
        for (int i = 0; i < count; i++) {
            const Side& side = sides[i % 2];
            cudaStreamSynchronize(side.stream);
            memset(side.host, i, bytes);
            cudaMemcpyAsync(side.device, side.host, bytes, cudaMemcpyHostToDevice, side.stream);
        }
        return count;
    };
}

int main(int, char** argv) {
    const std::string name = argv[1];
    const int count = atoi(argv[2]);
    const Round round = name == "launches"     ? launches(1, count)
                        : name == "launches-8" ? launches(8, count)
                        : name == "copies-1"   ? copies(1 << 20, count)
                        : name == "copies-64"  ? copies(64 << 20, count)
                        : name == "tiled"      ? tiled_round(count)
                                               : saxpy_round(count);
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        const auto start = std::chrono::steady_clock::now();
        const long steps = round();
        if (cudaDeviceSynchronize() != cudaSuccess) return 1;
        printf("step %g\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / steps);
        fflush(stdout);
    }
}
