#pragma once

#include <string_view>

namespace gpuinspect {

// Leaves a loaded module's machine code beside the spool, where the analysis looks if a finding depends on a kernel.
void keep_cubin(std::string_view cubin);

}  // namespace gpuinspect
