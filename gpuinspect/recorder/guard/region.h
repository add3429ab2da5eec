// One allocation that both the host and the GPU can reach: which of its bytes are in flight, and what the host did
// to them meanwhile. Every method needs the guard's lock.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "core/records.h"
#include "pages.h"
#include "shim/shim.h"

namespace gpuinspect::guard {

// Rows of bytes. A plain range is one row.
struct Extent {
    uint64_t begin, width, height = 1, depth = 1, pitch = 0, slice = 0;

    uint64_t end() const { return begin + (depth - 1) * slice + (height - 1) * pitch + width; }
    bool contains(uint64_t address) const;
    bool operator==(const Extent& other) const;
};

// Queued GPU work's use of some bytes.
struct Claim {
    Extent extent;
    bool writes, by_kernel;
    uint32_t thread = 0, stream = 0;
    uint64_t tick = 0;
    uint64_t guarded_begin = 0, guarded_end = 0;
    unsigned steps = 0;
    std::vector<uint8_t> baseline = {};  // the first bytes as they were before the kernel could run
};

// What a host access found.
struct Observation {
    bool conflicts, has_baseline, baseline_doubtful;
    uint64_t access_id;  // pairs the access with its later evidence; 0 if there will be none
    AccessPayload bytes;
};

class Region {
  public:
    Region(uint64_t id, uint64_t base, uint64_t size, uint32_t context, Pages pages);

    const uint64_t id, base, size;
    const uint32_t context;
    uint64_t device_address;  // differs from base for some registered and write-combined memory
    Pages pages;
    bool managed = false, registered = false, copied = false;

    const std::vector<Claim>& claims() const { return claims_; }
    // Before a kernel is queued: the bytes that it might change.
    std::vector<uint8_t> take_baseline(const Extent& extent);
    void add(Claim claim, bool whole_pages_only);
    template <typename IsDone>
    void retire(IsDone is_done) {
        if (std::none_of(claims_.begin(), claims_.end(), is_done)) return;
        remove_from(std::stable_partition(claims_.begin(), claims_.end(), std::not_fn(is_done)));
    }

    // These are safe in signal handlers.
    Hold hold(uint64_t from, uint64_t to, bool written);
    void release(const Hold& hold);
    // [from, to) must be held.
    void observe(uint64_t from, uint64_t to, bool writes, uint32_t thread, Observation& out);
    void spend_step(uint64_t address, bool writes);
    void note_store(uint64_t address, const uint8_t* bytes_before);
    // Something that the guard does not see may write here, so changed bytes no longer prove anything.
    void lose_sight();
    void read(uint64_t address, uint8_t* out, uint64_t count);

    bool gpu_may_write(uint64_t address) const;
    bool is_readable(uint64_t from, uint64_t to) const;  // with no trap, and without moving a managed page

    bool awaits_evidence();  // a touched byte has not changed yet
    void give_up();          // writes what evidence there is and stops guarding

  private:
    struct HostAccess {
        uint64_t id, address;
        uint32_t thread;
        bool tainted;
        uint8_t expected[EVIDENCE_BYTES];
    };
    static constexpr unsigned MOST_ACCESSES = 96;

    template <typename Change>
    void update(uint64_t from, uint64_t to, Change change);
    void remove_from(std::vector<Claim>::iterator first_done);
    uint16_t& hold_count(Page& page, bool written) const;
    void lift(uint64_t from, uint64_t to, bool for_writes);
    void write_evidence(const HostAccess& access, bool finished);

    std::vector<Claim> claims_;
    std::vector<HostAccess> accesses_;  // reserved ahead, so that a handler never allocates
    uint32_t trapping_thread_ = 0;
    unsigned times_lifted_ = 0;
    bool blind_ = false, has_spent_steps_ = false;
    bool several_threads_ = false, opened_for_stores_ = false;  // since the work in flight was queued
};

}  // namespace gpuinspect::guard
