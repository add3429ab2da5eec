// A worker process is forked after the parent has initialized CUDA, so it cannot use the GPU.
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

static int round_trip() {
    char *device, back = 0;
    cudaError_t status = cudaMalloc(&device, 4096);  // EXPECT: cuda-after-fork
    printf("allocation: %s\n", cudaGetErrorName(status));
    fflush(stdout);
    if (status != cudaSuccess) return 1;
    CHECK(cudaMemset(device, 7, 4096));
    CHECK(cudaMemcpy(&back, device, 1, cudaMemcpyDeviceToHost));
    CHECK(cudaFree(device));
    return back != 7;
}

int main(int argc, char** argv) {
    if (wants_bug(argc, argv)) CHECK(cudaSetDevice(0));
    const pid_t worker = fork();
    CHECK(worker < 0);
    if (worker == 0) {
        alarm(60);
        _exit(round_trip());
    }
    int status = 0;
    CHECK(waitpid(worker, &status, 0) != worker);
    return verdict((status != 0) + round_trip());
}
