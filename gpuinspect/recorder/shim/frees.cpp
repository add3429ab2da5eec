// Tells the recorder when host memory goes away while CUDA has it registered, or a graph has its address. The rest of
// the time, each call here is one test and a jump.
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "wrapping.h"

using namespace gpuinspect;

namespace {

FreeWatcher* watcher;
bool is_looking_up;

// The loader frees memory before any constructor has run, and dlsym may free some itself. That much is let go.
__attribute__((noinline)) void free_early(void* memory, shim::Hidden& next) {
    if (__atomic_exchange_n(&is_looking_up, true, __ATOMIC_ACQUIRE)) return;
    const int saved_errno = errno;
    next.look_up();
    errno = saved_errno;
    __atomic_store_n(&is_looking_up, false, __ATOMIC_RELEASE);
    reinterpret_cast<decltype(&free)>(next.definition)(memory);
}

}  // namespace

EXPORT void gpuinspect_shim_watch_frees(FreeWatcher* function) {
    __atomic_store_n(&watcher, function, __ATOMIC_RELEASE);
}

EXPORT void free(void* memory) noexcept {
    static shim::Hidden next __attribute__((section("hidden_definitions"), used)) = {"free", nullptr, nullptr};
    if (__builtin_expect(!next.definition, false)) return memory ? free_early(memory, next) : void();
    if (FreeWatcher* const watch = __atomic_load_n(&watcher, __ATOMIC_ACQUIRE)) watch(memory, 0, "free", true);
    reinterpret_cast<decltype(&free)>(next.definition)(memory);
}

EXPORT void* realloc(void* memory, size_t size) noexcept {
    FreeWatcher* const watch = __atomic_load_n(&watcher, __ATOMIC_ACQUIRE);
    const size_t watched = watch ? watch(memory, 0, "realloc", false) : 0;
    void* const moved = NEXT(realloc)(memory, size);
    if (watched && moved != memory && (moved || !size)) watch(memory, watched, "realloc", true);
    return moved;
}

// Allocators call this while dlsym itself allocates. Later it must go through libc, where MPI has its own hook.
EXPORT int munmap(void* address, size_t size) noexcept {
    static shim::Hidden next __attribute__((section("hidden_definitions"), used)) = {"munmap", nullptr, nullptr};
    if (!next.definition) return syscall(SYS_munmap, address, size);
    if (FreeWatcher* const watch = __atomic_load_n(&watcher, __ATOMIC_ACQUIRE); watch && size)
        watch(address, size, "munmap", true);
    return reinterpret_cast<decltype(&munmap)>(next.definition)(address, size);
}
