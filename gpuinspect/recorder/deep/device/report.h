// What all patches have in common: their launch, and how they tell the host of an odd access.
#pragma once

#include "pages.h"
#include "queue.h"

namespace gpuinspect::deep {

constexpr u32 MOST_PROBES = 16;
constexpr u64 DELIVERED = 1;

__device__ __forceinline__ Launch& launch_of(void* data) {
    return *reinterpret_cast<Launch*>(reinterpret_cast<u64>(data) & ((1ull << STATIC_END_SHIFT) - 1));
}

__device__ __forceinline__ u32 lane() {
    u32 id;
    asm("mov.u32 %0, %%laneid;" : "=r"(id));
    return id;
}

// Once for each launch, kind and `subject`.
static __device__ __noinline__ void report(Launch& launch, Kind kind, u32 mode, u32 subject, u64 address, u64 detail) {
    const u64 key = u64(launch.id) << ID_SHIFT | u64(subject) << 8 | kind << 1;
    const bool may_fault = kind == STRAY || kind == MISALIGNED || kind == OUTSIDE_SHARED || kind == OUTSIDE_LOCAL;
#pragma unroll 1
    for (u32 attempt = 0; attempt < MOST_PROBES; attempt++) {
        u64& slot = launch.shared->seen[probe(key, attempt) % SEEN_SLOTS];
        u64 owner = __ldca(&slot);
        if (!owner && !(owner = atomicCAS(&slot, 0, key))) {
            if (has_room(launch)) send(launch, reserve(launch, 1), kind, mode, address, detail);
            if (may_fault) __threadfence_system();
            atomicOr(&slot, DELIVERED);
            return;
        }
        if ((owner & ~DELIVERED) != key) continue;
            // A fault here would end the thread that is still telling the host.
#pragma unroll 1
        for (u32 tries = 0; may_fault && !(owner & DELIVERED) && tries < 4096; tries++) owner = latest(slot);
        return;
    }
}

}  // namespace gpuinspect::deep
