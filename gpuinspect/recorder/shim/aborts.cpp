// Tells the recorder where a program aborts. A handler for SIGABRT would be one that the program could see.
#include <assert.h>
#include <signal.h>
#include <stdlib.h>

#include "wrapping.h"

// <assert.h> leaves it out under NDEBUG.
extern "C" [[noreturn]] void __assert_fail(const char*, const char*, unsigned, const char*) noexcept;

namespace {

void (*watcher)(const char* assertion);

void announce(const char* assertion) {
    stack_t stack;
    // A signal's own stack may be too small for unwinding.
    if (watcher && gpuinspect::shim::in_attached_process() && !sigaltstack(nullptr, &stack) &&
        !(stack.ss_flags & SS_ONSTACK))
        watcher(assertion);
}

}  // namespace

EXPORT void gpuinspect_shim_watch_aborts(void (*function)(const char* assertion)) { watcher = function; }

EXPORT void abort() noexcept {
    announce(nullptr);
    NEXT(abort)();
    __builtin_unreachable();
}

EXPORT void __assert_fail(const char* assertion, const char* file, unsigned line, const char* function) noexcept {
    announce(assertion);
    NEXT(__assert_fail)(assertion, file, line, function);
    __builtin_unreachable();
}
