// Records runtime calls that come after the runtime has unloaded, as those of a global object's destructor do. The
// runtime then returns an error and tells no tool.
#pragma once

#include <ucontext.h>

namespace gpuinspect::late_calls {

void watch();  // once the process has begun to exit
// For the handler of SIGSEGV. True if the fault was one of the watch's own.
bool divert(ucontext_t* context);

}  // namespace gpuinspect::late_calls
