#include "json.h"

namespace gpuinspect::core {

Work as_replayed(const Work& node, const Work& replay) {
    Work work = node;
    work.id = replay.id;
    work.stream = replay.stream;
    work.point = replay.point;
    work.call.seq = replay.call.seq;
    work.call.correlation = replay.call.correlation;
    work.call.start = replay.call.start;
    work.call.end = replay.call.end;
    return work;
}

void Json::put(std::string_view bytes) {
    text_ += '"';
    for (const uint8_t byte : bytes) text_ += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    text_ += '"';
}

void Json::put(const Call& call) { put(Event{call, {}}); }

void Json::put(const Event& e) {
    object("Event", e.seq, e.op, e.flags, e.thread, e.context, e.stack, e.api, e.result, e.correlation, e.start, e.end,
           e.stream, e.address, e.source, e.size, e.handle, e.value, e.node_stack, e.payload);
}

void Json::put(const Extent& e) { object("Extent", e.begin, e.width, e.height, e.depth, e.pitch, e.slice_pitch); }

void Json::put(const Point& point) { object("Point", point.clock, point.tick, point.follows.entries()); }

void Json::put(const Context& c) {
    object("Context", c.id, c.number, c.device(), c.created, c.destroyed, c.first_use, c.did_work);
}

void Json::put(const Stream& s) {
    object("Stream", s.id, s.handle, s.number, s.context->number, s.mode, s.created, s.destroyed);
}

void Json::put(const Buffer& b) {
    const auto written = b.has_known_writes() ? std::optional(std::pair(b.written_begin, b.written_end)) : std::nullopt;
    object("Buffer", b.serial, b.id, b.origin, b.kind, b.context->number, b.address, b.size, b.allocated, b.freed,
           b.pool, b.users, b.work_before, b.last_use, b.last_transfer, written, std::max(b.read_end, b.filled_end),
           b.role, b.module, b.tensor);
}

void Json::put(const Operand& o) {
    object("Operand", o.is_destination, o.extent, o.declared, o.actual, o.buffer, o.is_live, o.kind);
}

void Json::put(const Access& a) { list(a.buffer, a.extent, a.writes, a.parameter, a.given_as, a.atomic); }

void Json::put(const StaleArgument& argument) { object("StaleArgument", argument.parameter, argument.buffer); }

void Json::put(const Work& w) {
    object("Work", w.id, w.step, Event{w.call, w.payload}, w.stream, w.point, w.accesses, w.operands, w.stale_arguments,
           w.direction, w.is_observed);
}

void Json::put(const Use& use) {
    const size_t index = use.access - use.node->accesses.data();
    if (use.node == use.work.get()) return object("Access", *use.node, index);
    object("Access", as_replayed(*use.node, *use.work), index);
}

void Json::put(const EventRecord& record) { object("EventRecord", record.recorded, record.stream); }

void Json::put(const Wait& w) { object("Wait", w.call, w.covers.entries(), w.stream, w.record, w.waiter); }

}  // namespace gpuinspect::core
