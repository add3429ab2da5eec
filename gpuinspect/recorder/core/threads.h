// Who is calling, and the part of a thread's state that signal handlers need.
#pragma once

#include "records.h"
#include "shim/shim.h"
#include "spool.h"

namespace gpuinspect {

constexpr int MOST_FRAMES = 64;

namespace calls {
struct Calls;
}

// Plain zeroed memory: a handler may be the first to use it, on a thread that never called CUDA.
struct Thread {
    uint32_t id;
    uint32_t context;
    uint64_t named_at;
    uint64_t name_hash;
    bool is_autograd;
    char given_name[64];  // by the program's language, which says more than the name that the kernel keeps

    int own_calls;            // see OwnCalls. Not a thread_local: reaching one may allocate, and `free` asks for it
    calls::Calls* calls;      // made at the thread's first CUDA call
    int call_depth;           // CUDA calls that have been entered and not left
    const Record* open_call;  // the innermost of them that is understood
    uint64_t host_function;   // the token of the host function that is running here
    int formatting_depth;     // calls of printf and its kin

    static constexpr int MOST_HOLDS = 20;
    Hold holds[MOST_HOLDS];  // released after one instruction, or when the call or host function returns
    int hold_count;
    bool stepping;
    void** unwinding_escape;  // where to jump if reading the stack faults
    uint64_t mask_before_step;
    uint64_t written_address;  // of the store being stepped over
    uint8_t bytes_before_store[EVIDENCE_BYTES];
    uint64_t retried_epoch;
    size_t breakpoint;  // of a late call
    uint32_t failures;  // of CUDA calls, as put on record

    uint64_t frames[2 * MOST_FRAMES];  // scratch: a handler may be on a small alternate stack
};
static_assert(sizeof(Thread) <= THREAD_SLOT_BYTES);

namespace threads {

const Shim* find_shim();  // null if it was not preloaded
void start();
void after_fork();

// The shim's slot is static thread-local memory, so it is equally far from every thread's pointer. 0 without a shim.
inline ptrdiff_t slot_offset;
Thread& without_shim();

inline char* thread_pointer() {
    char* pointer;
    asm("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
}

inline Thread& current() {
    return slot_offset ? *reinterpret_cast<Thread*>(thread_pointer() + slot_offset) : without_shim();
}

// A record by the calling thread, stamped with the time. Introduces the thread on first use.
Record record(Op op, uint64_t time = spool::now());
// Not for signal handlers: arranges for the thread's end to be recorded.
void watch_exit();
// May be called before the recorder has started.
void set_name(const char* name);

}  // namespace threads
}  // namespace gpuinspect
