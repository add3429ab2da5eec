// The device's end of the queue to the host.
#pragma once

#include "layout.h"

namespace gpuinspect::deep {

template <typename Value>
__device__ __forceinline__ Value latest(const Value& value) {
    return *static_cast<const volatile Value*>(&value);
}

// A place cannot be given back, so half the queue is kept for those who ask at the same moment.
__device__ __forceinline__ bool has_room(Launch& launch) {
    const u64 queued = latest(launch.shared->queued);
    // Reads of host memory take a microsecond each, one after the other.
    if (u32(queued) - launch.taken < QUEUE_ITEMS / 2) return true;
    const long long waiting = queued - latest(launch.queue->taken);
    if (waiting >= QUEUE_ITEMS / 2) launch.incomplete = 1;
    return waiting < QUEUE_ITEMS / 2;
}

__device__ __forceinline__ u64 reserve(Launch& launch, u32 count) { return atomicAdd(&launch.shared->queued, count); }

__device__ __forceinline__ void send(Launch& launch, u64 place, Kind kind, u32 mode, u64 address, u64 detail) {
    Item* item = &launch.queue->items[place % QUEUE_ITEMS];
    *reinterpret_cast<ulonglong2*>(item) = {address, detail};
    *reinterpret_cast<uint4*>(&item->block_x) = {blockIdx.x, blockIdx.y | blockIdx.z << 16,
                                                 threadIdx.x | threadIdx.y << 10 | threadIdx.z << 20,
                                                 launch.id | kind << KIND_SHIFT | mode << TAG_MODE_SHIFT};
}

}  // namespace gpuinspect::deep
