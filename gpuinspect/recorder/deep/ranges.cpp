#include "ranges.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "core/threads.h"
#include "cuda/contexts.h"
#include "cuda/driver.h"

namespace gpuinspect::deep::ranges {
namespace {

constexpr uint64_t TOP = (1ull << 63) - 1;

struct Allocation {
    uint64_t end;
    uint32_t context;  // 0 if it outlives its context
    bool drivers;
};

struct State {
    std::mutex mutex;
    std::vector<Range> table{{0, 0, 0}, {TOP, TOP, 0}};
    std::map<uint64_t, Allocation> allocations;
};
State& state = *new State;

std::vector<Range>::iterator at_or_below(uint64_t address) {
    return state.table.begin() + (below(state.table.data(), state.table.size(), address) - state.table.data());
}

// Returns where they were.
std::vector<Range>::iterator erase_overlapping(uint64_t begin, uint64_t end) {
    const auto first = at_or_below(begin);
    return state.table.erase(first + (first->end <= begin), at_or_below(end - 1) + 1);
}

// A pool's first block takes the place of its whole segment.
bool insert(uint64_t begin, uint64_t size, bool fresh) {
    if (!begin || !size || begin >= TOP || size >= TOP - begin) return false;
    state.table.insert(erase_overlapping(begin, begin + size), {begin, begin + size, fresh});
    return true;
}

void release(uint64_t begin, uint64_t end) {
    for (auto next = state.allocations.lower_bound(begin); next != state.allocations.end() && next->first < end;) {
        erase_overlapping(next->first, next->second.end);
        next = state.allocations.erase(next);
    }
}

void allocate(const Record& record) {
    const Origin origin = Origin(record.value);
    if (origin == Origin::ARRAY || (origin == Origin::SYMBOL && at_or_below(record.address)->end > record.address))
        return;
    const bool outlives = origin == Origin::STREAM_ORDERED || origin == Origin::VIRTUAL;
    const bool fresh = origin == Origin::DEVICE || origin == Origin::PITCHED || origin == Origin::STREAM_ORDERED;
    if (insert(record.address, record.size, fresh))
        state.allocations[record.address] = {record.address + record.size, outlives ? 0 : threads::current().context,
                                             origin == Origin::SYMBOL};
}

// Some host memory has a second address, for the GPU.
void add_alias(const Record& record) {
    const Range host = *at_or_below(record.address);
    if (record.handle != record.address && record.address < host.end)
        insert(record.handle - (record.address - host.begin), host.end - host.begin, false);
}

}  // namespace

const Range* below(const Range* table, size_t count, uint64_t address) {
    return std::partition_point(table, table + count - 1, [=](const Range& range) { return range.begin <= address; }) -
           1;
}

void apply(const Record& record) {
    const std::lock_guard held(state.mutex);
    if (record.op == Op::ALLOCATE) allocate(record);
    if (record.op == Op::ALIAS) add_alias(record);
    if (record.op == Op::FREE) release(record.address, record.address + std::max<uint64_t>(record.size, 1));
    if (record.op == Op::BLOCK_ALLOCATE) insert(record.address, record.size, true);
    if (record.op == Op::BLOCK_FREE && record.address && record.address < TOP)
        erase_overlapping(record.address, record.address + 1);
}

void add_drivers(uint64_t address, uint64_t size) {
    const std::lock_guard held(state.mutex);
    if (insert(address, size, false)) state.allocations[address] = {address + size, 0, true};
}

bool discover(uint64_t address) {
    CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                    CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, CU_POINTER_ATTRIBUTE_MAPPED};
    uint64_t begin = 0, size = 0, pool = 0, mapped = 0;
    void* answers[] = {&begin, &size, &pool, &mapped};
    if (!QUERY(cuPointerGetAttributes, 4, wanted, answers, address) || !mapped || pool || address - begin >= size)
        return false;
    const std::lock_guard held(state.mutex);
    auto next = state.allocations.lower_bound(begin + size);
    while (next != state.allocations.begin() && (--next)->second.end > begin)
        if (!next->second.drivers) return false;
    if (insert(begin, size, false)) state.allocations[begin] = {begin + size, 0, true};
    return true;
}

void remove_drivers(uint64_t address) {
    const std::lock_guard held(state.mutex);
    if (auto found = state.allocations.find(address); found != state.allocations.end() && found->second.drivers)
        release(address, address + 1);
}

void forget_context(CUcontext context) {
    const uint32_t id = contexts::id_of(context);
    const std::lock_guard held(state.mutex);
    for (auto next = state.allocations.begin(); next != state.allocations.end();)
        if (const auto [address, allocation] = *next++; allocation.context == id) release(address, address + 1);
}

void mark_used(uint64_t address) {
    const std::lock_guard held(state.mutex);
    if (auto range = at_or_below(address); address < range->end) range->fresh = false;
}

void with_table(const std::function<void(const std::vector<Range>&)>& use) {
    const std::lock_guard held(state.mutex);
    use(state.table);
}

}  // namespace gpuinspect::deep::ranges
