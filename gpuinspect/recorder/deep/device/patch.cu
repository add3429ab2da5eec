// Runs before each access of a kernel to memory. It only observes: the access then happens as it would have.
#include "on_chip.h"
#include "pages.h"
#include "report.h"

using namespace gpuinspect::deep;

namespace {

constexpr u32 NOWHERE = ~0u;
constexpr u32 READS = 1, WRITES = 2, PREFETCHES = 8;  // Sanitizer_DeviceMemoryFlags

__device__ __forceinline__ u32 mode_of(u32 flags) {
    return !(flags & WRITES) ? READ : flags & READS ? ATOMIC : WRITTEN;
}

// A page may end up with two slots, when another launch frees one meanwhile. The host joins them.
__device__ __forceinline__ u32 claim_page(Launch& launch, u64 key, u64& window) {
#pragma unroll 1
    for (u32 attempt = 0; attempt < MOST_PROBES; attempt++) {
        const u32 slot = probe(key, attempt) & launch.page_mask;
        ulonglong2 page = __ldca(reinterpret_cast<const ulonglong2*>(launch.pages + slot));
        // Hundreds of warps reach a new page at once, so few of them may ask for it.
        if (!page.x || !page.y) page = __ldcg(reinterpret_cast<const ulonglong2*>(launch.pages + slot));
        if (!page.x) {
            const u32 askers = __match_any_sync(__activemask(), key), leader = __ffs(askers) - 1;
            if (lane() == leader) page.x = atomicCAS(&launch.pages[slot].key, 0, key);
            page.x = __shfl_sync(askers, page.x, leader);
            if (!page.x) page.x = key;
        }
        window = page.y;
        if (page.x == key) return slot;
    }
    window = 0;
    return NOWHERE;
}

__device__ __forceinline__ bool was_written(const Launch& launch, u64 address) {
#pragma unroll 1
    for (u32 attempt = 0; attempt < 2 * MOST_PROBES; attempt++) {
        const u64 key = page_key(launch, attempt % 2 ? ATOMIC : WRITTEN, address);
        const u32 slot = probe(key, attempt / 2) & launch.page_mask;
        if (latest(launch.pages[slot].key) == key &&
            latest(launch.bitmaps[slot * PAGE_WORDS + u32(address) % PAGE_BYTES / 32]) >> address % 32 & 1)
            return true;
    }
    return false;
}

// The index of the last range that begins at or below the address. The first range is empty, at 0.
__device__ __forceinline__ u32 range_below(const Launch& launch, u64 address) {
    u32 index = 0;
#pragma unroll 1
    for (u32 count = launch.range_count; count > 1; count -= count / 2)
        if (__ldg(&launch.ranges[index + count / 2].begin) <= address) index += count / 2;
    return index;
}

__device__ __forceinline__ void mark(const Launch& launch, u32 slot, u64 address, u32 bits) {
    u32* word = launch.bitmaps + slot * PAGE_WORDS + u32(address) % PAGE_BYTES / 32;
    asm volatile("red.global.or.b32 [%0], %1;" ::"l"(word), "r"(bits) : "memory");
}

__device__ __forceinline__ u32 bits_of(u64 address, u32 size) { return ~0u >> (32 - size) << address % 32; }

__device__ __noinline__ void examine(Launch& launch, u64 pc, u64 address, u32 size, u32 mode, bool clips) {
    u64 window;
    const u32 slot = claim_page(launch, page_key(launch, mode, address), window);
    if (is_inside(window, address, size)) return mark(launch, slot, address, bits_of(address, size));
    const u32 index = range_below(launch, address);
    const Range range = launch.ranges[index];
    if (clips && address < range.end) size = min(u64(size), range.end - address);
    u32 kinds = 0;
    if (address + size > range.end || address >> 48) {
        kinds = 1 << STRAY;
    } else {
        if (range.fresh && mode != WRITTEN)
            kinds = was_written(launch, address) ? 0 : 1 << EARLY_READ;
        else if (!window && slot != NOWHERE)
            launch.pages[slot].window = window_in(range, address);
        const bool adjoins = launch.ranges[index - 1].end == range.begin || launch.ranges[index + 1].begin == range.end;
        if (adjoins && address == range.begin) kinds |= 1 << FIRST_BYTE;
        if (adjoins && address + size == range.end) kinds |= 1 << LAST_BYTE;
    }
    if (slot != NOWHERE)
        mark(launch, slot, address, bits_of(address, size));
    else if (!launch.incomplete)
        launch.incomplete = 1;
#pragma unroll 1
    for (; kinds; kinds &= kinds - 1) {
        const Kind kind = Kind(__ffs(kinds) - 1);
        const u32 subject = (kind == EARLY_READ ? 0 : u32(pc)) + index * 0x9e3779b1u;
        report(launch, kind, mode, subject, address, u64(size) << SIZE_SHIFT | pc);
    }
}

// Saving registers is most of what a patch costs, so the usual access makes no call and uses few.
__device__ __forceinline__ void observe(Launch& launch, u64 pc, u64 address, u32 size, u32 mode, bool clips = false) {
    const u64 key = page_key(launch, mode, address);
    const u32 slot = probe(key, 0) & launch.page_mask;
    const ulonglong2 page = __ldca(reinterpret_cast<const ulonglong2*>(launch.pages + slot));
    if (page.x != key || !is_inside(page.y, address, size)) return examine(launch, pc, address, size, mode, clips);
    u32 bits = bits_of(address, size);
    // Neighbouring threads mostly share a word of the bitmap, and then one marks it for all.
    if (const u32 word = slot * PAGE_WORDS + u32(address) % PAGE_BYTES / 32; __activemask() == ~0u) {
        for (u32 distance = 1; distance < 8; distance *= 2) {
            const u32 other_bits = __shfl_xor_sync(~0u, bits, distance);
            if (__shfl_xor_sync(~0u, word, distance) == word) bits = lane() & distance ? 0 : bits | other_bits;
        }
    }
    if (bits) mark(launch, slot, address, bits);
}

__device__ __forceinline__ void observe_bulk(void* data, u64 pc, u64 address, u32 units, u32 mode) {
#pragma unroll 1
    for (u32 unit = 0; data && unit < units; unit++) observe(launch_of(data), pc, address + 16 * unit, 16, mode);
}

}  // namespace

#define PATCH extern "C" __device__ __noinline__ __attribute__((used)) int

PATCH gpuinspect_access(void* data, u64 pc, u64 address, u32 size, u32 flags, const u32* used_bytes) {
    if (!data || flags & PREFETCHES) return 0;
    Launch& launch = launch_of(data);
    const u32 mode = mode_of(flags);
    if (address & (size - 1)) {
        report(launch, MISALIGNED, mode, u32(pc), address, u64(size) << SIZE_SHIFT | pc);
        return 0;
    }
    // The compiler may widen a load over bytes that the program never asked for. The last run of the others counts.
    if (const u32 used = mode == READ && used_bytes ? *used_bytes & ~0u >> (32 - size) : 0) {
        const u32 unused_above = __clz(used);
        size = __clz(~(used << unused_above));
        address += 32 - unused_above - size;
    }
    observe(launch, pc, address, size, mode);
    return 0;
}

PATCH gpuinspect_async_copy(void* data, u64 pc, u64 address, u32 target, u32 size) {
    check_shared(data, pc, target, size, WRITTEN);
    // At the end of an array it may read less and fill in zeros, which does not show here.
    if (data && address) observe(launch_of(data), pc, address, size, READ, true);
    return 0;
}

PATCH gpuinspect_bulk_read(void* data, u64 pc, u64 address, u32 target, u32, u32 units_and_mask, u32) {
    if (units_and_mask & 0xffff) check_shared(data, pc, target, 16 * (units_and_mask & 0xffff), WRITTEN);
    observe_bulk(data, pc, address, units_and_mask & 0xffff, READ);
    return 0;
}

PATCH gpuinspect_bulk_write(void* data, u64 pc, u64 address, u32 source, u32 units) {
    if (units) check_shared(data, pc, source, 16 * units, READ);
    observe_bulk(data, pc, address, units, WRITTEN);
    return 0;
}

PATCH gpuinspect_bulk_reduction(void* data, u64 pc, u64 address, u32 source, u32 units) {
    if (units) check_shared(data, pc, source, 16 * units, READ);
    observe_bulk(data, pc, address, units, ATOMIC);
    return 0;
}

PATCH gpuinspect_shared_access(void* data, u64 pc, u64 address, u32 size, u32 flags, const u32*) {
    // The compiler widens loads up to an aligned 16 bytes, so one that starts inside may end outside.
    const bool may_be_widened = !(flags & WRITES) && size > 4;
    check_shared(data, pc, address, may_be_widened ? 4 : size, mode_of(flags));
    return 0;
}

PATCH gpuinspect_matrix_access(void* data, u64 pc, u32 address, u32 size, u32 flags, u32 matrices, const void*) {
    // Eight lanes give the rows of each matrix, and the addresses of the others mean nothing.
    if (lane() < 8 * matrices) check_shared(data, pc, address, size, mode_of(flags));
    return 0;
}

PATCH gpuinspect_async_store(void* data, u64 pc, u32 address, u32, const void*, u32 size) {
    check_shared(data, pc, address, size, WRITTEN);
    return 0;
}

PATCH gpuinspect_local_access(void* data, u64 pc, u64 address, u32 size, u32 flags, const u32*) {
    if (data) check_local(data, pc, address, size, mode_of(flags));
    return 0;
}
