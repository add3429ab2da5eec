#pragma once

#include "call.h"
#include "guard/guard.h"

namespace gpuinspect {

Record& add_allocation(Call& call, Origin origin, const void* out_parameter, uint64_t size);
Record& add_free(Call& call, Origin origin, uint64_t address);
// The symbol that this thread looked up last, which is the one that a failed copy to a symbol was about.
uint64_t last_symbol_address();
void forget_last_symbol();
guard::Memory managed_memory(bool is_shared_with_kernels);  // names a gap if the guard cannot have it

}  // namespace gpuinspect
