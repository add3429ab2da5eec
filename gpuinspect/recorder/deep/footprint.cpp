#include "footprint.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "core/spool.h"
#include "ranges.h"

namespace gpuinspect::deep {
namespace {

constexpr size_t MOST_EXTENTS_PER_RANGE = 8, MOST_EXTENTS = 4096, MOST_SPILLS = 8;

u32 mode_of(const Item& item) { return item.tag >> TAG_MODE_SHIFT; }
u64 pc_of(const Item& item) { return item.detail & ((1ull << SIZE_SHIFT) - 1); }

// Adds a row to evenly spaced rows, if it is the next of them.
bool extend(AccessedExtent& rows, const Item& run) {
    const uint64_t pitch = rows.rows == 1 ? run.address - rows.begin : rows.pitch;
    if (run.detail != rows.width || run.address != rows.begin + rows.rows * pitch) return false;
    rows.pitch = pitch;
    rows.rows++;
    return true;
}

// Pages cut runs in two, and a page may have been reported twice.
void join_runs(std::vector<Item>& runs) {
    auto order = [](const Item& run) { return std::tuple(run.tag, run.address); };
    std::sort(runs.begin(), runs.end(), [&](const Item& a, const Item& b) { return order(a) < order(b); });
    size_t count = 0;
    for (const Item& run : runs) {
        Item* last = count ? &runs[count - 1] : nullptr;
        if (last && last->tag == run.tag && run.address <= last->address + last->detail)
            last->detail = std::max(last->detail, run.address + run.detail - last->address);
        else
            runs[count++] = run;
    }
    runs.resize(count);
}

}  // namespace

void Footprint::add(const Item& item, bool doubtful) {
    const Kind kind = kind_of(item);
    if (kind == RUN || kind == SCATTERED) runs.push_back(item);
    if (kind == FIRST_BYTE || kind == LAST_BYTE) edges.push_back(item);
    if (kind == OUTSIDE_SHARED || kind == OUTSIDE_LOCAL) on_chip.push_back(item);
    if (kind == DONE) shared_reach = item.address;
    if (kind == STRAY) write_access(item, ProbeKind::STRAY, doubtful ? DOUBTFUL : 0);
    if (kind == MISALIGNED) write_access(item, ProbeKind::MISALIGNED);
    if (kind == EARLY_READ) write_access(item, ProbeKind::EARLY_READ);
}

void Footprint::write_access(const Item& item, ProbeKind kind, uint16_t flags, const OnChipBounds* bounds) const {
    Record record{};
    record.op = Op::KERNEL_ACCESS;
    record.flags = flags | (mode_of(item) == READ ? 0 : WRITE);
    record.context = context;
    record.start = record.end = spool::now();
    record.handle = number;
    record.value = uint64_t(kind);
    record.address = item.address;
    record.size = item.detail >> SIZE_SHIFT;
    record.node_stack = code ? modules::stack_at(*code, pc_of(item)) : 0;
    const Position position{{item.block_x, item.block_yz & 0xffff, item.block_yz >> 16},
                            {item.thread_xyz & 1023, item.thread_xyz >> 10 & 1023, item.thread_xyz >> 20}};
    const struct {
        Position position;
        OnChipBounds bounds;
    } payload{position, bounds ? *bounds : OnChipBounds{}};
    spool::write(record, &payload, bounds ? sizeof payload : sizeof position);
}

void Footprint::write_on_chip(const Item& reported) const {
    Item item = reported;
    OnChipBounds bounds{0, u32(item.address >> 32), 0};
    item.address = u32(item.address);
    if (kind_of(item) == OUTSIDE_LOCAL) return write_access(item, ProbeKind::OUTSIDE_LOCAL, 0, &bounds);
    if (!code || !code->shared) return;
    bounds = {code->shared_begin, bounds.end, shared_reach};
    // Should the driver give the kernel more than its cubin says, that is no overrun.
    bounds.end += std::max(0, int(bounds.begin) + code->static_shared_bytes - int(code->shared->static_end));
    const bool is_before = item.address < bounds.begin && !code->shared->uses_reserved;
    if (is_before || item.address + (item.detail >> SIZE_SHIFT) > bounds.end)
        write_access(item, ProbeKind::OUTSIDE_SHARED, 0, &bounds);
}

bool Footprint::is_argument(const Range& range) const {
    return std::any_of(arguments.begin(), arguments.end(),
                       [&](uint64_t value) { return range.begin <= value && value < range.end; });
}

// Where a launch touched both sides of the border between two ranges, and its arguments do not account for that.
void Footprint::write_spills() const {
    std::set<std::tuple<const Range*, u32, Kind, u64>> touched;  // a program counter of 0 stands for any
    for (const Item& edge : edges)
        for (const u64 pc : {pc_of(edge), u64(0)})
            touched.emplace(ranges::below(table, table_size, edge.address), mode_of(edge), kind_of(edge), pc);
    size_t written = 0;
    for (const Item& edge : edges) {
        const bool upwards = kind_of(edge) == FIRST_BYTE;
        const Range *hit = ranges::below(table, table_size, edge.address), *from = upwards ? hit - 1 : hit + 1;
        if (upwards ? from->end != hit->begin : hit->end != from->begin) continue;
        const Kind far_edge = upwards ? LAST_BYTE : FIRST_BYTE;
        auto reaches_far_edge = [&](const Range* range, u64 pc) {
            return touched.count({range, mode_of(edge), far_edge, pc});
        };
        if (!reaches_far_edge(from, 0) || !is_argument(*from)) continue;
        if (is_argument(*hit) && (!reaches_far_edge(from, pc_of(edge)) || reaches_far_edge(hit, pc_of(edge)))) continue;
        if (written++ < MOST_SPILLS) write_access(edge, upwards ? ProbeKind::SPILL_UP : ProbeKind::SPILL_DOWN);
    }
}

// A few exact extents for each range and mode, and then one that only bounds the rest.
std::vector<AccessedExtent> Footprint::extents() {
    join_runs(runs);
    std::vector<AccessedExtent> exact;
    std::map<std::pair<const Range*, u32>, AccessedExtent> rest;
    std::pair<const Range*, u32> latest{};
    size_t group_begin = 0;
    for (const Item& run : runs) {
        const std::pair group{ranges::below(table, table_size, run.address), mode_of(run)};
        if (kind_of(run) == RUN) {
            if (std::exchange(latest, group) != group) group_begin = exact.size();
            if (exact.size() > group_begin && extend(exact.back(), run)) continue;
            if (exact.size() < std::min(group_begin + MOST_EXTENTS_PER_RANGE, MOST_EXTENTS)) {
                exact.push_back({run.address, run.detail, 0, 1, uint16_t(group.second), true});
                continue;
            }
        }
        AccessedExtent& bounds =
            rest.try_emplace(group, AccessedExtent{run.address, 0, 0, 1, uint16_t(group.second), false}).first->second;
        const uint64_t end = std::max<uint64_t>(bounds.begin + bounds.width, run.address + run.detail);
        bounds.begin = std::min<uint64_t>(bounds.begin, run.address);
        bounds.width = end - bounds.begin;
    }
    for (const auto& [group, bounds] : rest) exact.push_back(bounds);
    return exact;
}

void Footprint::finish(uint16_t flags, int fault) {
    write_spills();
    for (const Item& item : on_chip) write_on_chip(item);
    const std::vector<AccessedExtent> found = extents();
    // What a kernel reached through other memory is in use too.
    for (const AccessedExtent& extent : found)
        if (extent.mode != READ && ranges::below(table, table_size, extent.begin)->fresh)
            ranges::mark_used(extent.begin);
    Record record{};
    record.op = Op::FOOTPRINT;
    record.flags = flags | (code ? 0 : UNSEEN) | (fault ? FAULTED : 0);
    record.value = fault;
    record.context = context;
    record.start = record.end = spool::now();
    record.handle = number;
    spool::write(record, found.data(), found.size() * sizeof(AccessedExtent));
}

}  // namespace gpuinspect::deep
