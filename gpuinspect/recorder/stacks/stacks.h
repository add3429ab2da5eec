// Turns the calling thread's stack into an id. The collector resolves the addresses.
#pragma once

#include <ucontext.h>

#include <cstdint>

namespace gpuinspect::stacks {

enum class Detail {
    BRIEF,  // Python frames alone, where the thread has any
    FULL,   // the native frames inside the innermost Python frame too
};

void start();

// `site` identifies the kind of call, which makes a repeated stack quick to recognize.
uint32_t capture(Detail detail, const void* site);
// Safe in signal handlers. With a context, the stack begins at the interrupted instruction.
uint32_t capture_uncached(const ucontext_t* interrupted);

}  // namespace gpuinspect::stacks
