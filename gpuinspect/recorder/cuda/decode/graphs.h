#pragma once

#include <cuda.h>

#include <cstdint>

namespace gpuinspect {

// Work given to a capturing stream does not run. It is seen again, as a node, when its graph is launched.
bool is_capturing(uint64_t stream);
// Notes the line that a node comes from: the one just captured from a stream, or one added by hand.
void remember_captured_node(uint64_t stream, uint32_t stack);
void remember_node(CUgraphNode node, uint32_t stack);

}  // namespace gpuinspect
