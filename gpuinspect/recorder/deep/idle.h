// Finds a moment at which a context runs nothing, so that a patch can go on or come off without the driver waiting.
// The driver's own wait would have no end if a kernel were waiting for the host. This one gives up.
#pragma once

#include <functional>

#include "cuda/decode/call.h"

namespace gpuinspect::deep::idle {

// Around each driver call. One that queues work which may wait for something is held back during such a moment.
void enter(Call& call, CUcontext context);
void enter(CUcontext context);  // for a call that queues nothing
void leave();
// Between those two. False if no such moment came in time. An action that only saves time is not urgent.
bool run_when_idle(bool is_urgent, const std::function<void()>& action);

// Asking whether a context is idle would break any capture that is under way.
void count_captures(int change);
void forget_context(CUcontext context);

}  // namespace gpuinspect::deep::idle
