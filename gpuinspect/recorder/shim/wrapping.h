#pragma once

#include <dlfcn.h>

#include "shim.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

// The definition of `name` that the shim's own hides. Looked up on first use, without a static-guard call.
#define NEXT(name)                                                       \
    ({                                                                   \
        static void* next_definition;                                    \
        if (!next_definition) next_definition = dlsym(RTLD_NEXT, #name); \
        reinterpret_cast<decltype(&name)>(next_definition);              \
    })

namespace gpuinspect::shim {

extern const ShimHooks* hooks;

void install_handlers();
// For a thread that starts with a mask that the shim did not see being set.
void convert_inherited_mask();
// For a signal handler: calls function(argument) on a stack that is large enough for the recorder.
void run_with_room(const ucontext_t* context, void (*function)(void*), void* argument);
// False in a vfork child, which shares the parent's memory but not its signal handlers.
bool in_attached_process();

}  // namespace gpuinspect::shim
