// A CUPTI or Sanitizer API that is older than the program's runtime is silent about the driver's newer entry points.
// A wait that goes unseen would turn a correct program into a racy one.
#pragma once

#include <string_view>

#include "decode/call.h"

namespace gpuinspect::unreported_calls {

// The library has a callback of this name, so nothing needs to watch for its absence.
void rule_out(std::string_view listed_name);

// These notice a runtime call that succeeded without the driver call that does its work.
void enter(const Api& api);
void leave(const Api& api, int result);

// Names the gap, and turns off the checks that need every call. Only the first has any effect.
void declare(const std::string& cause);

}  // namespace gpuinspect::unreported_calls
