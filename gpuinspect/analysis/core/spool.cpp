#include "spool.h"

#include <algorithm>
#include <map>
#include <stdexcept>

#include "recorder/core/spool_layout.h"

namespace gpuinspect::core {
namespace {

constexpr uint64_t MOST_SLOTS_AT_ONCE = 1 << 17, MOST_PAYLOAD_BYTES = 1 << 28;
constexpr int64_t LATEST_TIME = int64_t(1) << 62;

// For these, what other threads do between entry and return matters.
bool may_wait(Op op) {
    return is_one_of(op, Op::SYNC_STREAM, Op::SYNC_EVENT, Op::SYNC_CONTEXT, Op::FREE, Op::HOST_FUNCTION);
}

SpoolHeader& header_of(char* memory) { return *reinterpret_cast<SpoolHeader*>(memory); }

}  // namespace

Spool::Spool(char* memory, size_t bytes, int64_t clock_origin) : memory_(memory), clock_origin_(clock_origin) {
    if (bytes > SPOOL_HEADER_BYTES && !memcmp(memory, SPOOL_MAGIC, sizeof SpoolHeader::magic))
        capacity_ = header_of(memory).capacity;
    if (!capacity_ || capacity_ & (capacity_ - 1) || (bytes - SPOOL_HEADER_BYTES) / sizeof(Record) != capacity_)
        throw std::invalid_argument("not a spool");
}

uint64_t Spool::backlog() const {
    const uint64_t head = std::min(header_of(memory_).head.load(), last_position_);
    return head > position_ ? std::min(head - position_, capacity_) : 0;
}

uint64_t Spool::lost() const { return header_of(memory_).lost.load(); }

const char* Spool::slot(uint64_t position) const {
    return memory_ + SPOOL_HEADER_BYTES + (position & (capacity_ - 1)) * sizeof(Record);
}

bool Spool::is_stamped(uint64_t position) const {
    return reinterpret_cast<const std::atomic<uint64_t>*>(slot(position))->load(std::memory_order_acquire) ==
           position + 1;
}

int64_t Spool::time(uint64_t clock) const {
    return std::clamp(int64_t(clock), clock_origin_, LATEST_TIME) - clock_origin_;
}

void Spool::read(bool writer_is_alive) {
    if (!writer_is_alive) last_position_ = position_ + backlog();
    find_records(writer_is_alive);
    for (const Found& found : found_)
        if (found.is_needed) add(found);
    header_of(memory_).tail.store(position_, std::memory_order_release);
}

// Also marks the entry records that say nothing once their call has returned.
void Spool::find_records(bool writer_is_alive) {
    struct Entry {
        bool is_open = false, may_wait = false;
        size_t index = 0, events_before = 0;
    };
    std::unordered_map<uint32_t, Entry> entries;  // by thread
    const uint64_t head = position_ + backlog(), end = std::min(head, position_ + MOST_SLOTS_AT_ONCE);
    size_t events = 0;
    found_.clear();
    while (position_ < end) {
        const bool is_whole = is_stamped(position_);
        if (!is_whole && writer_is_alive) return;
        const uint64_t position = position_++;
        const auto record = read_unaligned<Record>(slot(position));
        if (!is_whole || record.op == Op::CONTINUATION || record.payload_size > MOST_PAYLOAD_BYTES) continue;
        const uint64_t after = position_ + (record.payload_size + PAYLOAD_PER_SLOT - 1) / PAYLOAD_PER_SLOT;
        while (position_ < std::min(after, head) && is_stamped(position_) &&
               Op(slot(position_)[offsetof(Record, op)]) == Op::CONTINUATION)
            position_++;
        if (position_ != after) continue;
        found_.push_back({position, record.payload_size, true});
        if (record.op < Op::CONTEXT_CREATE) continue;
        events++;
        if (is_instant(record.op)) continue;
        Entry& entry = entries[record.thread];
        if (entry.is_open && !(record.flags & ENTRY) && !(entry.may_wait && entry.events_before + 1 != events))
            found_[entry.index].is_needed = false;
        entry = {bool(record.flags & ENTRY), may_wait(record.op), found_.size() - 1, events};
    }
}

void Spool::copy_payload(const Found& found, std::vector<char>& out) const {
    uint64_t position = found.position;
    for (size_t copied = 0; copied < found.payload_size; copied += PAYLOAD_PER_SLOT) {
        const char* part = slot(++position) + PAYLOAD_OFFSET;
        out.insert(out.end(), part, part + std::min<size_t>(PAYLOAD_PER_SLOT, found.payload_size - copied));
    }
}

void Spool::add(const Found& found) {
    const auto r = read_unaligned<Record>(slot(found.position));
    if (r.op == Op::RANGE)
        return ranges_.add(r.thread, r.api, std::min<uint64_t>(r.value, UINT8_MAX), time(r.start), time(r.end));
    if (r.op == Op::GPU_TIME) {
        spans_.clear();
        copy_payload(found, spans_);
        for (size_t at = 0; at + sizeof(GpuSpan) <= spans_.size(); at += sizeof(GpuSpan)) {
            const auto span = read_unaligned<GpuSpan>(&spans_[at]);
            gpu_times_.add(span.correlation, span.op, time(span.start), time(span.end));
        }
        return;
    }
    auto& [rows, payloads] = r.op < Op::CONTEXT_CREATE ? definitions_ : events_;
    copy_payload(found, payloads.bytes);
    rows.add(found.position + 1, r.op, r.flags, r.thread, r.context, r.stack, r.api, r.result, r.correlation,
             time(r.start), time(r.end), r.stream, r.address, r.source, r.size, r.handle, r.value, r.node_stack,
             payloads.bytes.size());
}

AnyTable* Spool::find(std::string_view name) {
    const std::map<std::string_view, AnyTable*> tables{
        {"events", &events_.rows},           {"events payloads", &events_.payloads},
        {"definitions", &definitions_.rows}, {"definitions payloads", &definitions_.payloads},
        {"gpu_times", &gpu_times_},          {"ranges", &ranges_}};
    return tables.at(name);
}

}  // namespace gpuinspect::core
