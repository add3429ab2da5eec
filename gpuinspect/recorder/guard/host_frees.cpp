#include "host_frees.h"

#include <dlfcn.h>

#include <atomic>
#include <cerrno>
#include <map>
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
    uint64_t end;
    bool is_registered;
};

struct State {
    std::mutex mutex;
    std::map<uint64_t, Range> ranges;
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
    if (state.ranges.empty()) state.smallest = UINT64_MAX, state.highest = 0;
    state.lowest = state.ranges.empty() ? UINT64_MAX : state.ranges.begin()->first;
    set_watcher(state.ranges.empty() ? nullptr : on_free);
}

void watch(uint64_t begin, uint64_t size, bool is_registered) {
    if (!set_watcher || !size) return;
    const std::lock_guard held(state.mutex);
    state.ranges[begin] = {begin + size, is_registered};
    state.highest = std::max(state.highest.load(), begin + size);
    state.smallest = std::min(state.smallest.load(), size);
    changed_locked();
}

// True if anything in there was watched.
bool take_ranges(uint64_t begin, uint64_t end, bool is_freed) {
    std::unique_lock held(state.mutex);
    auto first = state.ranges.lower_bound(begin);
    if (first != state.ranges.begin() && std::prev(first)->second.end > begin) --first;
    const std::map<uint64_t, Range> found(first, state.ranges.lower_bound(end));
    if (found.empty() || !is_freed) return !found.empty();
    state.ranges.erase(first, state.ranges.lower_bound(end));
    changed_locked();
    held.unlock();
    for (const auto& [base, range] : found)
        if (range.is_registered) guard::remove_allocation(base);  // the allocator is about to write there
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

void watch_registered(uint64_t begin, uint64_t size) { watch(begin, size, true); }

void forget_registered(uint64_t begin) {
    const std::lock_guard held(state.mutex);
    if (state.ranges.erase(begin)) changed_locked();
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
        watch(address, copy.size, false);
    }
}

}  // namespace gpuinspect::host_frees
