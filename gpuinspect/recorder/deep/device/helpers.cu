// Queued on the program's own stream, before and after each launch. They add no order between streams, and the host
// never waits for them.
#include "pages.h"
#include "queue.h"

using namespace gpuinspect::deep;

namespace {

constexpr u32 THREAD_WORDS = PAGE_WORDS / HELPER_THREADS;
// Enough for a page full of a pool's smallest blocks. A launch that has listed very many gets only a sample.
constexpr u32 MOST_RUNS = 128, SAMPLED_RUNS = 2, MOST_LISTED = 16384;

__device__ u32 sum_of_earlier_threads(u32 value, u32& total) {
    __shared__ u32 sums[HELPER_THREADS / 32];
    u32 sum = value;
    for (u32 distance = 1; distance < 32; distance *= 2)
        if (const u32 other = __shfl_up_sync(~0u, sum, distance); threadIdx.x % 32 >= distance) sum += other;
    if (threadIdx.x % 32 == 31) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    total = 0;
    for (u32 warp = 0; warp < HELPER_THREADS / 32; warp++) {
        sum += warp < threadIdx.x / 32 ? sums[warp] : 0;
        total += sums[warp];
    }
    return sum - value;
}

// Lists the offsets at which a bitmap changes, and clears it. Returns how many there are, listed or not.
__device__ u32 take_edges(u32* bitmap, u32* edges, u32& last_edge) {
    u32* own = bitmap + threadIdx.x * THREAD_WORDS;
    u32 changes[THREAD_WORDS], count = 0, total, carry = threadIdx.x ? __ldcg(own - 1) >> 31 : 0;
    const uint4 low = __ldcg(reinterpret_cast<uint4*>(own)), high = __ldcg(reinterpret_cast<uint4*>(own) + 1);
    const u32 words[THREAD_WORDS] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    for (u32 i = 0; i < THREAD_WORDS; i++) {
        count += __popc(changes[i] = words[i] ^ (words[i] << 1 | carry));
        carry = words[i] >> 31;
    }
    const bool ends_set = threadIdx.x == HELPER_THREADS - 1 && carry;
    u32 place = sum_of_earlier_threads(count + ends_set, total), last = 0;
    const bool holds_last = count + ends_set && place + count + ends_set == total;
    for (u32 i = 0; i < THREAD_WORDS; i++) {
        const u32 offset = (threadIdx.x * THREAD_WORDS + i) * 32;
        if (changes[i]) last = offset + 31 - __clz(changes[i]);
        for (u32 bits = changes[i]; bits && place < 2 * MOST_RUNS; bits &= bits - 1)
            edges[place++] = offset + __ffs(bits) - 1;
    }
    if (total) reinterpret_cast<uint4*>(own)[0] = reinterpret_cast<uint4*>(own)[1] = {};
    if (ends_set && place < 2 * MOST_RUNS) edges[place] = PAGE_BYTES;
    if (holds_last) last_edge = ends_set ? PAGE_BYTES : last;
    __syncthreads();
    return total;
}

__device__ void harvest_page(Launch& launch, u32 slot, u64 key, bool room) {
    __shared__ u32 edges[2 * MOST_RUNS], last_edge, listed;
    __shared__ u64 first_place;
    const u32 runs = take_edges(launch.bitmaps + slot * PAGE_WORDS, edges, last_edge) / 2;
    if (!threadIdx.x) {
        listed = min(runs, MOST_RUNS);
        if (runs > SAMPLED_RUNS && atomicAdd(&launch.listed_runs, listed) > MOST_LISTED) listed = SAMPLED_RUNS;
        if (room && runs) first_place = reserve(launch, listed + (runs > listed));
        if (!room) launch.incomplete = 1;
    }
    __syncthreads();
    const u64 page = u64(u32(key)) << PAGE_SHIFT;
    const u32 run = threadIdx.x, mode = key >> MODE_SHIFT & 3;
    if (room && run < listed)
        send(launch, first_place + run, RUN, mode, page + edges[2 * run], edges[2 * run + 1] - edges[2 * run]);
    if (room && run == listed && runs > listed)
        send(launch, first_place + run, SCATTERED, mode, page + edges[2 * run - 1], last_edge - edges[2 * run - 1]);
    __syncthreads();
}

}  // namespace

// A kernel rather than a copy, which could queue up behind another stream's in the copy engine.
extern "C" __global__ void gpuinspect_prepare(uint4* target, const uint4* source, u32 count, Launch launch,
                                              Expected expected, u32 own_frame_bytes) {
    u32 index = blockIdx.x * blockDim.x + threadIdx.x;
    u32 stack_pointer;
    asm volatile("stacksave.u32 %0;" : "=r"(stack_pointer));
    if (!index) launch.shared->stack_top = stack_pointer + own_frame_bytes;
    if (index < count) target[index] = source[index];
    for (u32 i = 0; i < Expected::MOST; index -= expected.pages[i++]) {
        if (index >= expected.pages[i]) continue;
        const u64 address = expected.ranges[i].begin + u64(index) * PAGE_BYTES;
        const u64 key = page_key(launch, expected.modes[i], address);
        Page& page = launch.pages[probe(key, 0) & launch.page_mask];
        if (!atomicCAS(&page.key, 0, key)) page.window = window_in(expected.ranges[i], address);
        return;
    }
}

// Reports and frees all that belongs to these launches, whose ids are consecutive.
extern "C" __global__ void gpuinspect_harvest(Launch* launches, u32 count) {
    __shared__ u32 slots[HELPER_THREADS], slot_count;
    __shared__ bool room, is_last;
    Launch& first = launches[0];
    auto index_of = [first_id = first.id](u64 key) { return u32(key >> ID_SHIFT) - first_id; };
    if (!threadIdx.x) slot_count = 0;
    __syncthreads();
    const u32 own = threadIdx.x * HARVEST_BLOCKS + blockIdx.x;
    if (own < SEEN_SLOTS && index_of(latest(first.shared->seen[own])) < count) first.shared->seen[own] = 0;
    if (own <= first.page_mask && index_of(latest(first.pages[own].key)) < count)
        slots[atomicAdd(&slot_count, 1)] = own;
    __syncthreads();

    for (u32 i = 0; i < slot_count; i++) {
        const u64 key = latest(first.pages[slots[i]].key);
        if (!threadIdx.x && i % 8 == 0) room = has_room(launches[index_of(key)]);
        __syncthreads();
        harvest_page(launches[index_of(key)], slots[i], key, room);
    }
    if (threadIdx.x < slot_count) first.pages[slots[threadIdx.x]].window = 0;
    __threadfence();
    __syncthreads();
    if (threadIdx.x < slot_count) first.pages[slots[threadIdx.x]].key = 0;

    if (!threadIdx.x) is_last = atomicAdd(&first.finished_blocks, 1) == HARVEST_BLOCKS - 1;
    __syncthreads();
    for (u32 i = threadIdx.x; is_last && i < count; i += HELPER_THREADS)
        send(launches[i], reserve(launches[i], 1), DONE, 0, latest(launches[i].shared_reach),
             latest(launches[i].incomplete) ? INCOMPLETE : 1);
}
