#pragma once

#include <dlfcn.h>

#include "shim.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

// The definition of `name` that the shim's own hides. All are looked up on loading, since dlsym is not safe in a
// signal handler and discards a message from dlerror(). Only the constructors that run before ours come sooner.
#define NEXT(name)                                                                   \
    ({                                                                               \
        static gpuinspect::shim::Hidden hidden                                       \
            __attribute__((section("hidden_definitions"), used)) = {#name, nullptr}; \
        if (!hidden.definition) hidden.definition = dlsym(RTLD_NEXT, #name);         \
        reinterpret_cast<decltype(&name)>(hidden.definition);                        \
    })

namespace gpuinspect::shim {

struct alignas(16) Hidden {
    const char* symbol;
    void* definition;
};

extern const ShimHooks* hooks;

void install_handlers();
// For a thread that starts with a mask that the shim did not see being set.
void convert_inherited_mask();
// For a signal handler: calls function(argument) on a stack that is large enough for the recorder.
void run_with_room(const ucontext_t* context, void (*function)(void*), void* argument);
// False in a vfork child, which shares the parent's memory but not its signal handlers.
bool in_attached_process();

}  // namespace gpuinspect::shim
