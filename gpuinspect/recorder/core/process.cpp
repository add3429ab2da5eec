#include "process.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdlib>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "cuda/calls.h"
#include "cuda/late_calls.h"
#include "guard/guard.h"
#include "intern.h"
#include "spool.h"
#include "stacks/stacks.h"
#include "stop/stop.h"
#include "threads.h"

namespace gpuinspect::process {
namespace {

constexpr const char* RANK_VARIABLES[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                          "MV2_COMM_WORLD_RANK",  "RANK",      "SLURM_PROCID"};

bool forked_child, tried_spool;
std::atomic<bool> exited;

uint64_t number_plus_one(const char* variable) {
    const char* text = getenv(variable);
    return text && isdigit(*text) ? strtoull(text, nullptr, 10) + 1 : 0;
}

// The innermost launcher's. One that sets LOCAL_RANK, as torchrun does, starts the workers themselves.
uint64_t rank_plus_one() {
    uint64_t found = getenv("LOCAL_RANK") ? number_plus_one("RANK") : 0;
    for (const char* name : RANK_VARIABLES)
        if (!found) found = number_plus_one(name);
    return found;
}

// The payload is the working directory and then the command's words, each ending in a zero byte.
void define_process() {
    char buffer[PATH_MAX];
    std::string payload = getcwd(buffer, sizeof buffer) ? buffer : "";
    payload += '\0';
    if (const int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC); file >= 0) {
        payload.append(buffer, std::max<ssize_t>(read(file, buffer, sizeof buffer), 0));
        close(file);
    }
    Record record{};
    record.op = Op::DEFINE_PROCESS;
    record.start = spool::now();
    record.handle = getpid();
    record.source = getppid();
    record.value = rank_plus_one();
    spool::write(record, payload.data(), payload.size());
}

void record_exit(uint64_t code_plus_one) {
    if (!spool::is_open() || exited.exchange(true)) return;
    if (stop::switches) stop::pass({stop::Moment::EXIT});
    guard::finish();
    Record record = threads::record(Op::PROCESS_EXIT);
    record.value = code_plus_one;
    spool::write(record);
}

void exit_with(int status) { record_exit(uint8_t(status) + 1); }

void after_fork_in_child() {
    forked_child = true;
    tried_spool = exited = false;
    spool::detach_after_fork();
    intern::forget_all();
    threads::after_fork();
    calls::after_fork();
}

bool start_once() {
    if (!intern::start() || !spool::open()) return false;
    const Shim* shim = threads::find_shim();
    threads::start();
    define_process();
    write_gap_when_recording(nullptr);
    stacks::start();
    stop::start();
    guard::start(shim, exit_with);
    if (!shim && !getenv("GPUINSPECT_NO_HOST_GUARD"))
        spool::write_gap("host accesses were not watched: LD_PRELOAD did not reach the process");
    pthread_atfork(nullptr, nullptr, after_fork_in_child);
    on_exit(
        [](int status, void*) {
            late_calls::watch();
            exit_with(status);
        },
        nullptr);
    at_quick_exit([] { record_exit(0); });
    return true;
}

}  // namespace

bool start() {
    static const bool started = start_once();
    return started;
}

void ensure_spool() {
    static std::mutex mutex;
    const std::lock_guard held(mutex);
    if (!std::exchange(tried_spool, true) && spool::open()) define_process();
}

void write_gap_when_recording(const char* text) {
    static std::mutex mutex;
    static auto& waiting = *new std::vector<std::string>;
    const std::lock_guard held(mutex);
    if (text) waiting.emplace_back(text);
    if (!spool::is_open()) return;
    for (const std::string& gap : std::exchange(waiting, {})) spool::write_gap(gap.c_str());
}

void give_up(const char* reason) {
    guard::finish();
    spool::write_gap(reason, FATAL);
}

bool is_forked_child() { return forked_child; }

}  // namespace gpuinspect::process
