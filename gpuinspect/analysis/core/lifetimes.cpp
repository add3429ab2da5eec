// Buffers coming and going: the driver's allocations, and the blocks that pools carve out of those.
#include "process.h"

namespace gpuinspect::core {
namespace {

constexpr uint64_t LARGEST = INT64_MAX;
constexpr size_t MOST_REPLACED = 16, MOST_USERS = 4, MOST_FREED_SINCE_WORK = 1'000'000;
constexpr uint64_t LARGE_PILE = 16, LARGE_ALLOCATION = 128 << 20;

bool is_possible(const Call& call) { return call.size && saturating_add(call.address, call.size) <= LARGEST; }

Kind kind_of(const Call& call, Origin origin) {
    if (is_one_of(origin, Origin::PINNED, Origin::REGISTERED)) return call.flags & MAPPED ? Kind::MAPPED : Kind::PINNED;
    if (origin == Origin::MANAGED || (is_one_of(origin, Origin::STREAM_ORDERED, Origin::SYMBOL) && call.flags & MAPPED))
        return Kind::MANAGED;
    return call.flags & ON_HOST ? Kind::PINNED : Kind::DEVICE;
}

}  // namespace

BufferPtr Process::new_buffer(const Call& call, bool is_own, Origin origin, Kind kind, Context& own) {
    return Ref<Buffer>::make(is_own ? ++ids_.buffer : uint64_t(0), ++buffer_count_, call.address, call.size, origin,
                             kind, &own, call, work_count_);
}

void Process::allocate(const Call& call) {
    if (!call.address || !is_possible(call) || call.value >= uint64_t(Origin::BLOCK)) return;
    const auto origin = Origin(call.value);
    Context& own = context(call.context);
    const bool is_own = !is_one_of(origin, Origin::SYMBOL, Origin::IMPORTED);
    std::vector<BufferPtr> overlapped;
    if (origin != Origin::ARRAY) overlapped = memory_.live.overlapping(call.address, call.address + call.size);
    for (const BufferPtr& other : overlapped)
        if (!is_own && (other->id || other->address == call.address)) return;
    // Another thread's free has not returned yet, or a graph is launched again.
    Call implied_free = call;
    implied_free.op = Op::FREE;
    for (const BufferPtr& stale : overlapped) release(stale, implied_free);

    const BufferPtr buffer = new_buffer(call, is_own, origin, kind_of(call, origin), own);
    buffer->is_shared_outside = !is_own;
    // The host stores into a managed variable without a call.
    has_pointers_in_symbols_ |= origin == Origin::SYMBOL && call.flags & MAPPED && call.size >= sizeof(uint64_t);
    if (call.flags & ASYNC) {
        buffer->ready_on = stream(call);
        buffer->ready = ordering_.enqueue(buffer->ready_on->clock);
    }
    if (origin == Origin::ARRAY)
        memory_.arrays[call.address] = buffer, memory_.version++;
    else
        memory_.add(buffer);
    if (origin == Origin::IMPORTED && call.handle) import_uses_[{call.handle, call.stack}] = call;
    if (!is_own) return;
    if (!own.first_use) {
        own.first_use = call;
        context_changed(own, own.has_row ? nullptr : &call);
    }
    allocated(buffer);
    if (call.size >= LARGE_ALLOCATION)
        incidents_.raise("large_allocation", hash_of(call.stack, call.size / LARGE_ALLOCATION), buffer);
}

void Process::allocate_block(const Call& call) {
    if (!is_possible(call) || call.handle > LARGEST) return;
    // A pool mostly hands out the very block that it got back.
    BufferOwner* const same = memory_.blocks.starting_at(call.address);
    const bool fits = same && call.size <= (*same)->size;
    BufferPtr segment = fits ? (*same)->segment : enter_segment(call);
    if (!segment) return;
    const BufferPtr block = new_buffer(call, true, Origin::BLOCK, segment->kind, *segment->context);
    block->pool = call.api;
    block->segment = std::move(segment);
    guess_role(block);

    // The pool hands memory on at once, trusting the next owner to be on the same stream.
    auto inherit = [&](BufferOwner earlier) {
        const auto& uses = earlier->uses;
        auto is_unfinished = [&](auto& use) { return !ordering_.is_finished(use.clock, use.tick); };
        if (earlier->address < block->end() && block->address < earlier->end() &&
            std::any_of(uses.begin(), uses.end(), is_unfinished))
            block->replaced.push_back(std::move(earlier));
    };
    auto evict = [&](BufferOwner earlier) {
        if (!earlier->freed) release(earlier.get(), call);
        earlier->is_evicted = true;
        for (BufferOwner& older : std::exchange(earlier->replaced, {})) inherit(std::move(older));
        inherit(std::move(earlier));
    };
    if (fits) {
        evict(std::exchange(*same, BufferOwner(block)));
    } else {
        for (const BufferPtr& earlier : memory_.blocks.overlapping(block->address, block->end()))
            evict(*memory_.blocks.take(*earlier));
        memory_.blocks.add(BufferOwner(block));
    }
    if (auto& replaced = block->replaced; replaced.size() > MOST_REPLACED)
        replaced.erase(replaced.begin(), replaced.end() - MOST_REPLACED);
    memory_.expect_soon(block);
    allocated(block);
}

BufferPtr Process::enter_segment(const Call& call) {
    const BufferPtr& segment = memory_.live.find(call.address);
    if (!segment || !call.api) return nullptr;
    auto enter = [&](Buffer& part) {
        if (part.pool) return;
        part.pool = call.api;
        memory_.version++;
        write_row(part);
    };
    enter(*segment);
    // An expandable segment is many mappings, and a block may span them.
    if (const uint64_t end = call.address + call.size; end > segment->end())
        for (const BufferPtr& part : memory_.live.overlapping(call.address, end)) enter(*part);
    return segment;
}

void Process::allocated(const BufferPtr& buffer) {
    write_row(*buffer);
    Pile& pile = (buffer->segment ? block_piles_ : allocation_piles_)[buffer->allocated.stack];
    if (!pile.version) pile.began = buffer->allocated.start;
    pile.count++;
    pile.bytes += buffer->size;
    pile.version++;
    if (buffer->segment && pile.count >= LARGE_PILE && !std::exchange(pile.was_large, true))
        large_block_piles_.push_back(&pile);
    if (!short_of_memory_.empty() && short_of_memory_.erase(buffer->allocated.thread))
        incidents_.send("allocation_after_shortage", buffer);
}

std::vector<BufferPtr> Process::targets_of_free(const Call& call) const {
    if (call.has_origin(Origin::VIRTUAL))
        return memory_.live.overlapping(call.address, saturating_add(call.address, call.size));
    const BufferPtr* buffer = &memory_.live.find(call.address);
    if (call.has_origin(Origin::ARRAY)) {
        const auto array = memory_.arrays.find(call.address);
        buffer = array == memory_.arrays.end() ? &NO_BUFFER : &array->second;
    }
    return *buffer && !(*buffer)->freed ? std::vector{*buffer} : std::vector<BufferPtr>();
}

void Process::free(const Call& call) {
    finish_wait(call);
    const StreamPtr on = call.flags & ASYNC ? stream(call) : nullptr;
    const Point point = on ? ordering_.enqueue(on->clock) : Point{};
    const auto open = open_calls_.find(call.thread);
    const bool was_entered = open != open_calls_.end() && open->second.call.op == Op::FREE;
    for (const BufferPtr& buffer : was_entered ? open->second.being_freed : targets_of_free(call)) {
        if (on && !(call.flags & NODE)) check_free(buffer, call, on, point);
        if (!on && is_one_of(buffer->origin, Origin::STREAM_ORDERED, Origin::VIRTUAL)) check_free(*buffer, call);
        release(buffer, call);
    }
}

void Process::release(const BufferPtr& buffer, const Call& call) {
    const bool was_live = !std::exchange(buffer->freed, call);
    if (buffer->segment && was_live) correct_role(*buffer, call);
    write_row(*buffer);
    if (!was_live) return;
    if (buffer->segment) {
        if (call.op == Op::BLOCK_FREE && call.flags & COLLECTED) {
            Pile& pile = block_piles_[buffer->allocated.stack];
            if (std::exchange(pile.collection, call.value) != call.value) pile.collected = 0;
            if (++pile.collected == LARGE_PILE) incidents_.send("collected_pile", buffer, pile.count, pile.bytes);
        }
        if (blocks_freed_since_work_.size() >= MOST_FREED_SINCE_WORK) drop_freed_blocks();
        return blocks_freed_since_work_.push_back(buffer);
    }
    if (buffer->is_exported) incidents_.send("export_freed", buffer);
    check_copied_part(buffer);
    if (buffer->pool)
        for (const BufferPtr& block : memory_.live_blocks(buffer->address, buffer->end())) release(block, call);
    // Registered memory is ordinary memory again, and an import may have been opened twice.
    if (buffer->origin == Origin::ARRAY)
        memory_.version++;
    else
        memory_.remove(*buffer, buffer->id && buffer->origin != Origin::REGISTERED);
    if (!buffer->id) return;
    // A reset at the end tidies up, but the buffers have piled up all the same.
    if (buffer->died_with_context()) return died_with_context_.push_back(buffer);
    Pile& pile = allocation_piles_[buffer->allocated.stack];
    pile.count--;
    pile.bytes -= buffer->size;
    pile.version++;
}

void Process::drop_freed_blocks() {
    for (const BufferPtr& block : blocks_freed_since_work_) {
        Pile& pile = block_piles_[block->allocated.stack];
        pile.count--;
        pile.bytes -= block->size;
    }
    blocks_freed_since_work_.clear();
}

void Process::destroy_context(const Call& call) {
    Context& own = context(call.context);
    own.destroyed = call;
    ordering_.retire_context(*own.clock);
    std::vector<StreamKey> keys;
    for (const auto& [key, stream] : streams_)
        if (stream->context == &own) keys.push_back(key);
    for (const StreamKey& key : keys) retire_stream(key);
    context_changed(own, &call);
    for (const BufferPtr& buffer : memory_.live_allocations())
        if (buffer->context == &own && !is_one_of(buffer->origin, Origin::STREAM_ORDERED, Origin::VIRTUAL))
            release(buffer, call);
}

void Process::share_outside(uint64_t address) {
    if (const BufferPtr& buffer = memory_.live.find(address)) buffer->is_shared_outside = true;
}

// A context's flag counts for all, since it may be set before that context exists. That can only hide a race.
void Process::make_blocking_calls_finish(uint64_t address) {
    if (!address)
        blocking_calls_finish_ = true;
    else if (const BufferPtr& buffer = memory_.live.find(address))
        buffer->blocking_calls_finish = buffer->is_shared_outside = true;  // RDMA libraries set this
}

// A thread other than the allocating one uses the buffer, in the buffer's own context.
void Process::add_user(const BufferPtr& buffer, const Call& call) {
    auto& users = buffer->users;
    if (!buffer->id || users.size() == MOST_USERS || std::count(users.begin(), users.end(), call.thread)) return;
    users.push_back(call.thread);
    write_row(*buffer);
    if (first_handover_.try_emplace(buffer->allocated.stack, buffer->id).first->second == buffer->id)
        incidents_.send("handover", buffer, call);
}

// In the place of its earlier row if that has not been taken, so that a short life takes one row and not two.
void Process::write_row(Buffer& buffer, int64_t process_end) {
    if (!buffer.id) return;
    auto& table = buffer.segment ? rows.blocks : rows.allocations;
    if (std::exchange(buffer.row_generation, table.generation()) != table.generation()) buffer.row = table.size();
    uint32_t remark = 0;
    if (!buffer.users.empty() || buffer.died_with_context() || process_end != NO_TIME) {
        const auto context = buffer.died_with_context() ? std::optional(buffer.context->number) : std::nullopt;
        std::vector<uint32_t> threads = buffer.users;
        if (!threads.empty()) threads.insert(threads.begin(), buffer.allocated.thread);
        const DerivedRows::Remark facts{threads, context, process_end != NO_TIME};
        remark = rows.remarks.try_emplace(facts, rows.remarks.size() + 1).first->second;
    }
    const Call& made = buffer.allocated;
    const auto& freed = buffer.freed;
    int64_t end = freed ? freed->start : process_end;
    if (freed || end != NO_TIME) end = std::max(end, made.end + (made.end < INT64_MAX));
    table.put(buffer.row, buffer.id, buffer.context->id, made.thread, buffer.kind, buffer.origin, buffer.address,
              buffer.segment ? made.handle : buffer.size, made.api, made.stack, made.end, end,
              freed ? freed->thread : 0, freed ? freed->stack : 0, remark, buffer.pool, buffer.role, buffer.module,
              buffer.tensor, buffer.segment ? buffer.segment->id : 0, buffer.size);
}

}  // namespace gpuinspect::core
