// Correct programs with signal handlers and masks of their own. Each must behave as it does unrecorded.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "scenario.h"

static volatile char* beside;  // on a guarded page
static char* forbidden;
static sigjmp_buf escape;
static std::atomic<int> handled;

static void set_up() {
    beside = partly_in_flight() + 64;
    forbidden = plain_pages(PAGE, PROT_NONE);
}

static void install(int signal, void (*handler)(int, siginfo_t*, void*), int flags = 0) {
    struct sigaction action = {};
    action.sa_sigaction = handler;
    action.sa_flags = SA_SIGINFO | flags;
    sigfillset(&action.sa_mask);
    REQUIRE(sigaction(signal, &action, nullptr) == 0);
}

static bool is_blocked(int signal) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    return sigismember(&mask, signal);
}

static void repair(int, siginfo_t* info, void*) {
    REQUIRE(info->si_addr == forbidden && is_blocked(SIGSEGV) && is_blocked(SIGUSR1));
    handled++, beside[1] = 1;
    mprotect(forbidden, PAGE, PROT_READ | PROT_WRITE);
}

static void jump_out(int, siginfo_t*, void*) { handled++, siglongjmp(escape, 1); }

static void fault_between_guarded_accesses() {
    beside[0] = 1;
    if (!sigsetjmp(escape, 1)) *static_cast<volatile char*>(forbidden) = 1;
    beside[0] = beside[0] + 1;
    printf("handled %d, value %d, blocked %d\n", handled.load(), beside[0], is_blocked(SIGSEGV));
}

SCENARIO_BEFORE_CUDA(handler_before_cuda) {
    install(SIGSEGV, repair);
    start_cuda();
    set_up();
    fault_between_guarded_accesses();
}

SCENARIO(handler_after_cuda) {
    set_up();
    install(SIGSEGV, repair);
    fault_between_guarded_accesses();
    struct sigaction action;
    REQUIRE(sigaction(SIGSEGV, nullptr, &action) == 0 && action.sa_sigaction == repair);
}

SCENARIO(handler_jumps_out) {
    set_up();
    install(SIGSEGV, jump_out);
    for (int i = 0; i < 3; i++) fault_between_guarded_accesses();
}

SCENARIO(handler_used_once) {
    set_up();
    install(SIGSEGV, repair, SA_RESETHAND);
    fault_between_guarded_accesses();
    printf("reset %d\n", signal(SIGSEGV, SIG_IGN) == SIG_DFL);
    beside[0] = 3;
}

SCENARIO(older_ways_to_set_a_handler) {
    set_up();
    for (auto set : {signal, sysv_signal, ssignal}) {
        set(SIGSEGV, [](int) { handled++, siglongjmp(escape, 1); });
        fault_between_guarded_accesses();
    }
}

// The smallest stack that the program's own handler could live on, with a trap below it.
static void use_small_alternate_stack() {
    const size_t size = std::max<size_t>(sysconf(_SC_MINSIGSTKSZ), 2048) + 1024;
    char* pages = plain_pages(PAGE + size);
    mprotect(pages, PAGE, PROT_NONE);
    const stack_t stack{pages + PAGE, 0, size};
    REQUIRE(sigaltstack(&stack, nullptr) == 0);
}

static bool on_alternate_stack() {
    stack_t stack;
    return sigaltstack(nullptr, &stack) == 0 && stack.ss_flags & SS_ONSTACK;
}

SCENARIO(small_alternate_stack) {
    set_up();
    volatile int* values = mapped(PAGE);
    LAUNCH("fill", nullptr, values, 42, 1);
    use_small_alternate_stack();
    install(SIGSEGV, jump_out, SA_ONSTACK);
    if (!sigsetjmp(escape, 1)) siglongjmp(escape, 1);  // binds the symbol, which takes more stack than there is
    printf("%d\n", values[512]);
    fault_between_guarded_accesses();
    fault_between_guarded_accesses();
    SYNC();
}

static int recurse(int depth) {
    volatile char frame[1024] = {1};
    return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

SCENARIO(survives_stack_overflow) {
    set_up();
    const stack_t stack{plain_pages(16 * PAGE), 0, 16 * PAGE};
    REQUIRE(sigaltstack(&stack, nullptr) == 0);
    install(
        SIGSEGV, [](int, siginfo_t*, void*) { handled += on_alternate_stack(), siglongjmp(escape, 1); }, SA_ONSTACK);
    if (!sigsetjmp(escape, 1)) recurse(0);
    fault_between_guarded_accesses();
}

// The fault comes from a frame that claims to be somewhere unmapped, so unwinding it faults too.
__attribute__((noinline)) static void fault_with_broken_frame() {
    asm volatile("mov $8, %%rbp; movb $1, (%0)" : : "D"(forbidden) : "memory");
}

SCENARIO(survives_broken_frame) {
    set_up();
    install(SIGSEGV, [](int, siginfo_t* info, void*) { handled += info->si_addr == forbidden, siglongjmp(escape, 1); });
    if (!sigsetjmp(escape, 1)) fault_with_broken_frame();
    fault_between_guarded_accesses();
}

// The instruction that is being stepped over raises a signal of its own, and never finishes.
SCENARIO(division_by_guarded_zero) {
    set_up();
    install(SIGFPE, jump_out);
    if (!sigsetjmp(escape, 1)) asm volatile("idivl (%0)" : : "D"(beside + 8) : "eax", "edx", "memory");
    for (int i = 0; i < 25; i++) beside[0] = i;
    printf("handled %d, blocked %d\n", handled.load(), is_blocked(SIGUSR1));
}

SCENARIO(all_signals_blocked) {
    set_up();
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    std::thread([] {
        beside[0] = 5;
        printf("%d %d %d\n", beside[0], is_blocked(SIGSEGV), is_blocked(SIGTRAP));
    }).join();
}

SCENARIO(coroutines_with_signals_blocked) {
    set_up();
    static ucontext_t home, first, second;
    void (*body)(int, int, int, int, int, int, int) = [](int a, int, int, int, int, int, int g) {
        beside[0] = a + g;
        printf("%d %d\n", beside[0], is_blocked(SIGSEGV));
    };
    for (ucontext_t* each : {&first, &second}) {
        getcontext(each);
        each->uc_stack = {plain_pages(64 * PAGE), 0, 64 * PAGE};
        each->uc_link = each == &first ? &second : &home;
        if (each == &second) sigfillset(&each->uc_sigmask);
        makecontext(each, reinterpret_cast<void (*)()>(body), 7, 1, 2, 3, 4, 5, 6, 7);
    }
    sigfillset(&first.uc_sigmask);
    REQUIRE(swapcontext(&home, &first) == 0);
    printf("home %d %d\n", ++beside[0], is_blocked(SIGSEGV));
    sigfillset(&home.uc_sigmask);
    if (!handled++) setcontext(&home);
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
SCENARIO(older_ways_to_block) {
    set_up();
    const int before = sigblock(~0);
    printf("%d %d\n", ++beside[0], is_blocked(SIGSEGV));
    sigsetmask(before);
    printf("%d %d\n", ++beside[0], is_blocked(SIGSEGV));
}

// libc starts this thread itself, with every signal blocked.
SCENARIO(timer_thread) {
    set_up();
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD;
    event.sigev_value.sival_int = 9;
    event.sigev_notify_function = [](sigval value) { beside[0] = value.sival_int, handled++; };
    timer_t timer;
    const itimerspec soon{{}, {0, 1}};
    REQUIRE(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && timer_settime(timer, 0, &soon, nullptr) == 0);
    while (!handled) usleep(1000);
    printf("%d\n", beside[0]);
}

SCENARIO(breakpoint_and_sent_signals) {
    set_up();
    for (const int number : {SIGTRAP, SIGSEGV}) install(number, [](int, siginfo_t*, void*) { beside[0] = ++handled; });
    asm volatile("int3");
    raise(SIGTRAP);
    raise(SIGSEGV);
    printf("%d\n", beside[0]);
}

// A handler can interrupt the recorder anywhere, and then touch a guarded page.
SCENARIO(handler_interrupts_recorder) {
    char* memory = pinned<char>(PAGE);
    beside = memory + 64;
    const CUdeviceptr source = on_device(64);
    static const int sink = fileno(fopen("/dev/null", "w")), file = fileno(tmpfile());
    install(SIGALRM, [](int, siginfo_t*, void*) {
        beside[0] = 1, handled++;
        REQUIRE(pwrite(file, const_cast<char*>(beside), 1, 0) == 1);
    });
    const itimerval often{{0, 200}, {0, 200}}, never{};
    setitimer(ITIMER_REAL, &often, nullptr);
    for (int round = 0; round < 2000; round++) {
        COPY_ASYNC(memory, source, 64, nullptr);
        REQUIRE(write(sink, const_cast<char*>(beside), 1) == 1);
        SYNC();
    }
    setitimer(ITIMER_REAL, &never, nullptr);
    printf("%d\n", memory[0]);
}

static void report_child(pid_t child) {
    int status;
    REQUIRE(waitpid(child, &status, 0) == child);
    printf("child status %d\n", status);
}

SCENARIO(fork_while_guarded) {
    char* memory = plain_pages(PAGE);
    CU(cuMemHostRegister(memory, PAGE, 0));
    const CUdeviceptr source = on_device(64);
    COPY_ASYNC(memory, source, 64, nullptr);
    const pid_t child = fork();
    if (!child) {
        REQUIRE(getcwd(memory + 64, PAGE - 64));
        exit(++memory[0]);
    }
    report_child(child);
    SYNC();
    printf("%d\n", memory[0]);
}

SCENARIO(fork_and_exec) {
    set_up();
    for (const bool shared : {false, true}) {
        const pid_t child = shared ? vfork() : fork();
        if (!child) {
            signal(SIGSEGV, SIG_IGN);
            execlp("echo", "echo", "from the child", nullptr);
            _exit(1);
        }
        report_child(child);
    }
    REQUIRE(system("echo from the shell") == 0 && signal(SIGSEGV, SIG_DFL) == SIG_DFL);
    beside[0] = 1;
}
