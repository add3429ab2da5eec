// What the recorder knows about each driver call: it decodes it, knows it to be harmless, or names it as a gap.
#pragma once

#include "call.h"

namespace gpuinspect::coverage {

enum class Verdict { DECODED = 0, HARMLESS = 1, GAP = 2, UNKNOWN = 3 };

// `name` has its version, but no suffix for the default stream.
Verdict of_driver_call(const std::string& name);
// For a gap or an unknown call, it turns off the checks that the call could mislead.
Decoder decoder_of(bool runtime, const std::string& name);
std::string without_version(std::string name);

}  // namespace gpuinspect::coverage
