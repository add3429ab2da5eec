// What happens before what, from synchronization alone. Timestamps play no part.
//
// Each stream counts its operations in ticks, and keeps a vector clock: how far into each other stream its own next
// operation must wait. What the host has seen finish is kept once for each stream and dropped from the vector clocks,
// which keeps them small.
#pragma once

#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "ref.h"

namespace gpuinspect::core {

using Tick = uint64_t;
// A dropped stream's id goes to a new stream, whose ticks go on from there. So an old tick just reads as finished.
using ClockId = uint32_t;

// In a vector clock: it also waited for something invisible, which may have been any work at all.
constexpr ClockId INVISIBLE = 0;

// Immutable, so that copies share their entries.
class VectorClock {
  public:
    using Entries = std::vector<std::pair<ClockId, Tick>>;  // in order of id

    VectorClock() = default;
    explicit VectorClock(Entries entries)
        : entries_(entries.empty() ? nullptr : Ref<const Entries>::make(std::move(entries))) {}

    const Entries& entries() const;
    bool empty() const { return !entries_; }
    Tick at(ClockId clock) const;
    VectorClock with(ClockId clock, Tick tick) const;

  private:
    Ref<const Entries> entries_;
};

// One operation's place in the order.
struct Point {
    ClockId clock = INVISIBLE;
    Tick tick = 0;
    VectorClock follows;

    VectorClock with_itself() const { return follows.with(clock, tick); }
    bool is_covered_by(const VectorClock& awaited) const { return tick <= awaited.at(clock); }
};

enum class StreamMode : uint8_t { LEGACY, BLOCKING, NON_BLOCKING };

struct ContextClock {
    ClockId legacy = INVISIBLE;
    uint64_t legacy_version = 0;           // rises with each operation of the legacy stream
    std::vector<ClockId> ahead_of_legacy;  // blocking streams used since then
    std::vector<ClockId> busy;
    ClockId latest = INVISIBLE;  // its next turn changes nothing
    VectorClock follows;
    bool is_destroyed = false;
};

class Ordering {
  public:
    Ordering() : clocks_(1) {}

    ContextClock& add_context();
    ClockId add_stream(ContextClock& context, StreamMode mode);
    // Its id is used again once `drop_finished` has found it idle.
    void retire_stream(ClockId clock);
    // A destroyed context's work is over, though nothing that it waited for need be.
    void retire_context(ContextClock& context);
    std::vector<ClockId> drop_finished();
    size_t retired_count() const { return retired_.size(); }

    Point next_point(ClockId clock);  // where the stream's next operation will be
    Point enqueue(ClockId clock);
    VectorClock record(ClockId clock);  // what an event recorded on the stream now stands for
    void wait(ClockId clock, const VectorClock& awaited);
    void wait_in_context(ContextClock& context, const VectorClock& awaited);
    VectorClock awaited_by_stream(ClockId clock) const;
    VectorClock awaited_by_context(ContextClock& context);
    VectorClock merged(const VectorClock& first, const VectorClock& second) const;
    // The host has seen this much finish. CUDA shows no mutexes or joins, so that counts for every thread.
    void complete(const VectorClock& seen);
    std::vector<ClockId> take_advanced();  // the streams that finished more work since the last call

    bool is_finished(ClockId clock, Tick tick) const { return tick <= clocks_[clock].finished; }
    bool is_finished(const Point& point) const { return is_finished(point.clock, point.tick); }
    bool is_valid(uint64_t clock) const { return clock < clocks_.size(); }
    // Only meaningful until more is completed: ask when `later` is queued.
    bool precedes(ClockId clock, Tick tick, const Point& later) const {
        return clock == later.clock || is_finished(clock, tick) || tick <= later.follows.at(clock);
    }
    bool may_race(const Point& earlier, const Point& later) const {
        return !precedes(earlier.clock, earlier.tick, later) && !later.follows.at(INVISIBLE) &&
               !earlier.follows.at(INVISIBLE);
    }

  private:
    struct StreamClock {
        Tick issued = 0, finished = 0;
        StreamMode mode = StreamMode::NON_BLOCKING;
        ContextClock* context = nullptr;
        VectorClock follows;
        uint64_t legacy_version = 0;
        bool is_busy = false, is_ahead = false, has_advanced = false;  // whether the lists of those names hold it
    };

    void take_turn(ClockId clock);
    bool add_position(VectorClock::Entries& entries, ClockId clock) const;
    VectorClock unfinished(VectorClock::Entries entries) const;

    std::vector<StreamClock> clocks_;
    std::deque<ContextClock> contexts_;
    std::vector<ClockId> advanced_, retired_, unused_;
};

}  // namespace gpuinspect::core
