// A deep run: NVIDIA's Sanitizer API takes CUPTI's place, and a patch watches the accesses inside kernels.
#pragma once

#include "cuda/decode/call.h"

namespace gpuinspect::deep {

// What the rest of the recorder tells it.
struct Hooks {
    // Around a driver call. `before` gives a number to each launch that will have a footprint.
    void (*before)(Call& call, CUcontext context);
    void (*after)(Call& call, int result);
    void (*block_changed)(const Record& record);
};
inline const Hooks* hooks;  // null except in a deep run

// Absent from a build without the Sanitizer API's headers.
__attribute__((weak)) void start();

}  // namespace gpuinspect::deep
