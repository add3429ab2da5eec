// Contexts by id. A handle comes back after a reset; an id never does.
#pragma once

#include <cuda.h>

#include "core/records.h"

namespace gpuinspect::contexts {

uint32_t id_of(CUcontext context);  // 0 for none
void created(CUcontext context, int device, bool primary, const Record& call);
void destroying(CUcontext context, const Record& call);
// Whether the host may touch managed memory while kernels run.
bool shares_managed_memory();
bool is_green(uint32_t id);  // no callback announces such a context

}  // namespace gpuinspect::contexts
