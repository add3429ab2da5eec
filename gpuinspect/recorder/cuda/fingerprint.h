#pragma once

#include "core/records.h"

namespace gpuinspect {

// For a copy that the driver has just accepted. If it is a large upload, the low half of the result is a hash of a
// sample of its bytes, and the high half a hash of them all. A half that was not worked out is 0.
uint64_t upload_fingerprint(const Record& copy);

}  // namespace gpuinspect
