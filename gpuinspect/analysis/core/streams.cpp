// Contexts, streams and events, and the waits that order them.
#include "process.h"

namespace gpuinspect::core {
namespace {

constexpr size_t MOST_WAITS = 32;
constexpr size_t MOST_RETIRED_HANDLES = 4096;  // remembered, to explain a later use of one

auto key_of(const Call& call) {
    const bool is_default = call.stream <= PER_THREAD_STREAM;
    return std::tuple(call.stream, is_default ? call.context : 0, call.stream == PER_THREAD_STREAM ? call.thread : 0);
}

}  // namespace

Context& Process::context(uint64_t number) {
    if (const auto known = contexts_.find(number); known != contexts_.end()) return known->second;
    const Context made{uint32_t(number) ? uint32_t(++ids_.context) : 0, uint32_t(number), &ordering_.add_context()};
    Context& added = contexts_.emplace(made.number, made).first->second;
    context_changed(added, nullptr);
    return added;
}

void Process::context_changed(Context& context, const Call* reason_for_row) {
    incidents_.send("context", context);
    if (!reason_for_row || !context.id) return;
    context.has_row = true;
    const Call made = context.created.value_or(context.first_use.value_or(*reason_for_row));
    const auto& end = context.destroyed;
    rows.contexts.add(context.id, context.number, context.device(), context.created && made.flags & PRIMARY,
                      made.thread, made.stack, made.start, end ? end->start : NO_TIME, end ? end->thread : 0);
}

StreamPtr Process::known_stream(const Call& call) const {
    const auto known = streams_.find(key_of(call));
    return known == streams_.end() ? nullptr : known->second;
}

const StreamPtr& Process::stream(const Call& call) {
    const auto known = streams_.find(key_of(call));
    const StreamPtr& own = known != streams_.end() && !known->second->is_retired ? known->second : add_stream(call);
    own->last_use = call.seq;
    return own;
}

const StreamPtr& Process::add_stream(const Call& call) {
    retire_stream(key_of(call));
    const bool is_created = call.op == Op::STREAM_CREATE;
    Context& own = context(is_created && call.value ? call.value : call.context);
    // A stream whose creation was not seen is taken to block, which can only hide a race.
    const StreamMode mode = call.stream == LEGACY_STREAM ? StreamMode::LEGACY
                            : call.stream & GRAPH_BRANCH || (is_created && call.flags & NON_BLOCKING)
                                ? StreamMode::NON_BLOCKING
                                : StreamMode::BLOCKING;
    const ClockId clock = mode == StreamMode::LEGACY ? own.clock->legacy : ordering_.add_stream(*own.clock, mode);
    const bool has_name = mode == StreamMode::LEGACY || call.stream & GRAPH_BRANCH;
    const uint32_t number = call.stream == PER_THREAD_STREAM ? call.thread : has_name ? 0 : ++created_streams_;
    auto added = Ref<Stream>::make(uint32_t(++ids_.stream), call.stream, number, &own, clock, mode);
    if (is_created) added->created = call;
    rows.streams.add(added->id, own.id, added->handle, number, call.start);
    if (lanes_.size() <= clock) lanes_.resize(clock + 1);
    lanes_[clock] = {added, {}};
    return streams_[key_of(call)] = std::move(added);
}

void Process::retire_stream(const StreamKey& key) {
    const auto known = streams_.find(key);
    if (known == streams_.end() || std::exchange(known->second->is_retired, true)) return;
    ordering_.retire_stream(known->second->clock);
    retired_streams_.push_back(key);
    if (retired_streams_.size() > MOST_RETIRED_HANDLES) {
        const auto oldest = streams_.find(retired_streams_.front());
        if (oldest != streams_.end() && oldest->second->is_retired) streams_.erase(oldest);
        retired_streams_.pop_front();
    }
    if (ordering_.retired_count() > 2 * retired_after_settling_ + MOST_RETIRED_HANDLES) settle_streams();
}

// Writes how far each stream is known to have got, and drops the retired ones that have nothing left to do.
void Process::settle_streams() {
    for (const ClockId clock : ordering_.take_advanced()) {
        if (clock >= lanes_.size() || lanes_[clock].recent.empty()) continue;
        const auto& [stream, recent] = lanes_[clock];
        const auto pending = std::partition_point(recent.begin(), recent.end(),
                                                  [&](auto& work) { return ordering_.is_finished(work->point); });
        if (pending == recent.end())
            rows.stream_progress.add(stream->id, recent.back()->id);
        else if (pending != recent.begin() || recent.size() < MOST_RECENT_WORK)
            rows.stream_progress.add(stream->id, (*pending)->id - 1);
    }
    for (const ClockId clock : ordering_.drop_finished()) lanes_[clock] = {};
    retired_after_settling_ = ordering_.retired_count();
}

// What is done to a primary context as a whole covers its green contexts. Their creation is not announced, so whose
// they are is unknown.
std::vector<Context*> Process::with_green_contexts(Context& own) {
    std::vector<Context*> found{&own};
    for (auto& [number, other] : contexts_)
        if (!other.created && &other != &own) found.push_back(&other);
    return found;
}

VectorClock Process::all_work_of(Context& own) {
    VectorClock work;
    for (Context* each : with_green_contexts(own))
        work = ordering_.merged(work, ordering_.awaited_by_context(*each->clock));
    return work;
}

// What the call waits for, as of now.
std::optional<Wait> Process::wait_of(const Call& call) {
    if (call.op == Op::SYNC_STREAM) {
        const StreamPtr& awaited = stream(call);
        return Wait{call, ordering_.awaited_by_stream(awaited->clock), awaited};
    }
    if (call.op == Op::SYNC_EVENT) {
        const EventRecord record = record_of(call.handle);
        return Wait{call, ordering_.merged(record.covers, record_of(call.source).covers), nullptr, record};
    }
    if (call.op == Op::SYNC_CONTEXT) return Wait{call, all_work_of(context(call.handle))};
    const bool may_wait = call.has_origin(Origin::DEVICE) || call.has_origin(Origin::PINNED) ||
                          call.has_origin(Origin::REGISTERED) || call.has_origin(Origin::ARRAY);
    if (call.op != Op::FREE || !may_wait || !call.address) return std::nullopt;
    const BufferPtr& buffer = memory_.live.find(call.address);
    if (buffer && buffer->origin == Origin::STREAM_ORDERED) return std::nullopt;
    Wait wait{call, all_work_of(context(call.context))};
    if (buffer && buffer->context->number != call.context)
        wait.covers = ordering_.merged(wait.covers, all_work_of(*buffer->context));
    return wait;
}

void Process::finish_wait(const Call& call) {
    const auto open = open_calls_.find(call.thread);
    std::optional<Wait> wait = open != open_calls_.end() && open->second.wait ? open->second.wait : wait_of(call);
    if (!wait) return;
    ordering_.complete(wait->covers);
    if (wait->record) write_edge(*wait->record, call, 0);
    if (call.op != Op::FREE) remember_wait(std::move(*wait));
}

void Process::remember_wait(Wait wait) {
    if (waits_.size() == MOST_WAITS) waits_.pop_front();
    waits_.push_back(std::move(wait));
}

EventRecord Process::record_of(uint64_t handle) const {
    const auto known = records_.find(handle);
    EventRecord record = known == records_.end() ? EventRecord{} : known->second;
    if (shared_events_.count(handle)) record.covers = record.covers.with(INVISIBLE, 1);
    return record;
}

void Process::record_event(const Call& call) {
    if (call.flags & WHOLE_CONTEXT) {
        records_[call.handle] = {all_work_of(context(call.value)), call};
    } else {
        const StreamPtr& own = stream(call);
        records_[call.handle] = {ordering_.record(own->clock), call, own, own->latest_work};
    }
}

void Process::wait_for_event(const Call& call) {
    const EventRecord record = record_of(call.handle);
    if (call.flags & WHOLE_CONTEXT) {
        for (Context* each : with_green_contexts(context(call.value)))
            ordering_.wait_in_context(*each->clock, record.covers);
        return;
    }
    const StreamPtr waiter = stream(call);
    ordering_.wait(waiter->clock, record.covers);
    remember_wait({call, record.covers, nullptr, record, waiter});
    if (!(is_in_whole_replay_ && call.handle & GRAPH_BRANCH)) write_edge(record, call, waiter->id);
    if (shared_events_.count(call.handle)) order_invisibly(call, false);
}

// Whoever sees a signal knows that the stream got this far, and that cannot be observed.
void Process::order_invisibly(const Call& call, bool is_signal) {
    const ClockId clock = stream(call)->clock;
    if (is_signal)
        ordering_.complete(ordering_.record(clock));
    else
        ordering_.wait(clock, VectorClock({{INVISIBLE, 1}}));
    incidents_.raise("invisible_order", 0, call);
}

void Process::write_edge(const EventRecord& record, const Call& wait, uint32_t waiter) {
    if (record.recorded && record.stream)
        rows.edges.add(record.stream->id, record.after_work, record.recorded->start, record.recorded->thread, waiter,
                       wait.thread, wait.start, wait.end);
}

}  // namespace gpuinspect::core
