#pragma once

#include "call.h"

namespace gpuinspect {

Record& add_allocation(Call& call, Origin origin, const void* out_parameter, uint64_t size);
Record& add_free(Call& call, Origin origin, uint64_t address);
// The symbol that this thread looked up last, which is the one that a failed copy to a symbol was about.
uint64_t last_symbol_address();
void forget_last_symbol();

}  // namespace gpuinspect
