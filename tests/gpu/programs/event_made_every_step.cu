// A loop times each step with a new event, and destroys none.
#include "common.h"

__global__ void step() {}

int main(int argc, char** argv) {
    for (int i = 0; i < 100; i++) {
        cudaEvent_t done;
        CHECK(cudaEventCreate(&done));  // EXPECT: leak
        step<<<1, 1>>>();
        CHECK(cudaEventRecord(done));
        CHECK(cudaEventSynchronize(done));
        if (!wants_bug(argc, argv)) CHECK(cudaEventDestroy(done));
    }
}
