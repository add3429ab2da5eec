// Reads a stopped program's memory, without waiting for its streams and without a record.
#pragma once

#include "channel.h"

namespace gpuinspect::stop::reading {

void send_memory(const Channel& channel, uint64_t address, uint64_t size);
// CUPTI times the copies that this makes like any other.
void note_own_call(uint32_t correlation);
bool is_own_call(uint32_t correlation);

}  // namespace gpuinspect::stop::reading
