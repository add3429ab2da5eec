#include "in_flight.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "cuda/contexts.h"
#include "guard.h"

namespace gpuinspect::in_flight {
namespace {

struct Stream {
    uint32_t id, context;
    bool legacy, blocking;
    VectorClock clock;
};

using StreamKey = std::tuple<uint64_t, uint32_t, uint32_t>;  // handle; context and thread for the default streams

struct State {
    std::mutex mutex;
    std::map<StreamKey, Stream> streams;
    std::unordered_set<Stream*> busy;                   // those whose clock may not be empty
    std::unordered_map<uint32_t, VectorClock> orphans;  // by context: what destroyed streams left running
    std::unordered_map<uint64_t, VectorClock> events;
    std::unordered_map<uint32_t, uint64_t> latest;  // by stream, while it has claims: its last claim's tick
    uint32_t last_stream = 0;
    uint64_t last_tick = 0;
};
State& state = *new State;

StreamKey key_of(const Record& record) {
    if (record.stream == LEGACY_STREAM) return {record.stream, record.context, 0};
    if (record.stream == PER_THREAD_STREAM) return {record.stream, record.context, record.thread};
    return {record.stream, 0, 0};
}

Stream& stream_of(const Record& record) {
    auto [entry, added] = state.streams.try_emplace(key_of(record));
    if (added) {
        const bool blocking = !(record.stream & GRAPH_BRANCH);
        entry->second = {++state.last_stream, record.context, record.stream == LEGACY_STREAM, blocking, {}};
    }
    return entry->second;
}

void merge(VectorClock& into, const VectorClock& from) {
    if (&into == &from) return;
    for (const auto& [stream, tick] : from) {
        if (!state.latest.count(stream)) continue;
        auto known = std::find_if(into.begin(), into.end(), [s = stream](auto& entry) { return entry.first == s; });
        if (known == into.end())
            into.emplace_back(stream, tick);
        else
            known->second = std::max(known->second, tick);
    }
}

// Brings in the implicit waits between the legacy stream and blocking streams.
Stream& advance(const Record& record) {
    Stream& stream = stream_of(record);
    if (stream.blocking)
        for (const Stream* other : state.busy)
            if (other->context == stream.context && other->blocking && (stream.legacy || other->legacy))
                merge(stream.clock, other->clock);
    if (auto left = state.orphans.find(stream.context); stream.legacy && left != state.orphans.end())
        merge(stream.clock, left->second);
    state.busy.insert(&stream);
    return stream;
}

// A primary context's wait covers its green contexts.
VectorClock context_clock(uint32_t context) {
    auto is_covered = [context](uint32_t other) { return other == context || contexts::is_green(other); };
    VectorClock all;
    for (const Stream* stream : state.busy)
        if (is_covered(stream->context)) merge(all, stream->clock);
    for (const auto& [owner, left] : state.orphans)
        if (is_covered(owner)) merge(all, left);
    return all;
}

void forget_stream(const StreamKey& key) {
    auto found = state.streams.find(key);
    if (found == state.streams.end()) return;
    if (state.busy.erase(&found->second)) merge(state.orphans[found->second.context], found->second.clock);
    state.streams.erase(found);
}

void complete_locked(const VectorClock& done) {
    if (done.empty()) return;
    const std::unordered_map<uint32_t, uint64_t> ticks(done.begin(), done.end());
    auto covered = [&ticks](uint32_t stream, uint64_t tick) {
        const auto found = ticks.find(stream);
        return found != ticks.end() && tick <= found->second;
    };
    guard::retire([&](const guard::Claim& claim) { return covered(claim.stream, claim.tick); });
    for (const auto& [stream, tick] : done)
        if (auto last = state.latest.find(stream); last != state.latest.end() && last->second <= tick)
            state.latest.erase(last);
    auto prune = [&](VectorClock& clock) {
        clock.erase(
            std::remove_if(clock.begin(), clock.end(), [&](auto& entry) { return covered(entry.first, entry.second); }),
            clock.end());
        return clock.empty();
    };
    for (auto next = state.busy.begin(); next != state.busy.end();)
        next = prune((*next)->clock) ? state.busy.erase(next) : std::next(next);
    for (auto next = state.orphans.begin(); next != state.orphans.end();)
        next = prune(next->second) ? state.orphans.erase(next) : std::next(next);
}

void apply_to_events(const Record& operation) {
    const bool whole_context = operation.flags & WHOLE_CONTEXT;
    if (operation.op == Op::EVENT_RECORD) {
        state.events[operation.handle] = whole_context ? context_clock(operation.value) : advance(operation).clock;
        return;
    }
    const auto event = state.events.find(operation.handle);
    // Following a whole context's wait stream by stream would buy next to nothing.
    if (event != state.events.end() && whole_context)
        complete_locked(VectorClock(event->second));
    else if (event != state.events.end())
        merge(advance(operation).clock, event->second);
    else if (!whole_context)
        advance(operation);
}

void apply_to_stream(const Record& operation, std::vector<guard::Claim>& claims) {
    Stream& stream = advance(operation);
    const bool signals = operation.op == Op::STREAM_SIGNAL || (operation.op == Op::HOST_FUNCTION && !operation.handle);
    if (signals || blocks(operation)) return complete_locked(VectorClock(stream.clock));
    if (claims.empty()) return;
    const uint64_t tick = state.latest[stream.id] = ++state.last_tick;
    merge(stream.clock, {{stream.id, tick}});
    for (guard::Claim& claim : claims) {
        claim.stream = stream.id;
        claim.tick = tick;
        guard::raise(std::move(claim));
    }
}

}  // namespace

bool blocks(const Record& call) {
    if (call.flags & NODE || (call.op != Op::COPY && call.op != Op::MEMSET)) return false;
    if (call.op == Op::MEMSET) return !(call.flags & ASYNC) && guard::is_page_locked(call.address);
    const auto sides = Sides::unpack(call.value);
    auto on_device = [](Side side) { return side == Side::DEVICE || side == Side::ARRAY; };
    const bool to_device = on_device(sides.actual_destination), from_device = on_device(sides.actual_source);
    if (!(call.flags & ASYNC)) return !(to_device && from_device);
    const bool managed = sides.actual_destination == Side::MANAGED || sides.actual_source == Side::MANAGED;
    return !to_device && (!guard::is_page_locked(call.address) || (!from_device && !managed));
}

VectorClock awaited_by(const Record& call) {
    if (!guard::has_claims() || !guard::is_active()) return {};
    const std::lock_guard held(state.mutex);
    switch (call.op) {
        case Op::SYNC_STREAM:
            return call.stream == LEGACY_STREAM ? advance(call).clock : stream_of(call).clock;
        case Op::HOST_FUNCTION:
            return advance(call).clock;
        case Op::SYNC_CONTEXT:
            return context_clock(call.handle);
        case Op::CONTEXT_DESTROY:
            return context_clock(call.context);
        case Op::FREE:
            return call.flags & ASYNC || !call.address ? VectorClock() : context_clock(call.context);
        case Op::SYNC_EVENT: {
            VectorClock both;
            for (const uint64_t handle : {call.handle, call.source})
                if (auto event = state.events.find(handle); event != state.events.end()) merge(both, event->second);
            return both;
        }
        default:
            return {};
    }
}

void complete(const VectorClock& clock) {
    if (clock.empty()) return;
    const std::lock_guard held(state.mutex);
    complete_locked(clock);
}

void apply(const Record& operation, std::vector<guard::Claim>& claims) {
    const Op op = operation.op;
    const bool lifetime = op == Op::STREAM_CREATE || op == Op::STREAM_DESTROY || op == Op::EVENT_RESET;
    if (!guard::is_active() || (!lifetime && claims.empty() && !guard::has_claims())) return;
    const std::lock_guard held(state.mutex);
    switch (op) {
        case Op::STREAM_CREATE:
            forget_stream(key_of(operation));
            stream_of(operation).blocking = !(operation.flags & NON_BLOCKING);
            if (operation.value) stream_of(operation).context = operation.value;
            return;
        case Op::STREAM_DESTROY:
            return forget_stream(key_of(operation));
        case Op::EVENT_RESET:
            state.events.erase(operation.handle);
            return;
        case Op::EVENT_RECORD:
        case Op::STREAM_WAIT_EVENT:
            return apply_to_events(operation);
        case Op::COPY:
        case Op::MEMSET:
        case Op::LAUNCH:
        case Op::HOST_FUNCTION:
        case Op::STREAM_STEP:
        case Op::STREAM_SIGNAL:
        case Op::STREAM_WAIT_UNKNOWN:
            return apply_to_stream(operation, claims);
        default:
            return;
    }
}

}  // namespace gpuinspect::in_flight
