#include "driver.h"

#include <dlfcn.h>

namespace gpuinspect::driver {

void* look_up(const char* name) {
    static void* const library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, name) : nullptr;
}

}  // namespace gpuinspect::driver
