// Holds accesses to the block's shared memory and the thread's stack.
#pragma once

#include "report.h"

namespace gpuinspect::deep {

// Cooperative groups and tensor memory keep their state at the start of the reserved bytes.
constexpr u32 LOWEST_SHARED = __CUDA_ARCH__ >= 900 ? RESERVED_SHARED_BYTES / 2 : 0;
constexpr u32 FIRST_SHARED = __CUDA_ARCH__ >= 900 ? RESERVED_SHARED_BYTES : 0;

static __device__ __noinline__ void report_outside(void* data, Kind kind, u64 pc, u32 offset, u32 size, u32 mode,
                                                   u32 end) {
    Launch& launch = launch_of(data);
    if (kind == OUTSIDE_SHARED && offset < WINDOW_BYTES / 2 && offset + size > latest(launch.shared_reach))
        atomicMax(&launch.shared_reach, offset + size);
    // Of a bulk copy, the first unit that does not fit.
    if (size > 32) offset = max(offset, end & ~15u), size = 16;
    report(launch, kind, mode, u32(pc), u64(end) << 32 | offset, u64(size) << SIZE_SHIFT | pc);
}

// Every block of a cluster has the same amount, so it does not matter whose memory the address is in.
__device__ __forceinline__ void check_shared(void* data, u64 pc, u32 address, u32 size, u32 mode) {
    const u32 tag = reinterpret_cast<u64>(data) >> STATIC_END_SHIFT, offset = address % WINDOW_BYTES;
    u32 dynamic_bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(dynamic_bytes));
    const u32 end = tag - 1 + dynamic_bytes;
    if (tag && (offset + size > end || offset - LOWEST_SHARED < FIRST_SHARED - LOWEST_SHARED))
        report_outside(data, OUTSIDE_SHARED, pc, offset, size, mode, end);
}

// Only the top of the stack is known. Below the kernel's frames lie the patch's own.
__device__ __forceinline__ void check_local(void* data, u64 pc, u32 offset, u32 size, u32 mode) {
    const u32 top = __ldg(&launch_of(data).shared->stack_top);
    if (top && offset >= top) report_outside(data, OUTSIDE_LOCAL, pc, offset, size, mode, top);
}

}  // namespace gpuinspect::deep
