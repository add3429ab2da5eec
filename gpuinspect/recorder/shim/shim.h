// The contract between the shim, which is preloaded into every process, and the recorder, which CUDA loads later.
// Until a recorder attaches, the shim passes everything through.
#pragma once

#include <signal.h>

#include <cstddef>
#include <cstdint>

namespace gpuinspect {

// Pages that stay accessible until they are released.
struct Hold {
    uint64_t region, begin, end;
    bool written;  // if not, stores still trap
};

struct ShimHooks {
    bool (*on_segv)(siginfo_t*, ucontext_t*, bool fatal_otherwise);  // true if the fault was the guard's
    bool (*on_trap)(siginfo_t*, ucontext_t*);
    bool (*open_buffer)(const void* buffer, size_t size, bool written, const char* call, Hold* hold);
    void (*close_buffer)(const Hold* hold);
    void (*abandon)(const void* buffer, size_t size);  // the guard must leave this memory alone from now on
    void (*begin_formatting)();                        // pages that trap stay open until the end
    void (*end_formatting)();
    void (*on_exit)(int status);
};

// A size of 0 stands for a whole block of the heap. Returns that size if some of the memory is watched, or else 0.
using FreeWatcher = size_t(void* memory, size_t size, const char* call, bool is_freed);

constexpr size_t THREAD_SLOT_BYTES = 2560;

struct Shim {
    void (*attach)(const ShimHooks*);
    void* (*thread_slot)();  // zeroed thread-local memory that a signal handler can reach without allocating
};

}  // namespace gpuinspect
