#include "parking.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/spool.h"
#include "core/threads.h"
#include "guard/guard.h"
#include "stacks/stacks.h"

namespace gpuinspect::stop::parking {
namespace {

constexpr int MOST_THREADS = 4096;
constexpr uint64_t ANSWER_NS = 1'000'000'000, LONGEST_BUSY_NS = 4'000'000'000;
constexpr uint32_t UNANSWERED = UINT32_MAX;

struct Slot {
    uint32_t tid;
    std::atomic<uint32_t> stack;
};

Slot slots[MOST_THREADS];
bool is_signalled[MOST_THREADS];
std::atomic<int> slot_count;
std::atomic<uint32_t> last_hold, current_hold;
std::atomic<uint64_t> busy_since;

bool is_drivers_thread() {
    char name[16] = {};
    prctl(PR_GET_NAME, name);
    return !strncmp(name, "cuda-Evt", 8) || !strncmp(name, "cuda0", 5);
}

bool blocks_stopped_thread() {
    const uint64_t since = busy_since;
    return since && spool::now() - since > LONGEST_BUSY_NS;
}

void on_signal(int, siginfo_t*, void* context) {
    const int saved_errno = errno;
    const uint32_t hold = current_hold;
    const bool stays = !threads::current().call_depth && !guard::holds_lock() && !is_drivers_thread();
    report(static_cast<ucontext_t*>(context));
    const timespec pause{0, 10'000'000};
    while (stays && hold && hold == current_hold && !blocks_stopped_thread()) syscall(SYS_nanosleep, &pause, nullptr);
    errno = saved_errno;
}

// A real-time signal that the program does not use, or 0. The handler stays, since one may be delivered late.
int claim_signal() {
    for (int number = SIGRTMAX - 1; number >= SIGRTMIN; number--) {
        struct sigaction action = {};
        if (sigaction(number, nullptr, &action)) continue;
        if (action.sa_sigaction == on_signal) return number;
        if (action.sa_handler != SIG_DFL) continue;
        action.sa_sigaction = on_signal;
        action.sa_flags = SA_SIGINFO | SA_RESTART;
        sigfillset(&action.sa_mask);
        sigdelset(&action.sa_mask, SIGTRAP);
        if (!sigaction(number, &action, nullptr)) return number;
    }
    return 0;
}

ssize_t read_about(uint32_t tid, const char* name, char* text, size_t room) {
    snprintf(text, room, "/proc/self/task/%u/%s", tid, name);
    const int file = open(text, O_RDONLY | O_CLOEXEC);
    const ssize_t size = file < 0 ? 0 : std::max<ssize_t>(read(file, text, room - 1), 0);
    if (file >= 0) close(file);
    text[size] = '\0';
    return size;
}

// A thread in sigwait() would take the signal for one of the program's.
bool can_take(uint32_t tid, int number) {
    char text[4096];
    if (read_about(tid, "syscall", text, sizeof text) && atoi(text) == SYS_rt_sigtimedwait) return false;
    const char* mask = read_about(tid, "status", text, sizeof text) ? strstr(text, "SigBlk:") : nullptr;
    return !mask || !(strtoull(mask + strlen("SigBlk:"), nullptr, 16) >> (number - 1) & 1);
}

int list_threads() {
    int count = 1;
    slots[0].tid = syscall(SYS_gettid);
    if (DIR* tasks = opendir("/proc/self/task")) {
        while (const dirent* entry = count < MOST_THREADS ? readdir(tasks) : nullptr)
            if (const uint32_t tid = atoi(entry->d_name); tid && tid != slots[0].tid) slots[count++].tid = tid;
        closedir(tasks);
    }
    for (int i = 0; i < count; i++) slots[i].stack = UNANSWERED;
    return count;
}

}  // namespace

void hold_others(const ucontext_t* interrupted) {
    const int count = slot_count = list_threads(), number = count > 1 ? claim_signal() : 0;
    current_hold = ++last_hold;
    report(interrupted);
    for (int i = 1; i < count; i++)
        is_signalled[i] =
            number && can_take(slots[i].tid, number) && !syscall(SYS_tgkill, getpid(), slots[i].tid, number);
    const uint64_t deadline = spool::now() + ANSWER_NS;
    usleep(5000);  // for those that report by themselves
    for (int i = 1; i < count; i++)
        while (is_signalled[i] && slots[i].stack == UNANSWERED && spool::now() < deadline) usleep(1000);
}

void send_stacks(const Channel& channel) { channel.reply(slots, slot_count * sizeof(Slot)); }

void release() { current_hold = 0; }

bool is_holding() { return current_hold; }

void report(const ucontext_t* interrupted) {
    const uint32_t tid = syscall(SYS_gettid);
    for (int i = 0; is_holding() && i < slot_count; i++)
        if (slots[i].tid == tid && slots[i].stack == UNANSWERED) slots[i].stack = stacks::capture_uncached(interrupted);
}

Busy::Busy() { busy_since = spool::now(); }
Busy::~Busy() { busy_since = 0; }

}  // namespace gpuinspect::stop::parking
