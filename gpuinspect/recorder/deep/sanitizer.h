// The Sanitizer API, loaded at run time.
#pragma once

#include <sanitizer.h>

namespace gpuinspect::deep {

#define SANITIZER_FUNCTIONS(X)       \
    X(sanitizerSubscribe)            \
    X(sanitizerEnableDomain)         \
    X(sanitizerEnableCallback)       \
    X(sanitizerAddPatches)           \
    X(sanitizerPatchInstructions)    \
    X(sanitizerPatchModule)          \
    X(sanitizerUnpatchModule)        \
    X(sanitizerGetFunctionPcAndSize) \
    X(sanitizerSetLaunchCallbackData)

struct Sanitizer {
#define DECLARE(name) decltype(&::name) name;
    SANITIZER_FUNCTIONS(DECLARE)
#undef DECLARE
};
inline Sanitizer sanitizer;

}  // namespace gpuinspect::deep
