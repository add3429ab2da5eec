// Instructions inside libc whose accesses are not what they seem.
#pragma once

#include <cstdint>

namespace gpuinspect::guard::libc {

void locate();
// The first step of taking a mutex or waiting on a semaphore, whose address may go to the kernel next.
bool takes_a_lock(uint64_t instruction);
// Near the end of a page, string functions begin their first load before the string.
bool may_load_early(uint64_t instruction, uint64_t address);

}  // namespace gpuinspect::guard::libc
