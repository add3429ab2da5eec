#pragma once

#include "call.h"

namespace gpuinspect {

struct Endpoint {
    uint64_t address;  // or an array's handle
    Side declared;
    uint64_t pitch = 0, slice = 0;
};

void describe_copy(Operation& operation, Endpoint destination, Endpoint source, uint64_t width, uint64_t height = 1,
                   uint64_t depth = 1);
void describe_copy(Operation& operation, const CUDA_MEMCPY3D& copy);
void describe_memset(Operation& operation, uint64_t address, uint64_t value, uint64_t width, uint64_t height = 1,
                     uint64_t pitch = 0);
void claim_copied_bytes(Operation& operation);

// What the driver knows about an address. HOST if it knows nothing.
Side driver_side(uint64_t address);
// The same, but tells ordinary host memory from an address with nothing behind it. For failed calls.
Side examined_side(uint64_t address);
uint64_t array_element_bytes(const CUDA_ARRAY3D_DESCRIPTOR& shape);

}  // namespace gpuinspect
