// The memory that kernels may use, kept in the form in which the patch searches it.
#pragma once

#include <cuda.h>

#include <functional>
#include <vector>

#include "core/records.h"
#include "device/layout.h"

namespace gpuinspect::deep::ranges {

// An allocation or a free, of the driver's or a pool's. Anything else is ignored.
void apply(const Record& record);
void add_drivers(uint64_t address, uint64_t size);
void remove_drivers(uint64_t address);
// Asks the driver about an address outside all ranges. True if it is in memory that no callback announced, such as a
// module's variables, which is then added.
bool discover(uint64_t address);
void forget_context(CUcontext context);

// Something has been given this address, and may have written there.
void mark_used(uint64_t address);
// The table is sorted, and begins and ends with an empty range.
void with_table(const std::function<void(const std::vector<Range>&)>& use);
// The last one that begins at or below the address.
const Range* below(const Range* table, size_t count, uint64_t address);

}  // namespace gpuinspect::deep::ranges
