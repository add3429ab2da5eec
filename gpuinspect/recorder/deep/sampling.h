// --deep-first: chooses the launches to check, and keeps the patch on only the modules that need it.
#pragma once

#include <vector>

#include "cuda/decode/call.h"

namespace gpuinspect::deep::sampling {

bool is_on();
// Whether to check the call's launches. A graph's are checked all together or not at all.
bool choose(CUcontext context, const std::vector<Operation*>& launches);

// Around each call that makes or changes an executable graph. That fixes how many registers its kernels get. With
// enough for the patch they run with it or without, but with fewer they would crash under it.
void begin_graph_change();
void end_graph_change();

}  // namespace gpuinspect::deep::sampling
