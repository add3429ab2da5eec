#include "host_frees.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>

#include "core/intern.h"
#include "core/process.h"
#include "core/spool.h"
#include "cuda/calls.h"
#include "guard.h"
#include "stacks/stacks.h"

namespace gpuinspect::host_frees {
namespace {

struct Range {
    uint64_t begin, end;
    uint32_t context;  // that registered it, or 0 for a graph's
};

// Nothing here allocates or frees: an allocator may call munmap with its own lock held.
struct State {
    std::mutex mutex;
    Range ranges[8192];  // by their beginnings
    Range* end = ranges;
    // These rule out nearly every free without the lock.
    std::atomic<uint64_t> lowest{UINT64_MAX}, highest{0}, smallest{UINT64_MAX};
};
State& state = *new State;

// Null unless it belongs to the allocator whose `free` the program calls.
size_t (*find_usable_size())(void*) {
    void *const size = dlsym(RTLD_DEFAULT, "malloc_usable_size"), *const allocate = dlsym(RTLD_DEFAULT, "malloc");
    Dl_info first, second;
    const bool is_one =
        size && dladdr(size, &first) && dladdr(allocate, &second) && first.dli_fbase == second.dli_fbase;
    return is_one ? reinterpret_cast<size_t (*)(void*)>(size) : nullptr;
}
size_t (*const usable_size)(void*) = find_usable_size();
const auto set_watcher = reinterpret_cast<void (*)(FreeWatcher*)>(dlsym(RTLD_DEFAULT, "gpuinspect_shim_watch_frees"));
__attribute__((unused)) const char* const cleared_error = dlerror();

FreeWatcher on_free;

void changed_locked() {
    const bool is_empty = state.end == state.ranges;
    if (is_empty) state.smallest = UINT64_MAX, state.highest = 0;
    state.lowest = is_empty ? UINT64_MAX : state.ranges->begin;
    set_watcher(is_empty ? nullptr : on_free);
}

Range* first_from(uint64_t address) {
    return std::partition_point(state.ranges, state.end, [&](const Range& range) { return range.begin < address; });
}

void watch(uint64_t begin, uint64_t size, uint32_t context) {
    if (!set_watcher || !size) return;
    const std::lock_guard held(state.mutex);
    Range* const place = first_from(begin);
    if (place == state.end || place->begin != begin) {
        if (state.end == std::end(state.ranges)) return;
        std::copy_backward(place, state.end, state.end + 1);
        state.end++;
    }
    *place = {begin, begin + size, context};
    state.highest = std::max(state.highest.load(), begin + size);
    state.smallest = std::min(state.smallest.load(), size);
    changed_locked();
}

template <typename Selected>
void forget(Selected selected) {
    if (!set_watcher) return;
    const std::lock_guard held(state.mutex);
    state.end = std::remove_if(state.ranges, state.end, selected);
    changed_locked();
}

// True if anything in there was watched.
bool take_ranges(uint64_t begin, uint64_t end, bool is_freed) {
    const std::lock_guard held(state.mutex);
    Range *first = first_from(begin), *const last = first_from(end);
    if (first != state.ranges && first[-1].end > begin) --first;
    if (first == last || !is_freed) return first != last;
    for (const Range* range = first; range < last; range++)
        if (range->context) guard::stop_guarding(range->begin);  // the allocator is about to write there
    state.end = std::copy(last, state.end, first);
    changed_locked();
    return true;
}

size_t on_free(void* memory, size_t size, const char* call, bool is_freed) {
    const auto begin = reinterpret_cast<uint64_t>(memory);
    if (!begin || begin >= state.highest || calls::OwnCalls::active() || process::is_forked_child()) return 0;
    if (!size && usable_size && (size = usable_size(memory)) < state.smallest) return 0;
    if (begin + (size = std::max<size_t>(size, 1)) <= state.lowest || guard::holds_lock()) return 0;
    const int saved_errno = errno;
    const calls::OwnCalls own;  // which also keeps the recorder's own frees out
    const bool was_watched = take_ranges(begin, begin + size, is_freed);
    if (was_watched && is_freed) {
        Record record = threads::record(Op::HOST_FREE);
        record.api = intern::constant_name(call);
        record.address = begin;
        record.size = size;
        record.stack = stacks::capture_uncached(nullptr);
        spool::write(record);
    }
    errno = saved_errno;
    return was_watched ? size : 0;
}

}  // namespace

void watch_registered(uint64_t begin, uint64_t size) { watch(begin, size, std::max(threads::current().context, 1u)); }

void forget_registered(uint64_t begin) {
    forget([&](const Range& range) { return range.begin == begin; });
}

void forget_context(uint32_t context) {
    forget([&](const Range& range) { return range.context == context; });
}

void watch_captured(const Record& copy) {
    const Sides sides = Sides::unpack(copy.value);
    for (const auto& [side, address] :
         {std::pair(sides.actual_destination, copy.address), std::pair(sides.actual_source, copy.source)}) {
        if (copy.op != Op::COPY || side != Side::HOST) continue;
        Record record = threads::record(Op::HOST_CAPTURE);
        record.address = address;
        record.size = copy.size;
        spool::write(record);
        watch(address, copy.size, 0);
    }
}

}  // namespace gpuinspect::host_frees
