// When the GPU really ran each copy, memset and kernel. For drawing only: order never comes from these.
#pragma once

#include "cupti_library.h"

namespace gpuinspect::gpu_times {

void start(const Cupti& cupti);
// For good, because another tool is about to take CUPTI's activity buffers.
void release();

}  // namespace gpuinspect::gpu_times
