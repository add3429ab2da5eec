// The page guard: protects host memory that queued GPU work still uses, so that a host access to it traps.
#pragma once

#include <functional>
#include <vector>

#include "core/threads.h"
#include "region.h"

namespace gpuinspect::guard {

// Without the shim nothing is protected, but allocations are still tracked.
void start(const Shim* shim, void (*on_exit)(int status));
bool is_active();

enum class Memory { PINNED, REGISTERED, MANAGED, UNGUARDED };
// `padded_size` is what the driver was asked for.
void add_allocation(uint64_t base, uint64_t size, uint64_t padded_size, Memory memory, uint32_t context);
// Its last page is guarded for as long as no other block is on it.
void add_pool_block(uint64_t base, uint64_t size, Memory memory);
void add_alias(uint64_t host_address, uint64_t device_address);
void remove_allocation(uint64_t base);
void stop_guarding(uint64_t base);  // frees nothing, so an allocator may be the caller
void remove_range(uint64_t begin, uint64_t size);
void remove_context(uint32_t context);
uint64_t allocations_version();  // rises when an address may have become page-locked
bool is_page_locked(uint64_t address);
uint64_t requested_size(uint64_t address);  // 0 if the address is in no known allocation
// Gathers the rows into `out`. False unless they are pinned memory that is certainly readable just now.
bool read_pinned(const Extent& rows, char* out);

// Appends a claim if the bytes are guardable. A kernel's claim runs from its pointer to the allocation's end.
void prepare_claim(Extent extent, bool writes, bool by_kernel, std::vector<Claim>& out);
// For a deep run, which learns afterwards what a kernel reached through other memory: claims all that it may have.
void claim_reachable(std::vector<Claim>& out);
void will_overwrite(const Claim& claim);  // for a blocking call, whose claim is never raised
void raise(Claim claim);
void retire(const std::function<bool(const Claim&)>& is_done);
bool has_claims();

void release_holds(Thread& thread);
void finish();  // at exit

// For the trap handlers.
class Lock {
  public:
    Lock();
    ~Lock();
    Lock(const Lock&) = delete;
};
bool holds_lock();                                // true in a signal handler that interrupted the guard itself
bool may_be_guarded(uint64_t from, uint64_t to);  // needs no lock
Region* find_region(uint64_t from, uint64_t to);  // the first that overlaps
const ShimHooks* trap_hooks(void (*on_exit)(int status));

}  // namespace gpuinspect::guard
