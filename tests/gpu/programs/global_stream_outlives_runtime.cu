// A global object destroys its stream in its destructor, which runs after the runtime has unloaded.
#include "common.h"

__global__ void step() {}

struct Worker {
    cudaStream_t stream = nullptr;
    void stop() {
        if (stream) printf("destroy: %d\n", cudaStreamDestroy(stream));  // EXPECT: call-after-shutdown
        stream = nullptr;
    }
    ~Worker() { stop(); }
} worker;

int main(int argc, char** argv) {
    worker.stream = nonblocking_stream();
    step<<<1, 1, 0, worker.stream>>>();
    CHECK(cudaStreamSynchronize(worker.stream));
    if (!wants_bug(argc, argv)) worker.stop();
}
