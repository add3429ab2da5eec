// The driver's query functions. They are looked up at run time, so an older driver only lacks the newer ones.
#pragma once

#include <cuda.h>

namespace gpuinspect::driver {

void* look_up(const char* name);

template <typename... Parameters, typename... Arguments>
bool succeeds(CUresult (*function)(Parameters...), Arguments... arguments) {
    return function && function(arguments...) == CUDA_SUCCESS;
}

}  // namespace gpuinspect::driver

#define DRIVER_SYMBOL(name) #name  // a second macro, so that cuda.h's versioned name is the one quoted

// True if the query succeeded. Never for a call that waits for the program's work.
#define QUERY(name, ...)                                                                               \
    (::gpuinspect::driver::succeeds(                                                                   \
        [] {                                                                                           \
            static const auto found =                                                                  \
                reinterpret_cast<decltype(&name)>(::gpuinspect::driver::look_up(DRIVER_SYMBOL(name))); \
            return found;                                                                              \
        }(),                                                                                           \
        __VA_ARGS__))
