// Graph replays. A graph's nodes go through the checks like any other work. If that finds nothing, later replays only
// renew the uses of its buffers, until one of those is freed or contended.
#include <set>

#include "process.h"

namespace gpuinspect::core {
namespace {

bool is_own_edge(const Call& step) {
    return is_one_of(step.op, Op::EVENT_RECORD, Op::STREAM_WAIT_EVENT) && step.handle & GRAPH_BRANCH;
}

// Nothing outside can then tell one of the graph's nodes from another by waiting.
bool is_self_contained(const Call& step) {
    return is_one_of(step.op, Op::LAUNCH, Op::COPY, Op::MEMSET) || is_own_edge(step);
}

auto caller_of(const Call& call) { return std::tie(call.thread, call.context, call.stack, call.stream); }

bool is_gone(const Buffer& buffer) { return buffer.freed || buffer.is_evicted; }

void gather_buffers(CheckedGraph& graph) {
    using Range = std::tuple<uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t>;
    std::set<std::tuple<const Buffer*, ClockId, bool, bool, Range>> ranges;
    std::unordered_set<const Buffer*> watched;
    auto watch = [&](const BufferPtr& buffer) {
        if (buffer && watched.insert(buffer.get()).second) graph.buffers.emplace_back(buffer, bool(buffer->freed));
    };
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
        const Work& work = **node;
        for (const Access& access : work.accesses) {
            const bool by_kernel = work.call.op == Op::LAUNCH;
            if (ranges.emplace(access.buffer.get(), work.point.clock, by_kernel, access.writes, access.extent.fields())
                    .second)
                graph.last_accesses.emplace_back(&work, &access);
            if (access.traits & EXACT) watch(access.buffer);
        }
        for (const Operand& operand : work.operands) watch(operand.buffer);
        for (const StaleArgument& argument : work.stale_arguments) watch(argument.buffer);
    }
    std::reverse(graph.last_accesses.begin(), graph.last_accesses.end());
}

}  // namespace

void Process::define_graph(const Call& call) {
    Graph& graph = graphs_[call.handle];
    end_graph(graph, call);
    graph = {};
    graph.step_count = call.size;
    if (call.size) graphs_being_defined_[call.thread] = call.handle;
}

// False if the event is no part of a definition.
bool Process::add_graph_step(const Event& event) {
    const auto defining = graphs_being_defined_.find(event.thread);
    if (defining == graphs_being_defined_.end()) return false;
    Graph& graph = graphs_[defining->second];
    const bool is_step = event.flags & NODE && event.flags & VOID;
    if (is_step) graph.steps.emplace_back(event, event.payload);
    if (!is_step || graph.steps.size() >= graph.step_count) graphs_being_defined_.erase(defining);
    return is_step;
}

void Process::launch_graph(const Event& event) {
    const auto known = graphs_.find(event.handle);
    if (known == graphs_.end() || known->second.steps.size() != known->second.step_count ||
        known->second.steps.size() < 2)
        return void(incidents_.raise("undefined_graph", 0, event));
    Graph& graph = known->second;
    if (const auto own = executables_.find(event.handle); own != executables_.end())
        use_handle(HandleKind::EXECUTABLE, own->second, event);
    if (event.flags & NODES_TIMED) {
        for (size_t i = 0; i < graph.steps.size(); i++) run_step(graph, i, event);
        return;
    }
    // The first step waits for the previous replay, and the last one records the end of this one.
    is_in_whole_replay_ = true;
    last_work_id_++;
    run_step(graph, 0, event);
    const bool is_repeat = is_unchanged(graph, event);
    if (!is_repeat) check_graph(graph, event);
    const WorkPtr replay = begin_work(event);
    if (is_repeat) repeat_graph(graph, replay);
    write_row(*replay, graph.id);
    run_step(graph, graph.steps.size() - 1, event);
    is_in_whole_replay_ = false;
    replayed_nodes_.clear();
    replayed_captured_blocks_.clear();
}

void Process::run_step(const Graph& graph, size_t index, const Call& launch) {
    const auto& [step, payload] = graph.steps[index];
    if (!is_self_contained(step) && !is_one_of(step.op, Op::ALLOCATE, Op::FREE, Op::EVENT_RECORD, Op::STREAM_WAIT_EVENT,
                                               Op::STREAM_WAIT_UNKNOWN, Op::STREAM_SIGNAL, Op::HOST_FUNCTION))
        return;
    Event event{launch, payload};
    event.op = step.op;
    event.flags = step.flags & ~(VOID | ENTRY);
    event.stream = step.stream ? step.stream : launch.stream;
    std::tie(event.address, event.source, event.size, event.handle, event.node_stack) =
        std::tie(step.address, step.source, step.size, step.handle, step.node_stack);
    event.value = step.op == Op::LAUNCH ? 0 : step.value;
    step_ = index;
    apply(event);
    step_ = 0;
}

// Whether checking the nodes again would find nothing again.
bool Process::is_unchanged(const Graph& graph, const Call& launch) {
    const CheckedGraph* checked = graph.checked.get();
    if (!checked || caller_of(checked->launch) != caller_of(launch) || checked->memory_version != memory_.version ||
        checked->outcomes_version != incidents_.version() ||
        checked->had_pointers_in_symbols != has_pointers_in_symbols_)
        return false;
    for (const auto& [buffer, was_freed] : checked->buffers)
        if (buffer->is_evicted || bool(buffer->freed) != was_freed) return false;
    const Point point = ordering_.next_point(stream(launch)->clock);
    // Stray words in structs point at all sorts of blocks, which must not cost a check of every node.
    for (const PooledAddress& pooled : checked->pooled_addresses)
        if (const auto access = access_to_new_block(pooled))
            if (pooled.traits & EXACT || is_contended(*access, point)) return false;
    return std::none_of(checked->last_accesses.begin(), checked->last_accesses.end(), [&](auto& last) {
        return !is_gone(*last.second->buffer) && is_contended(*last.second, point);
    });
}

void Process::repeat_graph(const Graph& graph, const WorkPtr& replay) {
    replay->graph = graph.checked;
    for (const auto& [node, access] : graph.checked->last_accesses)
        if (!is_gone(*access->buffer)) note({replay, node, access});
    for (const PooledAddress& pooled : graph.checked->pooled_addresses) {
        const auto access = access_to_new_block(pooled);
        if (!access) continue;
        const WorkPtr node = WorkPtr::make(as_replayed(*pooled.node, *replay));
        node->accesses = {*access};
        access->buffer->may_be_written |= access->writes;
        note({node, node.get(), &node->accesses.front()});
    }
    if (graph.checked->has_opaque_kernel) last_opaque_launch_ = replay->call.seq;
}

std::optional<Access> Process::access_to_new_block(const PooledAddress& pooled) const {
    uint64_t address = pooled.address;
    const BufferPtr block = memory_.resolve(address);
    if (!block || block.get() == pooled.block.get() || (block->freed && !(pooled.traits & EXACT))) return std::nullopt;
    return Access{
        block, {address, block->end() - address}, bool(pooled.traits & WRITABLE), pooled.parameter, pooled.traits};
}

void Process::gather_pooled_addresses(CheckedGraph& graph) const {
    std::set<std::tuple<uint64_t, ClockId, uint8_t>> seen;
    for (auto latest = graph.nodes.rbegin(); latest != graph.nodes.rend(); ++latest) {
        const Work& node = **latest;
        auto add = [&](uint64_t address, int32_t parameter, uint8_t traits) {
            const BufferPtr& segment = memory_.live.find(address);
            if (!segment || !segment->pool || !seen.emplace(address, node.point.clock, traits).second) return;
            const BufferPtr& block = memory_.blocks.find(address);
            if (!block || block->freed || !(traits & EXACT))
                graph.pooled_addresses.push_back({&node, address, parameter, traits, block});
        };
        for (const Operand& operand : node.operands) add(operand.extent.begin, NO_PARAMETER, EXACT);
        if (node.call.op == Op::LAUNCH) for_each_pointer(node.payload, kernels_.at(node.call.handle), add);
    }
}

void Process::check_graph(Graph& graph, const Call& launch) {
    const uint64_t reports = incidents_.reports();
    const bool had_pointers_in_symbols = has_pointers_in_symbols_;
    for (size_t i = 1; i + 1 < graph.steps.size(); i++) run_step(graph, i, launch);
    if (!graph.id) write_nodes(graph, launch);
    graph.checked = nullptr;
    // A graph with a finding is checked every time, so that each occurrence is counted.
    if (reports != incidents_.reports() ||
        !std::all_of(graph.steps.begin(), graph.steps.end(), [](auto& step) { return is_self_contained(step.first); }))
        return;
    CheckedGraph checked{replayed_nodes_,
                         {},
                         {},
                         {},
                         launch,
                         memory_.version,
                         incidents_.version(),
                         had_pointers_in_symbols,
                         last_opaque_launch_ == launch.seq};
    gather_buffers(checked);
    std::unordered_set<const Buffer*> watched;
    for (const BufferPtr& block : replayed_captured_blocks_)
        if (watched.insert(block.get()).second) checked.buffers.emplace_back(block, false);
    gather_pooled_addresses(checked);
    graph.checked = Ref<const CheckedGraph>::make(std::move(checked));
}

void Process::write_nodes(Graph& graph, const Call& launch) {
    graph.id = std::max<uint32_t>(++ids_.graph, 1);
    graph.first_replay = launch.start;
    rows.graphs.add(graph.id, launch.start, NO_TIME);
    std::set<uint64_t> buffers;
    for (const WorkPtr& node : replayed_nodes_) {
        const Effect e = effect_of(*node);
        rows.graph_nodes.add(graph.id, node->call.stream == launch.stream ? 0 : node->stream->id, node->call.op,
                             node->call.node_stack, e.kernel, e.size, node->direction, e.source, e.source_kind,
                             e.destination, e.destination_kind);
        for (const Access& access : node->accesses) buffers.insert(access.buffer->id);
    }
    buffers.erase(0);
    for (const uint64_t buffer : buffers) rows.graph_uses.add(graph.id, buffer);
}

void Process::end_graph(const Graph& graph, const Call& call) {
    if (graph.id) rows.graphs.add(graph.id, graph.first_replay, call.start);
}

void Process::destroy_graph(const Call& call) {
    const auto graph = graphs_.extract(call.handle);
    if (!graph) return;
    end_graph(graph.mapped(), call);
    for (const auto& [step, payload] : graph.mapped().steps) {
        if (step.stream & GRAPH_BRANCH) retire_stream({step.stream, 0, 0});
        if (is_own_edge(step)) records_.erase(step.handle);
    }
}

}  // namespace gpuinspect::core
