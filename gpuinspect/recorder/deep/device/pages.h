// Where a page is in the hash table, and what its window says.
#pragma once

#include "layout.h"

namespace gpuinspect::deep {

__device__ __forceinline__ u64 page_key(const Launch& launch, u32 mode, u64 address) {
    return u64(launch.id) << ID_SHIFT | u64(mode) << MODE_SHIFT | u32(address >> PAGE_SHIFT);
}

__device__ __forceinline__ u32 probe(u64 key, u32 attempt) {
    return (u32(key) + u32(key >> 32) * 0x85ebca6bu + attempt * 0x3c6ef372u) * 0x9e3779b1u >> 17;
}

// The part of an address's page that lies within a range, off both its edges.
__device__ __forceinline__ u64 window_in(const Range& range, u64 address) {
    const u64 page = address & ~u64(PAGE_BYTES - 1);
    return (max(range.begin + 1, page) - page) | (min(u64(range.end) - 1, page + PAGE_BYTES) - page) << 32;
}

__device__ __forceinline__ bool is_inside(u64 window, u64 address, u32 size) {
    const u32 offset = u32(address) % PAGE_BYTES;
    return offset >= u32(window) && offset + size <= u32(window >> 32) && !(address >> 48);
}

}  // namespace gpuinspect::deep
