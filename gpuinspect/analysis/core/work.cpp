// Gives launches, copies, memsets and host functions their place in the order, and finds the memory that they use.
#include "process.h"

namespace gpuinspect::core {
namespace {

bool is_on_device(const Operand& operand) {
    return operand.kind == Kind::DEVICE || (operand.kind == Kind::MANAGED && operand.declared != Side::HOST);
}

Direction direction_of(const Operand& source, const Operand& destination) {
    if (is_on_device(source))
        return is_on_device(destination) ? Direction::DEVICE_TO_DEVICE : Direction::DEVICE_TO_HOST;
    return is_on_device(destination) ? Direction::HOST_TO_DEVICE : Direction::HOST_TO_HOST;
}

Kind kind_by_side(Side declared, Side actual) {
    if (is_one_of(actual, Side::DEVICE, Side::ARRAY) || (actual == Side::UNKNOWN && declared == Side::DEVICE))
        return Kind::DEVICE;
    return actual == Side::MANAGED ? Kind::MANAGED : Kind::PAGEABLE;
}

int bit_width(uint64_t value) {
    int width = 0;
    for (; value; value >>= 1) width++;
    return width;
}

}  // namespace

WorkPtr Process::begin_work(const Event& event) {
    const StreamPtr& on = stream(event);
    if (Context& own = *on->context; !own.did_work) {
        own.did_work = true;
        if (!own.first_use) own.first_use = event;
        context_changed(own, own.has_row ? nullptr : &event);
    }
    const uint64_t id = is_in_whole_replay_ ? last_work_id_ : ++last_work_id_;
    auto work = Ref<Work>::make(id, step_, Call(event), std::string(event.payload), on, ordering_.enqueue(on->clock));
    auto& recent = lanes_[on->clock].recent;
    if (recent.size() == MOST_RECENT_WORK) recent.pop_front();
    recent.push_back(work);
    on->latest_work = id;
    work_count_++;
    drop_freed_blocks();
    if (is_in_whole_replay_ && event.op != Op::GRAPH_LAUNCH) replayed_nodes_.push_back(work);
    return work;
}

const Kernel& Process::kernel_of(const Call& launch) {
    if (const auto known = kernels_.find(launch.handle); known != kernels_.end()) return known->second;
    incidents_.send("kernel", launch.handle);  // Python replies with `define_kernel`
    return kernels_[launch.handle];
}

void Process::queue_launch(const Event& event) {
    const Kernel& kernel = kernel_of(event);
    const WorkPtr work = begin_work(event);
    work->incident_key = hash_of(event.op, event.flags, event.stack, event.node_stack, event.api, event.handle);
    opaque_before_observed_ = last_opaque_launch_;
    if (!kernel.is_plain || event.flags & UNSEEN || has_pointers_in_symbols_) last_opaque_launch_ = event.seq;
    if (event.flags & UNSEEN) incidents_.raise("unseen_arguments", 0, event);
    resolve_arguments(*work, kernel);
    if (event.value) {
        is_deep_ = true;
        const std::vector<Access> given = work->accesses;
        observed_ = work.get();
        incidents_.send("footprint", work);  // Python replies with `observe`
        observed_ = nullptr;
        if (event.flags & SAMPLED) lessons_.learn(*work, given);
    } else if (event.flags & SAMPLED) {
        lessons_.recall(*work, kernel);
    }
    check(work);
    write_row(*work);
}

void Process::resolve_arguments(Work& work, const Kernel& kernel) {
    const auto& parameters = kernel.parameters;
    std::vector<Access>& found = scratch_accesses_;
    for_each_pointer(work.payload, kernel, [&](uint64_t address, int32_t index, uint8_t traits) {
        BufferPtr buffer = memory_.resolve(address);
        if (!buffer) return;
        if (!buffer->freed) {
            const Extent rest{address, buffer->end() - address};
            found.push_back({std::move(buffer), rest, bool(traits & WRITABLE), index, traits});
            return;
        }
        // A word in a struct may be stale. The second of a (begin, end) pair points just past a buffer that is live.
        const bool ends_range = !found.empty() && found.back().buffer->end() == address &&
                                parameters[found.back().parameter].type == parameters[index].type;
        if (!(traits & STRUCT) && !ends_range)
            work.stale_arguments.push_back({index, buffer, address == buffer->address});
    });
    work.accesses.assign(std::make_move_iterator(found.begin()), std::make_move_iterator(found.end()));
    found.clear();

    if (is_in_whole_replay_) return;
    scratch_ids_.clear();
    for (const Access& access : work.accesses) scratch_ids_.push_back(access.buffer->id);
    std::sort(scratch_ids_.begin(), scratch_ids_.end());
    uint64_t previous = 0;
    for (const uint64_t id : scratch_ids_)
        if (std::exchange(previous, id) != id) rows.uses.add(work.id, id, ARGUMENT, 0, 0);
}

// "This work reads and writes these ranges", in the place of what its arguments suggest.
void Process::observe(const Words& words) {
    constexpr size_t FACTS = 5, WORDS_PER_ACCESS = 9;
    if (!observed_ || words.size() < FACTS) throw std::invalid_argument("no launch is being observed");
    Work& work = *observed_;
    const bool is_whole = words[0], explains_arguments = words[1], reached_nothing_else = words[2], erred = words[3];
    const uint64_t seen_count = words[4];  // the rest are only possible
    work.is_observed = is_whole;
    if (explains_arguments) work.stale_arguments.clear();
    if (reached_nothing_else) last_opaque_launch_ = opaque_before_observed_;
    if (erred) last_mistake_ = work.call.seq;
    // A tensor copy may have written what no patch sees.
    for (const Access& argument : work.accesses) argument.buffer->may_be_written |= is_whole && argument.traits & LARGE;

    const auto& parameters = kernels_[work.call.handle].parameters;
    std::map<std::pair<uint64_t, uint8_t>, std::pair<uint64_t, uint64_t>> bounds;  // by buffer and mode
    work.accesses.clear();
    for (size_t at = FACTS, index = 0; at + WORDS_PER_ACCESS <= words.size(); at += WORDS_PER_ACCESS, index++) {
        const uint64_t* word = &words[at];
        uint64_t address = word[0];
        BufferPtr buffer = memory_.resolve(address);
        if (!buffer || buffer->freed) continue;
        const auto parameter = int32_t(word[6]);
        const uint8_t traits = parameter == NO_PARAMETER               ? uint8_t(EXACT)
                               : size_t(parameter) < parameters.size() ? parameters[parameter].traits
                                                                       : uint8_t(STRUCT);
        const Access access{
            buffer,          {word[1], word[2], word[3], 1, word[4]}, bool(word[5]), parameter, traits, bool(word[8]),
            int32_t(word[7])};
        work.accesses.push_back(access);
        if (index >= seen_count || !buffer->id) continue;
        const uint8_t mode = access.atomic ? READ | WRITTEN : access.writes ? WRITTEN : READ;
        auto& [begin, end] = bounds.try_emplace({buffer->id, mode}, UINT64_MAX, 0).first->second;
        begin = std::min(begin, access.extent.begin - buffer->address);
        end = std::max(end, access.extent.end() - buffer->address);
    }
    for (const auto& [key, range] : bounds) rows.uses.add(work.id, key.first, key.second, range.first, range.second);
}

std::vector<Operand> Process::operands_of(const Event& event) const {
    if (!is_one_of(event.op, Op::COPY, Op::MEMSET)) return {};
    const Shape shape = event.payload.size() == sizeof(Shape) ? read_unaligned<Shape>(event.payload.data())
                                                              : Shape{event.size, 1, 1, 0, 0, 0, 0};
    const Sides sides = Sides::unpack(event.value);
    std::vector<Operand> operands;
    operands.reserve(2);
    auto add = [&](uint64_t address, uint64_t pitch, uint64_t slice, Side declared, Side actual) {
        const auto array = declared == Side::ARRAY ? memory_.arrays.find(address) : memory_.arrays.end();
        BufferPtr buffer = declared != Side::ARRAY         ? memory_.resolve(address)
                           : array != memory_.arrays.end() ? array->second
                                                           : NO_BUFFER;
        const bool is_live = buffer && !buffer->freed;
        operands.push_back({operands.empty(),
                            {address, shape.width, shape.height, shape.depth, pitch, slice},
                            declared,
                            actual,
                            buffer,
                            is_live,
                            is_live ? buffer->kind : kind_by_side(declared, actual)});
    };
    add(event.address, shape.destination_pitch, shape.destination_slice, sides.declared_destination,
        sides.actual_destination);
    if (event.op == Op::COPY)
        add(event.source, shape.source_pitch, shape.source_slice, sides.declared_source, sides.actual_source);
    return operands;
}

// A blocking copy between two devices follows all earlier work on both, and precedes all later work. Two contexts
// count as two devices.
std::vector<Context*> Process::serialized_with(const Event& event, const std::vector<Operand>& operands) {
    if (event.op != Op::COPY || event.flags & ASYNC) return {};
    const Operand &destination = operands.front(), &source = operands.back();
    if (destination.kind != Kind::DEVICE || source.kind != Kind::DEVICE) return {};
    std::vector<Context*> contexts{&context(event.context)};
    for (const Operand& operand : operands)
        if (operand.is_live && operand.buffer->context->number && operand.buffer->context != contexts.front())
            contexts.push_back(operand.buffer->context);
    return event.flags & WHOLE_CONTEXT || contexts.size() > 1 ? contexts : std::vector<Context*>();
}

void Process::queue_transfer(const Event& event) {
    std::vector<Operand> operands = operands_of(event);
    const std::vector<Context*> peers = serialized_with(event, operands);
    for (Context* peer : peers) ordering_.wait(stream(event)->clock, all_work_of(*peer));
    const WorkPtr work = begin_work(event);
    for (Context* peer : peers)
        for (Context* each : with_green_contexts(*peer))
            ordering_.wait_in_context(*each->clock, work->point.with_itself());
    work->operands = std::move(operands);
    const Operand &destination = work->operands.front(), &source = work->operands.back();
    if (event.op == Op::COPY) work->direction = direction_of(source, destination);
    work->incident_key = hash_of(event.op, event.flags, event.stack, event.node_stack, event.api, event.value,
                                 bit_width(event.size), destination.kind, source.kind);
    has_pointers_in_symbols_ |= event.size >= sizeof(uint64_t) && destination.kind != Kind::PAGEABLE &&
                                !(destination.is_live && destination.buffer->id);
    work->accesses.reserve(2);
    for (const Operand& operand : work->operands) {
        if (!operand.is_live || operand.buffer->origin == Origin::ARRAY || !event.size) continue;
        if (operand.buffer->origin != Origin::VIRTUAL) {
            work->accesses.push_back({operand.buffer, operand.extent, operand.is_destination});
            continue;
        }
        // Virtual-memory mappings that adjoin are one range to the program.
        for (const BufferPtr& part : memory_.live.overlapping(operand.extent.begin, operand.extent.end()))
            work->accesses.push_back({part, operand.extent, operand.is_destination});
    }
    // A table of pointers to all the blocks of a pile is how a concatenation reads them. One upload that goes to the
    // same place again and again is none, though a growing pile passes its size.
    if (work->direction == Direction::HOST_TO_DEVICE &&
        !(destination.is_live && std::exchange(destination.buffer->last_upload_size, event.size) == event.size))
        for (Pile* pile : large_block_piles_) pile->was_listed |= event.size == pile->count * sizeof(uint64_t);
    check(work);
    write_row(*work);
    if (!(event.flags & NODE)) finish_blocking_transfer(*work);
}

// Completes what is over when the call returns.
void Process::finish_blocking_transfer(const Work& work) {
    const Kind destination = work.operands.front().kind, source = work.operands.back().kind;
    bool finishes = false, is_staged = false;
    if (work.call.flags & ASYNC) {
        // The driver stages pageable memory, and does host-to-host copies on the spot.
        finishes =
            work.call.op == Op::COPY && (destination == Kind::PAGEABLE || work.direction == Direction::HOST_TO_HOST);
    } else {
        is_staged = destination == Kind::DEVICE && source == Kind::PAGEABLE;  // its last piece may be under way
        finishes = blocking_calls_finish_ || !(is_staged || (destination == Kind::DEVICE && source == Kind::DEVICE));
        for (const Access& access : work.accesses)
            finishes |= (access.buffer->segment ? access.buffer->segment : access.buffer)->blocking_calls_finish;
    }
    if (!finishes && !is_staged) return;
    const VectorClock covers = work.point.follows.with(work.point.clock, work.point.tick - !finishes);
    ordering_.complete(covers);
    remember_wait({work.call, covers, work.stream});
}

void Process::queue_host_function(const Event& event) {
    if (!event.handle) return order_invisibly(event, true);  // a graph's, whose run is not reported
    if (!(event.flags & ENTRY) && open_calls_.count(event.thread)) return;
    write_row(*(host_functions_[event.handle] = begin_work(event)));
}

Effect effect_of(const Work& work) {
    const Call& call = work.call;
    Effect effect{call.op == Op::LAUNCH ? uint32_t(call.handle) : 0,
                  is_one_of(call.op, Op::LAUNCH, Op::COPY, Op::MEMSET) ? call.size : 0};
    auto end = [&](size_t index, uint64_t& id, Kind& kind) {
        if (index >= work.operands.size()) return;
        id = work.operands[index].is_live ? work.operands[index].buffer->id : 0;
        kind = work.operands[index].kind;
    };
    end(0, effect.destination, effect.destination_kind);
    end(1, effect.source, effect.source_kind);
    return effect;
}

void Process::write_row(const Work& work, uint32_t graph) {
    if (is_in_whole_replay_ && !graph) return;
    const Call& call = work.call;
    const Effect e = effect_of(work);
    rows.work.add(work.id, work.stream->context->id, call.thread, work.stream->id, call.op, call.api, call.stack,
                  call.correlation, call.start, call.end, e.kernel, e.size, work.direction, e.source, e.source_kind,
                  e.destination, e.destination_kind, graph);
}

}  // namespace gpuinspect::core
