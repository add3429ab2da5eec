// Programs to stop.
#include <atomic>
#include <thread>

#include "scenario.h"

std::atomic<long> spins;

void spin() {
    for (;;) spins++, usleep(100);  // @spin
}

// The fourth round reads too early, and with another argument the last one too. Each then sees the round before.
SCENARIO(loop) {
    std::thread(spin).detach();
    volatile int* result = pinned(PAGE);
    const CUdeviceptr values = on_device(PAGE);
    for (int round = 0; round < 6; round++) {
        printf("round %d\n", round);
        LAUNCH("fill", nullptr, values, round, 4);  // @launch
        COPY_ASYNC(result, values, PAGE, nullptr);
        if (round != 3 && !(round == 5 && program_arguments[2])) SYNC();
        const int seen = result[0];  // @read
        printf("saw %d\n", seen);    // @print
        SYNC();
    }
}

SCENARIO(third_free_fails) {
    CUdeviceptr buffers[] = {on_device(PAGE), on_device(PAGE), 0, on_device(PAGE)};
    buffers[2] = buffers[0];
    for (int i = 0; i < 4; i++) {
        printf("freeing %d\n", i);
        cuMemFree(buffers[i]);  // @free
    }
}

SCENARIO(polls) {
    volatile int* flag = mapped(4);
    LAUNCH("fill", nullptr, flag, 1, 1);
    stand_in_run_gpu();
    while (!*flag) {
    }
    SYNC();
}

SCENARIO(frees_twice_on_request) {
    const CUdeviceptr first = on_device(PAGE), second = on_device(PAGE);
    cuMemFree(first);
    cuMemFree(first);
    for (int i = 0; access(program_arguments[2], F_OK); i++) usleep(10000);
    cuMemFree(second);
    cuMemFree(second);  // @second free
}
