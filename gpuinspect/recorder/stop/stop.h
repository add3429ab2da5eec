// Checkpoints: where a thread may ask the collector whether to stop the program. The recorder still judges nothing.
#pragma once

#include <ucontext.h>

#include <atomic>
#include <cstdint>

namespace gpuinspect::stop {

// capture/stopping/held_process.py mirrors it.
enum class Moment : uint32_t { BEFORE_CALL, AFTER_CALL, HOST_ACCESS, BLOCK_ALLOCATE, BLOCK_FREE, CRASH, EXIT };

// A file in the spool's folder, which the collector writes.
struct Switches {
    std::atomic<uint32_t> breaks, has_stop_point;
    std::atomic<uint32_t> wanted_pid;  // a process that is to ask at its next checkpoint
};
inline const Switches* switches;  // null unless the run can stop, and then nothing else here is called

struct Checkpoint {
    Moment moment;
    uint32_t stack = 0, api = 0;
    bool is_runtime = false, has_failed = false;
    const ucontext_t* interrupted = nullptr;
};

void start();
// Returns when the program is to go on. Safe in the guard's handlers, outside its lock.
void pass(const Checkpoint& checkpoint);

}  // namespace gpuinspect::stop
