// Programs that make many calls: for long, or from many threads and processes at once.
#include <sys/wait.h>

#include <chrono>
#include <thread>
#include <vector>

#include "scenario.h"

static int number(int index) { return atoi(program_arguments[index]); }

// One allocation, one launch, one copy of 64 bytes, a wait and a free.
static void round_trip(CUstream stream, size_t size) {
    CUdeviceptr memory;
    int result[16];
    CU(cuMemAlloc(&memory, size));
    LAUNCH("fill", stream, memory, 1, 16);
    COPY_ASYNC(result, memory, sizeof result, stream);
    CU(cuStreamSynchronize(stream));
    CU(cuMemFree(memory));
}

// `steady ROUNDS ROUNDS_A_SECOND`. Its mistake and its peak, of 64 MiB and 400 bytes, both come at the start.
SCENARIO(steady) {
    volatile int* answer = mapped(4);
    LAUNCH("fill", nullptr, answer, 42, 1);
    printf("%d\n", *answer);  // @steady_read
    SYNC();
    const CUdeviceptr lasting = on_device(400);
    const CUstream stream = new_stream();
    round_trip(stream, 64 << 20);
    const auto start = std::chrono::steady_clock::now();
    for (int round = 1; round <= number(2); round++) {
        round_trip(stream, PAGE * (1 + round % 100));
        std::this_thread::sleep_until(start + std::chrono::duration<double>(double(round) / number(3)));
    }
    CU(cuMemFree(lasting));
    puts("done");
}

// `crowd PROCESSES THREADS ROUNDS`
SCENARIO_BEFORE_CUDA(crowd) {
    for (int process = 1; process < number(2) && fork(); process++) {
    }
    start_cuda();
    std::vector<std::thread> threads;
    for (int thread = 0; thread < number(3); thread++)
        threads.emplace_back([] {
            CU(cuCtxSetCurrent(context));
            const CUstream stream = new_stream();
            for (int round = 0; round < number(4); round++) round_trip(stream, PAGE);
        });
    for (std::thread& thread : threads) thread.join();
    for (int status; wait(&status) > 0;) REQUIRE(status == 0);
}

// Says when CUDA has started, makes `ROUNDS` rounds after a line of input, and says that too.
SCENARIO(on_cue) {
    const CUstream stream = new_stream();
    puts("ready");
    wait_for_line();
    for (int round = 0; round < number(2); round++) round_trip(stream, PAGE);
    puts("done");
    wait_for_line();
}

// `relay THREADS`: each has a stream of its own, and ends before the next begins.
SCENARIO(relay) {
    for (int thread = 0; thread < number(2); thread++)
        std::thread([] {
            CU(cuCtxSetCurrent(context));
            const CUstream stream = new_stream();
            round_trip(stream, PAGE);
            CU(cuStreamDestroy(stream));
        }).join();
    puts("done");
}
