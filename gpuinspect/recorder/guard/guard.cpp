#include "guard.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>
#include <set>

#include "core/spool.h"
#include "libc.h"

namespace gpuinspect::guard {
namespace {

// Each claim can split a mapping, and a process has only about 65,000 of those.
constexpr size_t MOST_CLAIMS = 4096, MOST_REACHABLE = 64;
constexpr int EVIDENCE_WAIT_MS = 250;

struct State {
    std::map<uint64_t, Region> regions;    // by base
    std::map<uint64_t, uint64_t> aliases;  // device address to base, where they differ
    std::set<Region*> claimed;
    uint64_t last_id = 0;
};
State& state = *new State;  // never destroyed: other threads outlive static destructors

std::atomic<const Thread*> lock_owner;  // one word, so that a signal handler always knows whether it is its own thread
std::atomic<uint64_t> lowest{UINT64_MAX}, highest{0}, claim_count{0}, version{0};
bool active, under_mpi;

// A bit for each 2 MiB of addresses that ever held a region, folded. Device memory and stacks lie between the
// regions, and this rules out nearly all arguments of kernels and system calls without the lock.
constexpr int STRETCH_BITS = 21;
constexpr uint64_t STRETCHES = 1 << 18;
std::atomic<uint64_t> used_stretches[STRETCHES / 64];

void note_addresses(uint64_t begin, uint64_t size) {
    lowest = std::min(lowest.load(), begin);
    highest = std::max(highest.load(), begin + size);
    const uint64_t first = begin >> STRETCH_BITS, last = std::min((begin + size) >> STRETCH_BITS, first + STRETCHES);
    for (uint64_t stretch = first; stretch <= last; stretch++)
        used_stretches[stretch % STRETCHES / 64] |= 1ull << stretch % 64;
    version++;
}

void lock() {
    for (const Thread* nobody = nullptr; !lock_owner.compare_exchange_strong(nobody, &threads::current());
         nobody = nullptr)
        sched_yield();
}

void unlock() { lock_owner.store(nullptr, std::memory_order_release); }

void write_gap_once(std::atomic_flag& written, const char* text) {
    if (!written.test_and_set()) spool::write_gap(text);
}

Region* find_by_either_address(uint64_t& address) {
    if (Region* region = find_region(address, address + 1)) return region;
    auto alias = state.aliases.upper_bound(address);
    if (alias == state.aliases.begin()) return nullptr;
    Region& region = state.regions.at((--alias)->second);
    if (address - alias->first >= region.size) return nullptr;
    address += region.base - alias->first;
    return &region;
}

bool on_this_stack(uint64_t address) {
    pthread_attr_t attributes;
    void* begin = nullptr;
    size_t size = 0;
    if (pthread_getattr_np(pthread_self(), &attributes)) return true;
    pthread_attr_getstack(&attributes, &begin, &size);
    pthread_attr_destroy(&attributes);
    return address - reinterpret_cast<uint64_t>(begin) < size;
}

Pages guardable_pages(uint64_t base, uint64_t padded_size, Memory memory) {
    // Only pages that belong to this allocation alone: a neighbour may be the heap's own bookkeeping.
    const uint64_t begin = page_ceiling(base), end = page_floor(base + padded_size);
    if (!active || memory == Memory::UNGUARDED || (memory == Memory::REGISTERED && on_this_stack(base)))
        return {begin, begin, Mechanism::PERMISSIONS};
    if (memory != Memory::MANAGED) return {begin, end, Mechanism::PERMISSIONS};
    if (keys_available()) return {begin, end, Mechanism::KEYS};
    // A driver that runs outside this kernel, as under gVisor, cannot see our permissions.
    if (access("/sys/kernel", F_OK) == 0 && access("/sys/module/nvidia_uvm", F_OK) != 0)
        return {begin, end, Mechanism::PERMISSIONS};
    static std::atomic_flag written = ATOMIC_FLAG_INIT;
    write_gap_once(written, "host accesses to managed memory were not watched: that needs a CPU with protection keys");
    return {begin, begin, Mechanism::PERMISSIONS};
}

// The program is leaving memory that a kernel may not have reached yet. Give the kernel a moment to show its hand.
template <typename Selected>
void wait_for_evidence(Selected selected) {
    for (int waited = 0; waited < EVIDENCE_WAIT_MS; waited++, usleep(1000)) {
        const Lock held;
        bool waiting = false;
        for (Region* region : state.claimed) waiting |= selected(*region) && region->awaits_evidence();
        if (!waiting) return;
    }
}

void erase(Region& region) {
    region.give_up();
    claim_count -= region.claims().size();
    state.claimed.erase(&region);
    state.aliases.erase(region.device_address);
    state.regions.erase(uint64_t(region.base));
}

void after_fork_in_child() {
    // The driver's own mappings are not inherited, but registered memory is, with its protection.
    for (auto& [base, region] : state.regions) region.pages.open_for_good();
    active = false;
    unlock();
}

}  // namespace

Lock::Lock() { lock(); }
Lock::~Lock() { unlock(); }
bool holds_lock() { return lock_owner.load(std::memory_order_relaxed) == &threads::current(); }

void start(const Shim* shim, void (*on_exit)(int status)) {
    active = shim != nullptr;
    for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "MV2_COMM_WORLD_RANK"})
        under_mpi |= getenv(name) != nullptr;
    libc::locate();
    pthread_atfork(lock, unlock, after_fork_in_child);
    if (shim) shim->attach(trap_hooks(on_exit));
}

bool is_active() { return active; }
bool has_claims() { return claim_count > 0; }

bool may_be_guarded(uint64_t from, uint64_t to) {
    if (from >= highest.load(std::memory_order_relaxed) || to <= lowest.load(std::memory_order_relaxed)) return false;
    auto is_used = [](uint64_t address) {
        const uint64_t stretch = (address >> STRETCH_BITS) % STRETCHES;
        return used_stretches[stretch / 64].load(std::memory_order_relaxed) >> stretch % 64 & 1;
    };
    return to - from > 1 << STRETCH_BITS || is_used(from) || is_used(to - 1);
}

Region* find_region(uint64_t from, uint64_t to) {
    auto found = state.regions.upper_bound(from);
    if (found != state.regions.begin()) {
        Region& before = std::prev(found)->second;
        if (from < std::max(before.base + before.size, before.pages.end())) return &before;
    }
    return found != state.regions.end() && found->first < to ? &found->second : nullptr;
}

void add_allocation(uint64_t base, uint64_t size, uint64_t padded_size, Memory memory, uint32_t context) {
    Pages pages = guardable_pages(base, padded_size, memory);
    const Lock held;
    while (Region* stale = find_region(base, base + size)) erase(*stale);
    Region& region =
        state.regions.try_emplace(base, ++state.last_id, base, size, context, std::move(pages)).first->second;
    region.managed = memory == Memory::MANAGED;
    region.registered = memory == Memory::REGISTERED;
    note_addresses(base, padded_size);
}

void add_pool_block(uint64_t base, uint64_t size, Memory memory) {
    uint64_t neighbour = 0, neighbours_size = 0;
    bool has_last_page;
    {
        const Lock held;
        if (const Region* below = find_region(base, base + 1); below && below->base + below->size <= base)
            neighbour = below->base, neighbours_size = below->size;
        const auto above = state.regions.lower_bound(base + size);
        has_last_page = above == state.regions.end() || above->first >= page_ceiling(base + size);
    }
    if (neighbour) add_allocation(neighbour, neighbours_size, neighbours_size, memory, 0);
    add_allocation(base, size, has_last_page ? page_ceiling(base + size) - base : size, memory, 0);
}

void add_alias(uint64_t host_address, uint64_t device_address) {
    const Lock held;
    Region* region = find_region(host_address, host_address + 1);
    if (!region || host_address == device_address) return;
    state.aliases.erase(region->device_address);
    region->device_address = device_address - (host_address - region->base);
    state.aliases[region->device_address] = region->base;
    note_addresses(region->device_address, region->size);
}

void remove_allocation(uint64_t base) {
    if (!may_be_guarded(base, base + 1)) return;
    wait_for_evidence([base](const Region& region) { return region.base == base; });
    const Lock held;
    if (auto found = state.regions.find(base); found != state.regions.end()) erase(found->second);
}

void stop_guarding(uint64_t base) {
    if (!may_be_guarded(base, base + 1)) return;
    const Lock held;
    if (auto found = state.regions.find(base); found != state.regions.end()) found->second.give_up();
}

void remove_range(uint64_t begin, uint64_t size) {
    if (!may_be_guarded(begin, begin + size)) return;
    const Lock held;
    while (Region* region = find_region(begin, begin + size)) erase(*region);
}

void remove_context(uint32_t context) {
    wait_for_evidence([context](const Region& region) { return region.context == context; });
    const Lock held;
    for (auto next = state.regions.begin(); next != state.regions.end();)
        if (Region& region = (next++)->second; region.context == context) erase(region);
}

uint64_t allocations_version() { return version; }
bool is_page_locked(uint64_t address) { return requested_size(address) != 0; }

uint64_t requested_size(uint64_t address) {
    if (!may_be_guarded(address, address + 1)) return 0;
    const Lock held;
    const Region* region = find_by_either_address(address);
    return region ? region->size : 0;
}

bool read_pinned(const Extent& rows, char* out) {
    if (!may_be_guarded(rows.begin, rows.begin + 1)) return false;
    const Lock held;
    const Region* region = find_region(rows.begin, rows.begin + 1);
    if (!region || !region->is_readable(rows.begin, rows.end())) return false;
    for (uint64_t row = 0; row < rows.height; row++)
        memcpy(out + row * rows.width, reinterpret_cast<const void*>(rows.begin + row * rows.pitch), rows.width);
    return true;
}

void prepare_claim(Extent extent, bool writes, bool by_kernel, std::vector<Claim>& out) {
    if (!active || !may_be_guarded(extent.begin, extent.begin + 1)) return;
    const Lock held;
    Region* region = find_by_either_address(extent.begin);
    if (!region || region->pages.is_open_for_good() || extent.begin >= region->base + region->size) return;
    region->copied |= !by_kernel;
    if (by_kernel) extent.width = region->base + region->size - extent.begin;
    // An MPI peer reads and writes large messages with system calls of its own, which no wrapper of ours sees.
    // So only bytes that are certainly in flight are guarded there.
    if (under_mpi && region->size > PAGE && (by_kernel || extent.end() - extent.begin != extent.width)) {
        static std::atomic_flag written = ATOMIC_FLAG_INIT;
        return write_gap_once(written,
                              "under MPI, host accesses to large buffers were not checked against kernels "
                              "and strided copies, since protecting them could break a message");
    }
    if (extent.width == 0 || extent.end() > region->base + region->size) return;
    Claim claim{extent, writes, by_kernel, threads::current().id};
    if (writes && by_kernel) claim.baseline = region->take_baseline(extent);
    out.push_back(std::move(claim));
}

void claim_reachable(std::vector<Claim>& out) {
    if (!active) return;
    const Lock held;
    for (auto& [base, region] : state.regions) {
        // Staging buffers are left alone: the host is busy there, and would use up the steps that real races need.
        if ((region.copied && !region.managed) || region.pages.is_open_for_good() || (under_mpi && region.size > PAGE))
            continue;
        auto covers = [&base = base](const Claim& claim) { return claim.extent.begin == base && claim.writes; };
        if (out.size() < MOST_REACHABLE && std::none_of(out.begin(), out.end(), covers))
            out.push_back({{base, region.size}, true, true, threads::current().id});
    }
}

void will_overwrite(const Claim& claim) {
    const Lock held;
    if (Region* region = find_region(claim.extent.begin, claim.extent.begin + 1)) region->lose_sight();
}

void raise(Claim claim) {
    const Lock held;
    Region* region = find_region(claim.extent.begin, claim.extent.begin + 1);
    if (!region) return;
    if (claim_count >= MOST_CLAIMS) {
        static std::atomic_flag written = ATOMIC_FLAG_INIT;
        region->lose_sight();
        return write_gap_once(written, "some host accesses were not watched: over 4,096 ranges were in flight at once");
    }
    const size_t before = region->claims().size();
    region->add(std::move(claim), under_mpi && region->size > PAGE);
    claim_count += region->claims().size() - before;
    if (!region->claims().empty()) state.claimed.insert(region);
}

void retire(const std::function<bool(const Claim&)>& is_done) {
    const Lock held;
    for (auto next = state.claimed.begin(); next != state.claimed.end();) {
        Region& region = **next;
        const size_t before = region.claims().size();
        region.retire(is_done);
        claim_count -= before - region.claims().size();
        next = region.claims().empty() ? state.claimed.erase(next) : std::next(next);
    }
}

void release_holds(Thread& thread) {
    if (!thread.hold_count) return;
    const Lock held;
    while (thread.hold_count) {
        const Hold& hold = thread.holds[--thread.hold_count];
        Region* region = find_region(hold.begin, hold.end);
        if (region && region->id == hold.region) region->release(hold);
    }
}

void finish() {
    if (!active || holds_lock()) return;
    wait_for_evidence([](const Region&) { return true; });
    const Lock held;
    for (auto& [base, region] : state.regions) region.give_up();
}

}  // namespace gpuinspect::guard
