#pragma once

#include <cstdint>

namespace gpuinspect {

// Work given to a capturing stream does not run. It is seen again, as a node, when its graph is launched.
bool is_capturing(uint64_t stream);

}  // namespace gpuinspect
