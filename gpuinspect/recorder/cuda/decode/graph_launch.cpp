// A graph is described as ordinary operations: each chain of nodes gets a stream, and each edge between chains an
// event. That is written once, and a replay is then a single record.
#include "graph_launch.h"

#include <algorithm>

#include "core/spool.h"
#include "cuda/gpu_times.h"
#include "deep/deep.h"
#include "guard/guard.h"
#include "kernels.h"

namespace gpuinspect {
namespace {

constexpr uint64_t STARTED = 0, FINISHED = 1, FIRST_NODE = 2;  // the numbers of a graph's made-up events

bool is_own_edge(const Record& step) {
    return (step.op == Op::EVENT_RECORD || step.op == Op::STREAM_WAIT_EVENT) && step.handle & GRAPH_BRANCH;
}

// Whether it uses memory that the host can reach, or orders something outside the graph.
bool concerns_guard(const Operation& step) {
    const Record& record = step.record;
    if (record.op == Op::LAUNCH) return kernels::has_host_argument(step);
    if (record.op == Op::COPY || record.op == Op::MEMSET)
        return guard::is_page_locked(record.address) || guard::is_page_locked(record.source);
    return record.op != Op::ALLOCATE && record.op != Op::FREE && !is_own_edge(record);
}

Operation& add_step(Call& call, const Operation& step, uint64_t launch_stream) {
    Operation& added = call.operations.add(step.record.op) = step;
    if (!added.record.stream) added.record.stream = launch_stream;
    return added;
}

}  // namespace

Operation graph_step(Op op, uint64_t handle) {
    Operation operation;
    operation.record.op = op;
    operation.record.flags = ASYNC | NODE;
    operation.record.handle = handle;
    return operation;
}

std::vector<Node>& Executable::nodes_to_change() {
    defined_at_loss_ = guard_version_ = std::nullopt;
    return nodes_;
}

// Those of the first chain have no stream: it is the launch's own.
std::vector<Operation> Executable::steps() const {
    std::vector<Operation> steps;
    auto add = [&](size_t chain, const Operation& step) {
        steps.emplace_back(step).record.stream = chain ? made_up_handle(chain) : 0;
    };
    auto record = [&](size_t chain, uint64_t event) {
        add(chain, graph_step(Op::EVENT_RECORD, made_up_handle(event)));
    };
    auto wait = [&](size_t chain, uint64_t event) {
        add(chain, graph_step(Op::STREAM_WAIT_EVENT, made_up_handle(event)));
    };
    wait(0, FINISHED);  // a launch follows the earlier launches of the same executable, on whatever stream
    if (chains_ > 1) record(0, STARTED);
    for (size_t chain = 1; chain < chains_; chain++) wait(chain, STARTED);
    for (size_t i = 0; i < nodes_.size(); i++) {
        const Node& node = nodes_[i];
        for (const size_t earlier : node.waits) wait(node.chain, FIRST_NODE + earlier);
        if (node.enabled)
            for (const Operation& step : node.steps) add(node.chain, step);
        if (node.awaited) record(node.chain, FIRST_NODE + i);
    }
    for (size_t chain = 1; chain < chains_; chain++) {
        record(chain, FINISHED);
        wait(0, FINISHED);
    }
    record(0, FINISHED);
    return steps;
}

// Most graphs work on device memory alone, and then only their place in the order matters to the guard.
const std::vector<Operation>& Executable::steps_for_guard() {
    if (const uint64_t version = guard::allocations_version(); guard_version_ != version) {
        guard_version_ = version;
        const std::vector<Operation> all = steps();
        guard_steps_ = {all.front(), all.back()};
        if (std::any_of(all.begin(), all.end(), concerns_guard)) {
            guard_steps_.clear();
            std::copy_if(all.begin(), all.end(), std::back_inserter(guard_steps_),
                         [](const Operation& step) { return is_own_edge(step.record) || concerns_guard(step); });
        }
    }
    return guard_steps_;
}

void Executable::add_launch(Call& call, uint64_t stream) {
    if (deep::hooks) {  // every kernel of every replay has a footprint of its own
        for (const Operation& step : steps()) add_step(call, step, stream);
        return;
    }
    if (defined_at_loss_ != spool::lost()) {
        const std::vector<Operation> all = steps();
        add_step(call, graph_step(Op::GRAPH_DEFINE, serial_), stream).record.size = all.size();
        for (const Operation& step : all) add_step(call, step, 0).record.flags |= VOID;
    }
    Record& launch = add_step(call, graph_step(Op::GRAPH_LAUNCH, serial_), stream).record;
    if (gpu_times::times_graph_nodes()) launch.flags |= NODES_TIMED;
    for (const Operation& step : steps_for_guard()) add_step(call, step, stream).is_for_guard_only = true;
    call.scratch = spool::lost();
}

void Executable::launched(Call& call) {
    if (deep::hooks || call.operations.empty() || call.first().flags & VOID) return;
    was_launched_ = true;
    if (call.first().op == Op::GRAPH_DEFINE) defined_at_loss_ = call.scratch;
}

void Executable::add_destruction(Call& call) const {
    if (was_launched_) call.add(Op::GRAPH_DESTROY).handle = serial_;
}

}  // namespace gpuinspect
