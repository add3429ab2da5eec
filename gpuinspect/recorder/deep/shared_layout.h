// Reads from a cubin how each kernel's shared memory is laid out.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

namespace gpuinspect::deep {

struct SharedLayout {
    uint32_t static_end;  // where the dynamic part begins, past any reserved bytes and padding
    bool uses_reserved;   // as cooperative groups do
};

// By mangled name. Kernels without shared memory may be left out.
std::unordered_map<std::string, SharedLayout> shared_layouts(std::string_view cubin);

}  // namespace gpuinspect::deep
