// When the GPU really ran each copy, memset and kernel. For drawing only: order never comes from these.
#pragma once

#include "cupti_library.h"

namespace gpuinspect::gpu_times {

void start(const Cupti& cupti);
// Before a graph is instantiated. The first one decides for the whole process, because CUPTI crashes on a graph that
// was instantiated before it was told to time graphs as a whole.
void choose_graph_timing(size_t nodes);
bool times_graph_nodes();
// For good, because another tool is about to take CUPTI's activity buffers.
void release();

}  // namespace gpuinspect::gpu_times
