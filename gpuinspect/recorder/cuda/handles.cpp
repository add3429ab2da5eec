#include "handles.h"

#include <cupti.h>

#include <atomic>
#include <cstring>

#include "core/intern.h"
#include "core/readable.h"
#include "core/spool.h"

namespace gpuinspect::handles {
namespace {

constexpr size_t INNERMOST_STACK_WORDS = 64;

// A later one takes the place of an earlier one, which is then forgotten.
struct Destroyed {
    std::atomic<uint64_t> handle, time;
    std::atomic<uint32_t> stack;
    std::atomic<HandleKind> kind;
};
Destroyed destroyed[4096];

Destroyed& slot_of(uint64_t handle) { return destroyed[intern::mix(0, handle) % std::size(destroyed)]; }

bool is_destroyed(HandleKind kind, uint64_t handle) {
    const Destroyed& slot = slot_of(handle);
    return handle > PER_THREAD_STREAM && slot.handle.load(std::memory_order_acquire) == handle && slot.kind == kind;
}

// The first that is destroyed.
std::pair<HandleKind, uint64_t> find_destroyed(const Call& call) {
    for (const auto& [kind, offset] : call.api->handles) {
        uint64_t handle = 0;
        if (call.raw_parameters) memcpy(&handle, static_cast<const char*>(call.raw_parameters) + offset, sizeof handle);
        if (is_destroyed(kind, handle)) return {kind, handle};
    }
    for (const Operation& operation : call.operations)
        if (is_destroyed(HandleKind::STREAM, operation.record.stream))
            return {HandleKind::STREAM, operation.record.stream};
    return {};
}

uint64_t handle_of(const Record& record) {
    return record.op == Op::STREAM_CREATE || record.op == Op::STREAM_DESTROY ? record.stream : record.handle;
}

void write_use(HandleKind kind, uint64_t handle, const Record& common) {
    Record record = common;
    record.op = Op::DESTROYED_HANDLE;
    record.end = record.start;
    record.value = uint64_t(kind);
    record.handle = handle;
    record.node_stack = slot_of(handle).stack;
    record.size = record.start - std::min(record.start, slot_of(handle).time.load());
    spool::write(record);
}

}  // namespace

// The driver's streams are not listed: its calls are decoded, and that finds them.
std::vector<HandleParameter> parameters_of(const std::string& call) {
#define HAS(name, version, kind, member)                                      \
    {                                                                         \
        #name, { HandleKind::kind, offsetof(name##version##_params, member) } \
    }
    static const auto& table = *new std::unordered_multimap<std::string, HandleParameter>{
        HAS(cudaStreamSynchronize, _v3020, STREAM, stream),
        HAS(cudaStreamQuery, _v3020, STREAM, stream),
        HAS(cudaStreamDestroy, _v5050, STREAM, stream),
        HAS(cudaStreamWaitEvent, _v3020, STREAM, stream),
        HAS(cudaStreamWaitEvent, _v3020, EVENT, event),
        HAS(cudaStreamAddCallback, _v5000, STREAM, stream),
        HAS(cudaStreamBeginCapture, _v10000, STREAM, stream),
        HAS(cudaLaunchKernel, _v7000, STREAM, stream),
        HAS(cudaLaunchCooperativeKernel, _v9000, STREAM, stream),
        HAS(cudaLaunchHostFunc, _v10000, STREAM, stream),
        HAS(cudaMemcpyAsync, _v3020, STREAM, stream),
        HAS(cudaMemcpy2DAsync, _v3020, STREAM, stream),
        HAS(cudaMemcpy3DAsync, _v3020, STREAM, stream),
        HAS(cudaMemcpyPeerAsync, _v4000, STREAM, stream),
        HAS(cudaMemcpyToSymbolAsync, _v3020, STREAM, stream),
        HAS(cudaMemcpyFromSymbolAsync, _v3020, STREAM, stream),
        HAS(cudaMemsetAsync, _v3020, STREAM, stream),
        HAS(cudaMemset2DAsync, _v3020, STREAM, stream),
        HAS(cudaMallocAsync, _v11020, STREAM, hStream),
        HAS(cudaFreeAsync, _v11020, STREAM, hStream),
        HAS(cudaEventRecord, _v3020, STREAM, stream),
        HAS(cudaEventRecord, _v3020, EVENT, event),
        HAS(cudaEventRecordWithFlags, _v11010, STREAM, stream),
        HAS(cudaEventRecordWithFlags, _v11010, EVENT, event),
        HAS(cudaEventSynchronize, _v3020, EVENT, event),
        HAS(cudaEventQuery, _v3020, EVENT, event),
        HAS(cudaEventDestroy, _v3020, EVENT, event),
        HAS(cudaGraphLaunch, _v10000, STREAM, stream),
        HAS(cudaGraphLaunch, _v10000, EXECUTABLE, graphExec),
        HAS(cudaGraphInstantiate, _v12000, GRAPH, graph),
        HAS(cudaGraphExecDestroy, _v10000, EXECUTABLE, graphExec),
        HAS(cudaGraphDestroy, _v10000, GRAPH, graph),
        HAS(cuStreamWaitEvent, , EVENT, hEvent),
        HAS(cuEventRecord, , EVENT, hEvent),
        HAS(cuEventRecordWithFlags, , EVENT, hEvent),
        HAS(cuEventSynchronize, , EVENT, hEvent),
        HAS(cuEventQuery, , EVENT, hEvent),
        HAS(cuEventElapsedTime, _v2, EVENT, hStart),
        HAS(cuEventElapsedTime, _v2, EVENT, hEnd),
        HAS(cuEventDestroy, _v2, EVENT, hEvent),
        HAS(cuGraphLaunch, , EXECUTABLE, hGraph),
        HAS(cuGraphUpload, , EXECUTABLE, hGraph),
        HAS(cuGraphExecUpdate, _v2, EXECUTABLE, hGraphExec),
        HAS(cuGraphExecUpdate, _v2, GRAPH, hGraph),
        HAS(cuGraphExecKernelNodeSetParams, _v2, EXECUTABLE, hGraphExec),
        HAS(cuGraphExecDestroy, , EXECUTABLE, hGraphExec),
        HAS(cuGraphInstantiateWithFlags, , GRAPH, hGraph),
        HAS(cuGraphInstantiateWithParams, , GRAPH, hGraph),
        HAS(cuGraphClone, , GRAPH, originalGraph),
        HAS(cuGraphDestroy, , GRAPH, hGraph),
    };
#undef HAS
    std::vector<HandleParameter> found;
    for (auto [next, end] = table.equal_range(call); next != end; ++next) found.push_back(next->second);
    return found;
}

bool has_destroyed(const Call& call) { return find_destroyed(call).second; }

bool check(const Call& call, const Record& common) {
    const auto [kind, handle] = find_destroyed(call);
    if (!handle) return false;
    write_use(kind, handle, common);
    return true;
}

void check_crash(const ucontext_t* context, const Record& crash) {
    uint64_t words[REG_RSP + INNERMOST_STACK_WORDS] = {};  // the general registers come before RSP
    memcpy(words, context->uc_mcontext.gregs, REG_RSP * sizeof *words);
    read_if_mapped(context->uc_mcontext.gregs[REG_RSP], words + REG_RSP, INNERMOST_STACK_WORDS * sizeof *words);
    for (const uint64_t word : words)
        if (is_destroyed(HandleKind::STREAM, word)) return write_use(HandleKind::STREAM, word, crash);
}

void destroying(const Record& record) {
    if (record.op != Op::STREAM_DESTROY && record.op != Op::HANDLE_DESTROY) return;
    Destroyed& slot = slot_of(handle_of(record));
    if (slot.handle == handle_of(record)) return;  // the first time is the one to tell
    slot.kind = record.op == Op::STREAM_DESTROY ? HandleKind::STREAM : HandleKind(record.value);
    slot.time = record.start;
    slot.stack = record.stack;
    slot.handle.store(handle_of(record), std::memory_order_release);
}

void exists(const Record& record) {
    uint64_t handle = handle_of(record);
    slot_of(handle).handle.compare_exchange_strong(handle, 0);
}

void add_creation(Call& call, HandleKind kind, const void* handle, uint64_t number) {
    Record& record = call.add(Op::HANDLE_CREATE);
    record.value = uint64_t(kind);
    record.handle = word(handle);
    record.size = number;
}

void add_destruction(Call& call, HandleKind kind, const void* handle) {
    Record& record = call.add(Op::HANDLE_DESTROY);
    record.value = uint64_t(kind);
    record.handle = word(handle);
}

void add_decoders(Decoders& decoders) {
    decoders["cuEventDestroy"].enter = decoders["cuEventDestroy_v2"].enter =
        WITH(cuEventDestroy_v2, add_destruction(call, HandleKind::EVENT, p.hEvent));
    DECODE(cuGraphDestroy, add_destruction(call, HandleKind::GRAPH, p.hGraph));
    ON_SUCCESS(cuGraphCreate, add_creation(call, HandleKind::GRAPH, *p.phGraph));
    ON_SUCCESS(cuGraphClone, add_creation(call, HandleKind::GRAPH, *p.phGraphClone));
    // It belongs to its node, but may have the address of one that was destroyed.
    ON_SUCCESS(cuGraphChildGraphNodeGetGraph, Record child{}; child.handle = word(*p.phGraph); exists(child));
}

}  // namespace gpuinspect::handles
