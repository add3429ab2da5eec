#pragma once

#include <cuda.h>

#include <vector>

#include <cuda.h>

#include <cstdint>

namespace gpuinspect {

// Work given to a capturing stream does not run. It is seen again, as a node, when its graph is launched.
bool is_capturing(uint64_t stream);
// Notes the line that a node comes from: the one just captured from a stream, or one added by hand.
void remember_captured_node(uint64_t stream, uint32_t stack);
void remember_node(CUgraphNode node, uint32_t stack);
// What a batch of memory operations writes, in a stream or as a node. Never empty: 0 stands for some other signal.
std::vector<uint64_t> signalled_addresses(const CUstreamBatchMemOpParams* operations, size_t count);

}  // namespace gpuinspect
