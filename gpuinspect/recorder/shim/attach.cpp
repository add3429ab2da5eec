#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "wrapping.h"

#pragma weak dlvsym  // musl has none

// The linker gathers what NEXT declares between these two.
extern "C" gpuinspect::shim::Hidden __start_hidden_definitions[], __stop_hidden_definitions[];
asm(".hidden __start_hidden_definitions, __stop_hidden_definitions");

namespace gpuinspect::shim {

const ShimHooks* hooks;

namespace {

pid_t attached_process;
alignas(16) __thread char slot[THREAD_SLOT_BYTES] __attribute__((tls_model("initial-exec")));

__attribute__((constructor)) void look_up_hidden_definitions() {
    for (Hidden* next = __start_hidden_definitions; next != __stop_hidden_definitions; next++) next->look_up();
    dlerror();  // an older libc lacks some
}

void attach(const ShimHooks* recorder) {
    attached_process = getpid();
    pthread_atfork(nullptr, nullptr, [] { attached_process = getpid(); });
    hooks = recorder;
    install_handlers();
}

[[noreturn]] void leave(int status) {
    if (in_attached_process()) hooks->on_exit(status);
    for (;;) syscall(SYS_exit_group, status);
}

}  // namespace

void Hidden::look_up() {
    definition = version && dlvsym ? dlvsym(RTLD_NEXT, symbol, version) : dlsym(RTLD_NEXT, symbol);
}

bool in_attached_process() { return hooks && attached_process == getpid(); }

}  // namespace gpuinspect::shim

using namespace gpuinspect;

EXPORT const Shim* gpuinspect_shim_v1() {
    static const Shim interface = {shim::attach, []() -> void* { return shim::slot; }};
    return &interface;
}

// These skip exit handlers, and Python's multiprocessing ends its workers with them.
EXPORT void _exit(int status) { shim::leave(status); }
EXPORT void _Exit(int status) noexcept { shim::leave(status); }
