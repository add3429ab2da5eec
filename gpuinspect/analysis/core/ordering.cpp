#include "ordering.h"

#include <algorithm>

namespace gpuinspect::core {
namespace {

template <typename Entries>
auto place_of(Entries& entries, ClockId clock) {
    return std::lower_bound(entries.begin(), entries.end(), std::pair(clock, Tick(0)));
}

template <typename Items, typename Test>
void erase_where(Items& items, Test test) {
    items.erase(std::remove_if(items.begin(), items.end(), test), items.end());
}

}  // namespace

const VectorClock::Entries& VectorClock::entries() const {
    static const Entries none;
    return entries_ ? *entries_ : none;
}

Tick VectorClock::at(ClockId clock) const {
    if (!entries_) return 0;
    const auto found = place_of(*entries_, clock);
    return found != entries_->end() && found->first == clock ? found->second : 0;
}

VectorClock VectorClock::with(ClockId clock, Tick tick) const {
    Entries changed = entries();
    if (const auto found = place_of(changed, clock); found != changed.end() && found->first == clock)
        found->second = tick;
    else
        changed.insert(found, {clock, tick});
    return VectorClock(std::move(changed));
}

ContextClock& Ordering::add_context() {
    ContextClock& context = contexts_.emplace_back();
    context.legacy = add_stream(context, StreamMode::LEGACY);
    return context;
}

ClockId Ordering::add_stream(ContextClock& context, StreamMode mode) {
    if (unused_.empty()) {
        unused_.push_back(clocks_.size());
        clocks_.emplace_back();
    }
    const ClockId clock = unused_.back();
    unused_.pop_back();
    clocks_[clock].mode = mode;
    clocks_[clock].context = &context;
    return clock;
}

void Ordering::retire_stream(ClockId clock) {
    if (clocks_[clock].mode != StreamMode::LEGACY) retired_.push_back(clock);
}

void Ordering::retire_context(ContextClock& context) {
    for (const ClockId clock : context.busy) complete(VectorClock({{clock, clocks_[clock].issued}}));
    context.is_destroyed = true;
}

std::vector<ClockId> Ordering::drop_finished() {
    std::vector<ClockId> dropped;
    std::vector<ContextClock*> contexts;
    erase_where(retired_, [&](ClockId clock) {
        StreamClock& stream = clocks_[clock];
        if (VectorClock::Entries awaited; add_position(awaited, clock)) return false;
        if (std::find(contexts.begin(), contexts.end(), stream.context) == contexts.end())
            contexts.push_back(stream.context);
        stream.follows = {};
        stream.legacy_version = 0;
        stream.is_busy = stream.is_ahead = false;
        dropped.push_back(clock);
        return true;
    });
    for (ContextClock* context : contexts) {
        erase_where(context->busy, [&](ClockId clock) { return !clocks_[clock].is_busy; });
        erase_where(context->ahead_of_legacy, [&](ClockId clock) { return !clocks_[clock].is_ahead; });
        context->latest = INVISIBLE;
    }
    unused_.insert(unused_.end(), dropped.begin(), dropped.end());
    return dropped;
}

Point Ordering::next_point(ClockId clock) {
    const StreamClock& stream = clocks_[clock];
    if (stream.context->latest != clock) take_turn(clock);
    return {clock, stream.issued + 1, stream.follows};
}

Point Ordering::enqueue(ClockId clock) {
    Point point = next_point(clock);
    clocks_[clock].issued++;
    return point;
}

VectorClock Ordering::record(ClockId clock) {
    take_turn(clock);
    return clocks_[clock].follows.with(clock, clocks_[clock].issued);
}

void Ordering::wait(ClockId clock, const VectorClock& awaited) {
    take_turn(clock);
    clocks_[clock].follows = merged(clocks_[clock].follows, awaited);
}

void Ordering::wait_in_context(ContextClock& context, const VectorClock& awaited) {
    context.follows = merged(context.follows, awaited);
    context.latest = INVISIBLE;
}

VectorClock Ordering::awaited_by_stream(ClockId clock) const {
    VectorClock::Entries entries;
    add_position(entries, clock);
    if (clocks_[clock].mode == StreamMode::LEGACY)
        for (const ClockId blocking : clocks_[clock].context->ahead_of_legacy) add_position(entries, blocking);
    return unfinished(std::move(entries));
}

VectorClock Ordering::awaited_by_context(ContextClock& context) {
    VectorClock::Entries entries = context.follows.entries();
    erase_where(context.busy, [&](ClockId clock) { return !(clocks_[clock].is_busy = add_position(entries, clock)); });
    context.latest = INVISIBLE;
    return unfinished(std::move(entries));
}

VectorClock Ordering::merged(const VectorClock& first, const VectorClock& second) const {
    VectorClock::Entries entries = first.entries();
    entries.insert(entries.end(), second.entries().begin(), second.entries().end());
    return unfinished(std::move(entries));
}

void Ordering::complete(const VectorClock& seen) {
    VectorClock everything;
    if (seen.at(INVISIBLE))
        for (ContextClock& context : contexts_)
            if (!context.is_destroyed) everything = merged(everything, awaited_by_context(context));
    for (const auto& [clock, tick] : (seen.at(INVISIBLE) ? everything : seen).entries()) {
        StreamClock& stream = clocks_[clock];
        if (clock == INVISIBLE || tick <= stream.finished) continue;
        stream.finished = std::min(tick, stream.issued);
        if (!std::exchange(stream.has_advanced, true)) advanced_.push_back(clock);
    }
}

std::vector<ClockId> Ordering::take_advanced() {
    for (const ClockId clock : advanced_) clocks_[clock].has_advanced = false;
    return std::exchange(advanced_, {});
}

// Adds the implicit waits between the legacy stream and its context's blocking streams.
void Ordering::take_turn(ClockId clock) {
    StreamClock& stream = clocks_[clock];
    ContextClock& context = *stream.context;
    if (!std::exchange(stream.is_busy, true)) context.busy.push_back(clock);
    context.latest = clock;
    context.follows = merged(context.follows, {});
    VectorClock::Entries awaited = context.follows.entries();
    if (stream.mode == StreamMode::LEGACY) {
        context.legacy_version++;
        for (const ClockId blocking : context.ahead_of_legacy) {
            add_position(awaited, blocking);
            clocks_[blocking].is_ahead = false;
        }
        context.ahead_of_legacy.clear();
    } else if (stream.mode == StreamMode::BLOCKING) {
        if (!std::exchange(stream.is_ahead, true)) context.ahead_of_legacy.push_back(clock);
        if (std::exchange(stream.legacy_version, context.legacy_version) != context.legacy_version)
            add_position(awaited, context.legacy);
    }
    if (awaited.empty()) return;
    awaited.insert(awaited.end(), stream.follows.entries().begin(), stream.follows.entries().end());
    stream.follows = unfinished(std::move(awaited));
}

// Adds what is unfinished of the stream's work and of all that it follows. False if that is nothing.
bool Ordering::add_position(VectorClock::Entries& entries, ClockId clock) const {
    const StreamClock& stream = clocks_[clock];
    const size_t before = entries.size();
    for (const auto& entry : stream.follows.entries())
        if (!is_finished(entry.first, entry.second)) entries.push_back(entry);
    if (stream.issued > stream.finished) entries.emplace_back(clock, stream.issued);
    return entries.size() > before;
}

// The highest tick of each stream, unless that has finished.
VectorClock Ordering::unfinished(VectorClock::Entries entries) const {
    std::sort(entries.begin(), entries.end());
    size_t kept = 0;
    for (size_t i = 0; i < entries.size(); i++) {
        const bool is_highest = i + 1 == entries.size() || entries[i + 1].first != entries[i].first;
        if (is_highest && !is_finished(entries[i].first, entries[i].second)) entries[kept++] = entries[i];
    }
    entries.resize(kept);
    return VectorClock(std::move(entries));
}

}  // namespace gpuinspect::core
