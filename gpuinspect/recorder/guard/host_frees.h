// Records the freeing of host memory that CUDA will still use: what is registered, and what a graph copies.
#pragma once

#include "core/records.h"

namespace gpuinspect::host_frees {

void watch_registered(uint64_t begin, uint64_t size);
void forget_registered(uint64_t begin);
void forget_context(uint32_t context);    // its registrations end with it
void watch_captured(const Record& copy);  // its pageable ends

}  // namespace gpuinspect::host_frees
