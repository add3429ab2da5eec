// Contexts, streams, events, waits and host functions.
#include <cupti.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "call.h"
#include "core/spool.h"
#include "cuda/contexts.h"
#include "cuda/driver.h"
#include "graphs.h"
#include "guard/guard.h"
#include "guard/in_flight.h"

namespace gpuinspect {
namespace {

// No callback announces a host function, so the program's own is wrapped when it is queued.
struct HostFunction {
    CUhostFn function;
    CUstreamCallback callback;
    void* data;
    uint64_t token;
    in_flight::VectorClock follows;
};

template <typename Run>
void run_host_function(void* wrapped, Run run) {
    const std::unique_ptr<HostFunction> queued(static_cast<HostFunction*>(wrapped));
    Record record = threads::record(Op::HOST_FUNCTION_RUN);
    record.handle = queued->token;
    spool::write(record);
    in_flight::complete(queued->follows);

    // The driver may have blocked signals on its thread without going through libc.
    const uint64_t faults = 1ull << (SIGSEGV - 1);
    syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &faults, nullptr, sizeof faults);
    Thread& thread = threads::current();
    thread.host_function = queued->token;
    run(*queued);
    thread.host_function = 0;
    guard::release_holds(thread);
}

// Null during capture: the function then runs once for each launch of the graph, and is left as it is.
HostFunction* wrap(Call& call, CUstream stream, CUhostFn function, CUstreamCallback callback, void* data) {
    static std::atomic<uint64_t> last_token;
    Record& record = call.add_to(stream, Op::HOST_FUNCTION, ASYNC).record;
    if ((!function && !callback) || is_capturing(record.stream)) return nullptr;
    record.handle = ++last_token;
    record.thread = threads::current().id;
    record.context = threads::current().context;
    return new HostFunction{function, callback, data, record.handle, in_flight::awaited_by(record)};
}

void wrap_host_function(Call& call) {
    auto& p = call.parameters<cuLaunchHostFunc_params>();
    HostFunction* wrapped = wrap(call, p.hStream, p.fn, nullptr, p.userData);
    if (!wrapped) return;
    p.userData = wrapped;
    p.fn = [](void* data) { run_host_function(data, [](HostFunction& own) { own.function(own.data); }); };
}

void wrap_callback(Call& call) {
    auto& p = call.parameters<cuStreamAddCallback_params>();
    HostFunction* wrapped = wrap(call, p.hStream, nullptr, p.callback, p.userData);
    if (!wrapped) return;
    p.userData = wrapped;
    p.callback = [](CUstream stream, CUresult status, void* data) {
        run_host_function(data, [=](HostFunction& own) { own.callback(stream, status, own.data); });
    };
}

void note_current_context(Call& call) {
    static thread_local uint32_t recorded;
    CUcontext current = nullptr;
    QUERY(cuCtxGetCurrent, &current);
    const uint32_t id = contexts::id_of(current);
    if (id != recorded) call.add(Op::CONTEXT_SET).handle = recorded = id;
}

void created_context(Call& call) {
    note_current_context(call);
    if (unsigned flags = 0; QUERY(cuCtxGetFlags, &flags) && flags & CU_CTX_SYNC_MEMOPS) call.add(Op::SYNC_MEMOPS);
}

CUcontext context_of(CUgreenCtx green) {
    CUcontext context = nullptr;
    QUERY(cuCtxFromGreenCtx, &context, green);
    return context;
}

void created_stream(Call& call, CUstream stream, unsigned flags) {
    call.add_to(stream, Op::STREAM_CREATE, flags & CU_STREAM_NON_BLOCKING ? NON_BLOCKING : 0);
}

void add_event_step(Call& call, Op op, CUstream stream, CUevent event) {
    call.add_to(stream, op, ASYNC).record.handle = word(event);
}

void add_context_event_step(Call& call, Op op, CUcontext context, CUevent event) {
    Record& record = call.add(op, WHOLE_CONTEXT);
    record.handle = word(event);
    record.value = context ? contexts::id_of(context) : threads::current().context;
}

void add_elapsed_time(Call& call) {
    const auto& p = call.parameters<cuEventElapsedTime_v2_params>();
    Record& record = call.add(Op::SYNC_EVENT, ASYNC);
    record.handle = word(p.hEnd);
    record.source = word(p.hStart);
}

void add_memory_operations(Call& call) {
    const auto& p = call.parameters<cuStreamBatchMemOp_v2_params>();
    call.add_to(p.stream, Op::STREAM_WAIT_UNKNOWN, ASYNC);
    for (const uint64_t address : signalled_addresses(p.paramArray, p.count))
        call.add_to(p.stream, Op::STREAM_SIGNAL, ASYNC).record.address = address;
}

// It has a place in its stream, and so passes on the legacy stream's order, but reads and writes no data.
void add_step(Call& call, CUstream stream) {
    if (!is_capturing(call.stream_id(stream))) call.add_to(stream, Op::STREAM_STEP, ASYNC);
}

// How much it writes is known only on the GPU.
void add_decompression(Call& call, const cuMemBatchDecompressAsync_params& p) {
    add_step(call, p.stream);
    for (size_t i = 0; i < p.count; i++)
        for (const uint64_t address : {word(p.paramsArray[i].dst), word(p.paramsArray[i].dstActBytes)})
            call.add(Op::EXPORT).address = address;
}

void add_step_decoders(Decoders& decoders) {
    ON_SUCCESS(cuMemPrefetchAsync, add_step(call, p.hStream));
    ON_SUCCESS(cuMemPrefetchAsync_v2, add_step(call, p.hStream));
    ON_SUCCESS(cuMemPrefetchBatchAsync, add_step(call, p.hStream));
    ON_SUCCESS(cuMemDiscardBatchAsync, add_step(call, p.hStream));
    ON_SUCCESS(cuMemDiscardAndPrefetchBatchAsync, add_step(call, p.hStream));
    ON_SUCCESS(cuStreamAttachMemAsync, add_step(call, p.hStream));
    ON_SUCCESS(cuGraphUpload, add_step(call, p.hStream));
    ON_SUCCESS(cuMemMapArrayAsync, add_step(call, p.hStream));
    ON_SUCCESS(cuMemBatchDecompressAsync, add_decompression(call, p));
    ON_SUCCESS(cuGraphicsMapResources, add_step(call, p.hStream));
    ON_SUCCESS(cuGraphicsUnmapResources, call.add_to(p.hStream, Op::STREAM_SIGNAL, ASYNC));
}

void add_context_decoders(Decoders& decoders) {
    for (const char* name : {"cuCtxSetCurrent", "cuCtxPushCurrent", "cuCtxPushCurrent_v2", "cuCtxPopCurrent",
                             "cuCtxPopCurrent_v2", "cuCtxDestroy", "cuCtxDestroy_v2"})
        decoders[name].succeeded = note_current_context;
    for (const char* name : {"cuCtxCreate", "cuCtxCreate_v2", "cuCtxCreate_v3", "cuCtxCreate_v4"})
        decoders[name].succeeded = created_context;
    DECODE(cuDeviceGet, call.add(Op::SET_DEVICE, VOID).value = p.ordinal);
    DECODE(cuDevicePrimaryCtxRetain, call.add(Op::SET_DEVICE, VOID).value = p.dev);
    DECODE(cuDevicePrimaryCtxSetFlags_v2, Record& record = call.add(Op::SET_DEVICE_FLAGS); record.value = p.flags;
           record.handle = p.dev);
    DECODE(cuCtxSetFlags, if (p.flags & CU_CTX_SYNC_MEMOPS) call.add(Op::SYNC_MEMOPS));
    decoders["cuCtxSynchronize"].enter = [](Call& call) {
        call.add(Op::SYNC_CONTEXT).handle = threads::current().context;
    };
    DECODE(cuCtxSynchronize_v2,
           call.add(Op::SYNC_CONTEXT).handle = p.ctx ? contexts::id_of(p.ctx) : threads::current().context);
}

void add_event_decoders(Decoders& decoders) {
    ON_SUCCESS(cuEventCreate, if (p.phEvent) call.add(Op::EVENT_RESET).handle = word(*p.phEvent));
    DECODE(cuIpcOpenEventHandle, call.add(Op::EVENT_RESET, INTERPROCESS).source = ipc_key(p.handle));
    ON_SUCCESS(cuIpcOpenEventHandle, call.first().handle = word(*p.phEvent));
    ON_SUCCESS(cuIpcGetEventHandle, Record& record = call.add(Op::EVENT_RESET, INTERPROCESS);
               record.handle = word(p.event); record.address = ipc_key(*p.pHandle));
    DECODE(cuEventRecord, add_event_step(call, Op::EVENT_RECORD, p.hStream, p.hEvent));
    DECODE(cuEventRecordWithFlags, add_event_step(call, Op::EVENT_RECORD, p.hStream, p.hEvent));
    DECODE(cuStreamWaitEvent, add_event_step(call, Op::STREAM_WAIT_EVENT, p.hStream, p.hEvent));
    DECODE(cuCtxRecordEvent, add_context_event_step(call, Op::EVENT_RECORD, p.hCtx, p.hEvent));
    DECODE(cuCtxWaitEvent, add_context_event_step(call, Op::STREAM_WAIT_EVENT, p.hCtx, p.hEvent));
    DECODE(cuGreenCtxRecordEvent, add_context_event_step(call, Op::EVENT_RECORD, context_of(p.hCtx), p.hEvent));
    DECODE(cuGreenCtxWaitEvent, add_context_event_step(call, Op::STREAM_WAIT_EVENT, context_of(p.hCtx), p.hEvent));
    DECODE(cuEventSynchronize, call.add(Op::SYNC_EVENT).handle = word(p.hEvent));
    DECODE(cuEventQuery, call.add(Op::SYNC_EVENT, ASYNC).handle = word(p.hEvent));
    decoders["cuEventElapsedTime"].enter = decoders["cuEventElapsedTime_v2"].enter = add_elapsed_time;
}

void add_stream_decoders(Decoders& decoders) {
    ON_SUCCESS(cuStreamCreate, created_stream(call, *p.phStream, p.Flags));
    ON_SUCCESS(cuStreamCreateWithPriority, created_stream(call, *p.phStream, p.flags));
    ON_SUCCESS(cuGreenCtxStreamCreate, created_stream(call, *p.phStream, p.flags);
               call.first().value = contexts::id_of(context_of(p.greenCtx)));
    DECODE(cuStreamDestroy_v2, call.add_to(p.hStream, Op::STREAM_DESTROY));
    DECODE(cuStreamSynchronize, call.add_to(p.hStream, Op::SYNC_STREAM));
    DECODE(cuStreamQuery, call.add_to(p.hStream, Op::SYNC_STREAM, ASYNC));
    decoders["cuLaunchHostFunc"].enter = decoders["cuLaunchHostFunc_v2"].enter = wrap_host_function;
    decoders["cuStreamAddCallback"].enter = wrap_callback;

    for (const std::string version : {"", "_v2"}) {
        for (const std::string bits : {"32", "64"}) {
            decoders["cuStreamWaitValue" + bits + version].enter =
                WITH(cuStreamWaitValue32, call.add_to(p.stream, Op::STREAM_WAIT_UNKNOWN, ASYNC));
            decoders["cuStreamWriteValue" + bits + version].enter =
                WITH(cuStreamWriteValue32, call.add_to(p.stream, Op::STREAM_SIGNAL, ASYNC).record.address = p.addr);
        }
        decoders["cuStreamBatchMemOp" + version].enter = add_memory_operations;
    }
    DECODE(cuWaitExternalSemaphoresAsync, call.add_to(p.stream, Op::STREAM_WAIT_UNKNOWN, ASYNC));
    DECODE(cuSignalExternalSemaphoresAsync, call.add_to(p.stream, Op::STREAM_SIGNAL, ASYNC));
}

}  // namespace

void add_order_decoders(Decoders& decoders) {
    add_context_decoders(decoders);
    add_event_decoders(decoders);
    add_stream_decoders(decoders);
    add_step_decoders(decoders);
    // They do nothing that matters here, but may bound the part of the run that is kept.
    for (const char* name : {"cuProfilerStart", "cuProfilerStop", "cudaProfilerStart", "cudaProfilerStop"})
        decoders[name].succeeded = [](Call& call) { call.add(Op::OTHER_CALL); };
    for (const std::string name : {"cuStreamDestroy", "cuDevicePrimaryCtxSetFlags"})  // their first versions are alike
        decoders[name] = Decoder(decoders[name + "_v2"]);
}

}  // namespace gpuinspect
