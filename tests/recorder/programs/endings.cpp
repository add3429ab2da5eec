// Programs that crash, hang, fork too late, or say more than a small spool holds.
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#include <thread>

#include "scenario.h"

static int recurse(int depth) {
    volatile char frame[1024] = {1};
    return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

SCENARIO(null_pointer) {
    volatile int* volatile nowhere = nullptr;
    partly_in_flight()[64] = 1;
    *nowhere = 1;
}

SCENARIO(stack_overflow) { recurse(partly_in_flight()[64]); }

SCENARIO(read_only_memory) {
    partly_in_flight();
    volatile char* between_guarded = plain_pages(PAGE, PROT_READ);
    partly_in_flight();
    *between_guarded = 1;
}

SCENARIO(own_protection_of_pinned_memory) {
    char* memory = partly_in_flight();
    REQUIRE(mprotect(memory, PAGE, PROT_READ) == 0);
    SYNC();
    *static_cast<volatile char*>(memory) = 1;
}

SCENARIO(jump_into_guarded_page) { reinterpret_cast<void (*)()>(partly_in_flight() + 64)(); }

SCENARIO(fault_while_blocked) {
    signal(SIGSEGV, [](int) { _exit(0); });
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, nullptr);
    null_pointer();
}

SCENARIO(handler_raises_again) {
    signal(SIGSEGV, [](int number) { puts("last words"), signal(number, SIG_DFL), raise(number); });
    null_pointer();
}

SCENARIO(breakpoint) { asm volatile("int3"); }
SCENARIO(aborts) { partly_in_flight(), abort(); }

SCENARIO(device_address) {
    volatile int* values = reinterpret_cast<int*>(on_device(400));
    printf("%d\n", values[10]);  // @device_address
}

SCENARIO(inside_a_call) {
    cuMemAlloc(reinterpret_cast<CUdeviceptr*>(0x1230), 400);  // @inside_a_call
}

SCENARIO(hangs) {
    LAUNCH("spin", nullptr, 0, 0, 0);
    SYNC();  // @hangs
}

SCENARIO(hangs_ignoring_sigterm) { signal(SIGTERM, SIG_IGN), hangs(); }

SCENARIO(main_thread_exits) {
    std::thread([] {
        CU(cuCtxSetCurrent(context));
        hangs();
    }).detach();
    pthread_exit(nullptr);
}

SCENARIO(cuda_after_fork) {
    if (!fork()) {
        CUdeviceptr memory;
        printf("%d\n", cuMemAlloc(&memory, 64));  // @cuda_after_fork
        _exit(0);
    }
    wait(nullptr);
}

SCENARIO_BEFORE_CUDA(fork_before_cuda) {
    const pid_t child = fork();
    start_cuda();
    CU(cuMemFree(on_device(child ? 100 : 200)));
    wait(nullptr);
}

SCENARIO(replaces_itself) {
    CU(cuMemFree(on_device(300)));
    execl(program_arguments[0], program_arguments[0], "fork_before_cuda", nullptr);
}

SCENARIO(prints_its_pid) {
    on_device(400);
    printf("%d\n", getpid());
    wait_for_line();
}

// Correct, but a reader that missed some of its records would see races and stray pointers.
SCENARIO(busy) {
    volatile int* answer = mapped(PAGE);
    long sum = 0;
    for (int round = 0; round < 3000; round++) {
        const CUdeviceptr memory = on_device(64);
        COPY_ASYNC(answer, memory, 64, nullptr);
        LAUNCH("fill", nullptr, answer, round, 1);
        sum += answer[512];
        SYNC();
        sum += *answer;
        CU(cuMemFree(memory));
    }
    printf("%ld\n", sum);
}
