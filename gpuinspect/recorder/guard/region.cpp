#include "region.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/spool.h"
#include "core/threads.h"

namespace gpuinspect::guard {
namespace {

constexpr uint64_t BASELINE_BYTES = 64 * 1024;

// A step costs about as much as a launch. Where budgets keep running out, the program is sharing pages on purpose.
struct Budget {
    unsigned page, claim;
};
constexpr Budget GENEROUS{32, 96}, FRUGAL{3, 10};
constexpr unsigned GENEROUS_LIFTS = 16;

std::atomic<uint64_t> last_access_id;

}  // namespace

bool Extent::contains(uint64_t address) const {
    if (address < begin || address >= end()) return false;
    uint64_t offset = address - begin;
    if (depth > 1 && slice) offset %= slice;
    if (height == 1 || !pitch) return offset < width;
    return offset / pitch < height && offset % pitch < width;
}

bool Extent::operator==(const Extent& other) const { return memcmp(this, &other, sizeof other) == 0; }

Region::Region(uint64_t id, uint64_t base, uint64_t size, uint32_t context, Pages pages)
    : id(id), base(base), size(size), context(context), device_address(base), pages(std::move(pages)) {}

template <typename Change>
void Region::update(uint64_t from, uint64_t to, Change change) {
    if (from < to && !pages.update(from, to, change))
        spool::write_gap("host accesses to one buffer were not watched: the system refused to protect its pages");
}

uint16_t& Region::hold_count(Page& page, bool written) const {
    return written || !pages.can_hold_for_reading() ? page.holds : page.read_holds;
}

Hold Region::hold(uint64_t from, uint64_t to, bool written) {
    update(from, to, [&](Page& page) { hold_count(page, written)++; });
    return {id, from, to, written};
}

void Region::release(const Hold& hold) {
    update(hold.begin, hold.end, [&](Page& page) { hold_count(page, hold.written)--; });
}

void Region::read(uint64_t address, uint8_t* out, uint64_t count) {
    const uint64_t end = std::clamp(base + size, address, address + count);
    const Hold held = hold(address, end, false);
    // Memory that was given up may have been unmapped.
    const uint64_t readable = pages.is_open_for_good() ? 0 : end - address;
    memcpy(out, reinterpret_cast<const void*>(address), readable);
    memset(out + readable, 0, count - readable);
    release(held);
}

std::vector<uint8_t> Region::take_baseline(const Extent& extent) {
    // An earlier launch's baseline also covers this one.
    for (const Claim& claim : claims_)
        if (claim.by_kernel && claim.writes && claim.extent == extent) return claim.baseline;
    if (pages.is_open_for_good()) return {};
    std::vector<uint8_t> bytes(std::min(extent.width, BASELINE_BYTES));
    read(extent.begin, bytes.data(), bytes.size());
    return bytes;
}

void Region::add(Claim claim, bool whole_pages_only) {
    if (pages.is_open_for_good()) return;
    accesses_.reserve(MOST_ACCESSES);
    for (HostAccess& access : accesses_) {
        if (access.tainted || !claim.writes || !claim.extent.contains(access.address)) continue;
        // From here on a change could be this work's doing, which the access did not race with.
        access.tainted = true;
    }
    const uint64_t begin = claim.extent.begin, end = claim.extent.end();
    if (has_spent_steps_) update(begin, end, [](Page& page) { page.steps = page.lifted = 0; });

    for (Claim& known : claims_) {
        if (known.stream != claim.stream || known.writes != claim.writes || known.by_kernel != claim.by_kernel ||
            !(known.extent == claim.extent))
            continue;
        known.tick = claim.tick;
        known.steps = 0;
        if (known.thread != claim.thread) known.thread = 0;
        return;
    }
    // The rest of an allocation's last page is padding, so reaching its end counts as covering that page.
    claim.guarded_begin = whole_pages_only ? page_ceiling(begin) : begin;
    claim.guarded_end = whole_pages_only && end < base + size ? page_floor(end) : end;
    update(claim.guarded_begin, claim.guarded_end,
           [&](Page& page) { claim.writes ? page.gpu_writers++ : page.gpu_readers++; });
    claims_.push_back(std::move(claim));
}

void Region::remove_from(std::vector<Claim>::iterator first_done) {
    const std::vector<Claim> done(std::make_move_iterator(first_done), std::make_move_iterator(claims_.end()));
    claims_.erase(first_done, claims_.end());
    // Evidence comes before the pages open, after which another thread's store would pass for the GPU's.
    auto settled = [this](const HostAccess& access) {
        if (gpu_may_write(access.address)) return false;
        write_evidence(access, true);
        return true;
    };
    accesses_.erase(std::remove_if(accesses_.begin(), accesses_.end(), settled), accesses_.end());
    // Finished work wrote its bytes legitimately: they say nothing about the kernels that are left.
    if (std::any_of(done.begin(), done.end(), [](const Claim& claim) { return claim.writes; }))
        for (Claim& claim : claims_)
            if (!claim.baseline.empty()) read(claim.extent.begin, claim.baseline.data(), claim.baseline.size());
    for (const Claim& claim : done)
        update(claim.guarded_begin, claim.guarded_end,
               [&](Page& page) { claim.writes ? page.gpu_writers-- : page.gpu_readers--; });
    if (!claims_.empty()) return;
    blind_ = several_threads_ = opened_for_stores_ = false;
    trapping_thread_ = 0;
}

bool Region::gpu_may_write(uint64_t address) const {
    return std::any_of(claims_.begin(), claims_.end(),
                       [address](const Claim& claim) { return claim.writes && claim.extent.contains(address); });
}

bool Region::is_readable(uint64_t from, uint64_t to) const {
    // Registered memory is the program's own mapping, which it may have moved or cut short.
    return !managed && !registered && !pages.is_open_for_good() && pages.contains(from) && pages.contains(to - 1) &&
           std::none_of(claims_.begin(), claims_.end(), [](const Claim& claim) { return claim.writes; });
}

void Region::observe(uint64_t from, uint64_t to, bool writes, uint32_t thread, Observation& out) {
    out = {};
    if (claims_.empty()) return;
    // While a page is open for one thread's store, another thread's passes unseen.
    several_threads_ |= trapping_thread_ && trapping_thread_ != thread;
    opened_for_stores_ |= writes || !pages.can_hold_for_reading();
    trapping_thread_ = thread;
    if (several_threads_ && opened_for_stores_) lose_sight();

    for (const Claim& claim : claims_) {
        const uint64_t at = std::max(from, claim.extent.begin);
        const bool overlaps = to - from == 1 ? claim.extent.contains(from) : at < std::min(to, claim.extent.end());
        if (!overlaps || !(writes || claim.writes)) continue;
        out.conflicts = true;
        if (out.has_baseline || from < claim.extent.begin) continue;
        const uint64_t offset = from - claim.extent.begin,
                       wanted = std::min<uint64_t>(EVIDENCE_BYTES, base + size - from);
        if (offset + wanted > claim.baseline.size()) continue;
        memcpy(out.bytes.baseline, claim.baseline.data() + offset, wanted);
        out.has_baseline = true;
        // Another thread's store, or its finished work, can fall between a baseline and the raising of the guard.
        out.baseline_doubtful = blind_ || claim.thread != thread;
    }
    if (!out.conflicts) return;
    read(from, out.bytes.seen, EVIDENCE_BYTES);
    if (accesses_.size() == accesses_.capacity() || !gpu_may_write(from)) return;
    accesses_.push_back({out.access_id = ++last_access_id, from, thread, blind_, {}});
    memcpy(accesses_.back().expected, out.bytes.seen, EVIDENCE_BYTES);
}

void Region::spend_step(uint64_t address, bool writes) {
    const Budget& budget = times_lifted_ < GENEROUS_LIFTS ? GENEROUS : FRUGAL;
    has_spent_steps_ = true;
    for (Claim& claim : claims_) {
        if (!claim.extent.contains(address) || ++claim.steps < budget.claim) continue;
        claim.steps = 0;
        return lift(claim.extent.begin, claim.extent.end(), writes);
    }
    if (++pages.at(address).steps >= budget.page) lift(address, address + 1, writes);
}

// Reads are let through first: for as long as stores still trap, the evidence stays good.
void Region::lift(uint64_t from, uint64_t to, bool for_writes) {
    times_lifted_++;
    if (for_writes) lose_sight();
    update(from, to, [for_writes](Page& page) {
        page.steps = 0;
        page.lifted = std::max<uint8_t>(page.lifted, for_writes ? 2 : 1);
    });
    Record record = threads::record(Op::GUARD_LIFTED);
    record.address = from;
    record.size = to - from;
    spool::write(record);
}

void Region::note_store(uint64_t address, const uint8_t* bytes_before) {
    uint8_t bytes[EVIDENCE_BYTES];
    read(address, bytes, sizeof bytes);
    for (unsigned i = 0; i < sizeof bytes; i++) {
        if (bytes[i] == bytes_before[i]) continue;
        const uint64_t at = address + i;
        for (HostAccess& access : accesses_)
            if (at - access.address < EVIDENCE_BYTES) access.expected[at - access.address] = bytes[i];
        for (Claim& claim : claims_)
            if (at - claim.extent.begin < claim.baseline.size()) claim.baseline[at - claim.extent.begin] = bytes[i];
    }
}

void Region::lose_sight() {
    if (claims_.empty()) return;
    blind_ = true;
    for (HostAccess& access : accesses_) {
        if (!access.tainted) write_evidence(access, false);
        access.tainted = true;
    }
}

void Region::write_evidence(const HostAccess& access, bool finished) {
    if (pages.is_open_for_good()) return;
    EvidencePayload bytes;
    memcpy(bytes.expected, access.expected, EVIDENCE_BYTES);
    read(access.address, bytes.final, EVIDENCE_BYTES);
    Record record = threads::record(Op::EVIDENCE);
    // Its thread may be in the middle of a store, which is not yet among the expected bytes.
    const bool storing =
        access.thread != record.thread && pages.contains(access.address) && pages.at(access.address).holds;
    record.flags = (finished ? 0 : UNFINISHED) | (access.tainted || storing ? TAINTED : 0);
    record.address = access.address;
    record.handle = access.id;
    spool::write(record, &bytes, sizeof bytes);
}

bool Region::awaits_evidence() {
    return !pages.is_open_for_good() && !accesses_.empty() &&
           std::all_of(accesses_.begin(), accesses_.end(), [this](const HostAccess& access) {
               uint8_t bytes[EVIDENCE_BYTES];
               read(access.address, bytes, sizeof bytes);
               return memcmp(bytes, access.expected, sizeof bytes) == 0;
           });
}

void Region::give_up() {
    for (const HostAccess& access : accesses_) write_evidence(access, false);
    accesses_.clear();
    pages.open_for_good();
}

}  // namespace gpuinspect::guard
