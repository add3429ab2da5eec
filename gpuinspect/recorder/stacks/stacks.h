// Turns the calling thread's stack into an id. The collector resolves the addresses.
#pragma once

#include <ucontext.h>

#include <cstdint>

#include "core/records.h"

namespace gpuinspect::stacks {

enum class Detail {
    BRIEF,      // Python frames alone, where the thread has any
    FULL,       // the native frames inside the innermost Python frame too
    WITH_ROOT,  // and the outermost of those, however many there are
};

constexpr uint64_t LEFT_OUT = PYTHON_FRAME;  // stands for the middle of a stack that is too deep
constexpr int ROOT_SHARE = 4;                // of such a stack, a quarter is its outermost frames

void start();

// PyTorch's autograd threads work for the thread that called `backward`. Their stacks go on with that thread's.
bool is_autograd_thread();
void lend_to_autograd_threads();
void end_loan();

// `site` identifies the kind of call, which makes a repeated stack quick to recognize.
uint32_t capture(Detail detail, const void* site);
// Safe in signal handlers. With a context, the stack begins at the interrupted instruction.
uint32_t capture_uncached(const ucontext_t* interrupted);

}  // namespace gpuinspect::stacks
