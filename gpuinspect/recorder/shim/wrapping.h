#pragma once

#include <dlfcn.h>
#include <errno.h>

#include "shim.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

// The definition of `name` that the shim's own hides. All are looked up on loading, since dlsym is not safe in a
// signal handler and discards a message from dlerror(). Only the constructors that run before ours come sooner.
#define NEXT(name) NEXT_VERSION(name, nullptr)
// For a function whose meaning has changed: without a version, dlsym may find the oldest.
#define NEXT_VERSION(name, version)                                                           \
    ({                                                                                        \
        static gpuinspect::shim::Hidden hidden                                                \
            __attribute__((section("hidden_definitions"), used)) = {#name, version, nullptr}; \
        if (!hidden.definition) hidden.look_up();                                             \
        reinterpret_cast<decltype(&name)>(hidden.definition);                                 \
    })

// A program that asks whether its libc has a function finds ours, even if it has not.
#define CALL_NEXT(name, arguments)                    \
    ({                                                \
        const auto next = NEXT(name);                 \
        next ? next arguments : (errno = ENOSYS, -1); \
    })

namespace gpuinspect::shim {

struct alignas(32) Hidden {
    const char* symbol;
    const char* version;
    void* definition;

    void look_up();
};

extern const ShimHooks* hooks;

void install_handlers();
// For a thread that starts with a mask that the shim did not see being set.
void convert_inherited_mask();
// For a mask that libc will give to the kernel itself. It may have been converted before.
void convert_in_place(sigset_t* mask);
// For a signal handler: calls function(argument) on a stack that is large enough for the recorder.
void run_with_room(const ucontext_t* context, void (*function)(void*), void* argument);
// False in a vfork child, which shares the parent's memory but not its signal handlers.
bool in_attached_process();

}  // namespace gpuinspect::shim
