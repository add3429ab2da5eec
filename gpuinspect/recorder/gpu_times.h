// When the GPU really ran each copy, memset and kernel. For drawing only: order never comes from these.
#pragma once

#include "cupti_library.h"

namespace gpuinspect::gpu_times {

void start(const Cupti& cupti);

}  // namespace gpuinspect::gpu_times
