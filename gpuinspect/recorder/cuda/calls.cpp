// An operation is modelled once, on the driver call that performs it. The runtime call around that lends its name
// and its stack, and decides whether a failure counts.
#include "calls.h"

#include <pthread.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "contexts.h"
#include "core/intern.h"
#include "core/process.h"
#include "core/spool.h"
#include "decode/copies.h"
#include "decode/coverage.h"
#include "decode/graphs.h"
#include "decode/kernels.h"
#include "decode/memory.h"
#include "deep/deep.h"
#include "driver.h"
#include "fingerprint.h"
#include "guard/guard.h"
#include "guard/host_frees.h"
#include "guard/in_flight.h"
#include "handles.h"
#include "ignored_calls.h"
#include "stacks/stacks.h"
#include "stop/stop.h"

namespace gpuinspect::calls {

struct Level {
    Call call{};
    Record common{};  // what all the call's records share
    in_flight::VectorClock awaited;
    bool announced = false, has_destroyed_handle = false;
};

struct Calls {
    Level runtime, driver;
    int runtime_depth = 0, driver_depth = 0;
    bool has_nested_failure = false;
    Operation nested_failure;
};

namespace {

constexpr int NOT_READY = CUDA_ERROR_NOT_READY;

bool forked;

// Not a thread_local object: a program's own thread-local destructors may still call CUDA after ours has run.
Calls& current() {
    Calls*& calls = threads::current().calls;
    if (calls) return *calls;
    static const pthread_key_t key = [] {
        pthread_key_t created;
        pthread_key_create(&created, [](void*) { delete std::exchange(threads::current().calls, nullptr); });
        return created;
    }();
    pthread_setspecific(key, calls = new Calls);
    threads::watch_exit();
    return *calls;
}

bool remove_part(std::string& name, const char* part) {
    const size_t at = name.find(part);
    if (at != std::string::npos) name.erase(at, strlen(part));
    return at != std::string::npos;
}

// Who allocated matters even in Python, where it tells a pool's memory from the program's.
// So does who launched, in a deep run: a library's kernels take liberties that the user's may not.
stacks::Detail detail_for(const Api& api) {
    if (api.allocates) return stacks::Detail::WITH_ROOT;
    return api.launches && deep::hooks ? stacks::Detail::FULL : stacks::Detail::BRIEF;
}

void begin(Level& level, const Site& site, uint64_t time) {
    level.call.api = site.api;
    level.call.raw_parameters = site.parameters;
    level.call.kernel_name = site.kernel_name;
    level.call.operations.clear();
    level.announced = level.has_destroyed_handle = false;
    level.common = threads::record(Op::OTHER_CALL, time);
    level.common.correlation = site.correlation;
    level.common.flags = (site.api->runtime ? RUNTIME : 0) | (forked ? FORKED : 0);
}

// Left until a record is certain, for a driver call: most of them yield none.
void identify(Calls& calls, Level& level) {
    Record& common = level.common;
    if (common.api) return;
    if (&level == &calls.driver && calls.runtime_depth) {
        common.api = calls.runtime.common.api;
        common.stack = calls.runtime.common.stack;
        common.flags |= RUNTIME;
    } else {
        common.api = intern::constant_name(level.call.api->name.c_str());
        common.stack = stacks::capture(detail_for(*level.call.api), level.call.api);
    }
}

void stamp(Record& record, const Record& common) {
    record.flags |= common.flags;
    record.thread = common.thread;
    record.context = common.context;
    record.stack = common.stack;
    record.api = common.api;
    record.correlation = common.correlation;
    record.start = common.start;
    record.end = common.end;
}

void write(const Operation& operation) {
    spool::write(operation.record, operation.payload.data(), operation.payload.size());
}

bool is_query(const Record& record) {
    return record.flags & ASYNC && (record.op == Op::SYNC_STREAM || record.op == Op::SYNC_EVENT);
}

void prepare_guard(Operation& operation) {
    if (operation.record.op == Op::LAUNCH) kernels::claim_arguments(operation);
    if (operation.record.op == Op::COPY || operation.record.op == Op::MEMSET) claim_copied_bytes(operation);
    if (!operation.claims.empty() && operation.claims[0].writes && in_flight::blocks(operation.record))
        guard::will_overwrite(operation.claims[0]);
}

// Adds the facts that explain a failure and are not worth gathering for a call that works.
void write_failure(Operation& operation, int result) {
    Record& record = operation.record;
    threads::current().failures++;
    record.result = result;
    record.flags &= ~VOID;
    if (record.op == Op::COPY || record.op == Op::MEMSET) {
        Sides sides = Sides::unpack(record.value);
        if (sides.actual_destination != Side::ARRAY) sides.actual_destination = examined_side(record.address);
        if (sides.actual_source != Side::ARRAY) sides.actual_source = examined_side(record.source);
        record.value = sides.pack();
    } else if (record.op == Op::FREE) {
        record.handle = uint64_t(examined_side(record.address));
    } else if (int count = 0; record.op == Op::SET_DEVICE && QUERY(cuDeviceGetCount, &count)) {
        record.size = count;
    } else if (size_t memory[2]; record.op == Op::ALLOCATE && result == CUDA_ERROR_OUT_OF_MEMORY &&
                                 QUERY(cuMemGetInfo, &memory[0], &memory[1])) {
        operation.append(memory);
    }
    write(operation);
}

void enter_runtime(Calls& calls, const Site& site) {
    begin(calls.runtime, site, spool::now());
    identify(calls, calls.runtime);
    calls.has_nested_failure = false;
    forget_last_symbol();
    Record& open = calls.runtime.common;
    calls.runtime.has_destroyed_handle = handles::check(calls.runtime.call, open);
    // A garbage out-parameter can crash the runtime outside any driver call.
    if (site.api->allocates && site.api->decoder.enter && site.parameters) {
        site.api->decoder.enter(calls.runtime.call);
        open.op = calls.runtime.call.first().op;
        open.source = calls.runtime.call.first().source;
        open.size = calls.runtime.call.first().size;
    }
    threads::current().open_call = &open;
}

// For a call that must show even if the runtime keeps it from the driver.
void write_unless_passed_on(Calls& calls, const Site& site) {
    Level& level = calls.runtime;
    const Level& last = calls.driver;
    const bool is_nested = last.call.api && last.common.start >= level.common.start;
    if (is_nested && last.call.api->decoder.succeeded == site.api->decoder.succeeded) return;
    site.api->decoder.succeeded(level.call);
    level.common.end = spool::now();
    stamp(level.call.first(), level.common);
    write(*level.call.operations.begin());
}

void leave_runtime(Calls& calls, const Site& site, int result) {
    threads::current().open_call = nullptr;
    if (result == 0 && site.api->decoder.succeeded) write_unless_passed_on(calls, site);
    if (result == 0 || result == NOT_READY) return;
    Level& level = calls.runtime;
    if (calls.has_nested_failure) return write_failure(calls.nested_failure, result);
    level.call.operations.clear();
    level.call.raw_parameters = site.parameters;
    if (site.api->decoder.enter && site.parameters) site.api->decoder.enter(level.call);
    if (level.call.operations.empty()) level.call.add(Op::OTHER_CALL);
    level.common.context = threads::current().context;
    level.common.end = spool::now();
    stamp(level.call.first(), level.common);
    write_failure(*level.call.operations.begin(), result);
}

void enter_driver(Calls& calls, const Site& site) {
    Level& level = calls.driver;
    // Reading the clock costs 1 % of a launch, and the runtime passes most launches straight on.
    const uint64_t outer_start = calls.runtime.common.start;
    const bool is_passed_on = site.api->launches && calls.runtime_depth && level.common.start < outer_start;
    begin(level, site, is_passed_on ? outer_start : spool::now());
    level.awaited.clear();
    if (site.api->decoder.enter) site.api->decoder.enter(level.call);
    if ((level.has_destroyed_handle = handles::has_destroyed(level.call))) {
        identify(calls, level);
        if (!calls.runtime_depth || !calls.runtime.has_destroyed_handle) handles::check(level.call, level.common);
    }
    if (level.call.operations.empty()) return;

    Record& first = level.call.first();
    const bool captured = first.flags & ASYNC && !level.has_destroyed_handle && is_capturing(first.stream);
    if (!is_query(first) && !(first.flags & VOID)) identify(calls, level);
    for (Operation& operation : level.call.operations) {
        stamp(operation.record, level.common);
        if (captured)
            operation.record.flags |= VOID;
        else if (!(operation.record.flags & VOID))
            prepare_guard(operation);
    }
    if (first.flags & VOID) return;
    handles::destroying(first);
    if (first.op != Op::HOST_FUNCTION) level.awaited = in_flight::awaited_by(first);
    if (is_query(first)) return;
    if (deep::hooks) deep::hooks->before(level.call, site.context);
    // On entry too, so that a call that never returns still shows.
    first.flags |= ENTRY;
    spool::write(first);
    first.flags &= ~ENTRY;
    level.announced = true;
    threads::current().open_call = &first;
}

void fail_driver_call(Calls& calls, int result) {
    Level& level = calls.driver;
    if (level.call.operations.empty()) level.call.add(Op::OTHER_CALL);
    identify(calls, level);
    Operation& operation = *level.call.operations.begin();
    stamp(operation.record, level.common);
    if ((operation.record.op == Op::STREAM_DESTROY || operation.record.op == Op::HANDLE_DESTROY) &&
        !level.has_destroyed_handle)
        handles::exists(operation.record);
    if (!calls.runtime_depth) return write_failure(operation, result);
    // The runtime may recover, or return another code.
    if (!calls.has_nested_failure || operation.record.op != Op::OTHER_CALL) calls.nested_failure = operation;
    calls.has_nested_failure = true;
    operation.record.flags |= VOID;
    if (level.announced) spool::write(operation.record);
}

// A graph's nodes are read when it is instantiated. What their pointers stood for is known only now.
void write_captured(Level& level) {
    for (Operation& operation : level.call.operations) {
        stamp(operation.record, level.common);
        operation.record.flags |= CAPTURED;
        write(operation);
        host_frees::watch_captured(operation.record);
    }
}

void leave_driver(Calls& calls, const Site& site, int result) {
    Level& level = calls.driver;
    if (result == 0 && site.api->decoder.succeeded) {
        level.call.raw_parameters = site.parameters;
        site.api->decoder.succeeded(level.call);
    }
    if (deep::hooks) deep::hooks->after(level.call, result);
    threads::current().open_call = calls.runtime_depth ? &calls.runtime.common : nullptr;
    if (result == 0 && site.api->adds_node) {
        identify(calls, level);
        remember_node(**static_cast<CUgraphNode**>(site.parameters), level.common.stack);
    }
    if (result == NOT_READY || (result == 0 && level.call.operations.empty())) return;
    level.common.end = spool::now();
    if (!level.common.context) level.common.context = threads::current().context;
    if (result != 0) return site.api->may_fail ? void() : fail_driver_call(calls, result);
    if (const Record& first = level.call.first(); first.flags & VOID && !level.announced) {
        if (first.op != Op::COPY && first.op != Op::MEMSET && first.op != Op::LAUNCH) return;
        identify(calls, level);
        write_captured(level);
        return first.stream ? remember_captured_node(first.stream, level.common.stack) : void();
    }

    identify(calls, level);
    for (Operation& operation : level.call.operations) {
        Record& record = operation.record;
        stamp(record, level.common);
        if (record.op == Op::COPY && !(record.flags & (NODE | VOID)) && operation.payload.empty())
            record.handle = upload_fingerprint(record);
        if (record.op == Op::STREAM_CREATE || record.op == Op::EVENT_RESET || record.op == Op::HANDLE_CREATE)
            handles::exists(record);
        if (!operation.is_for_guard_only) write(operation);
    }
    // Only now: a trap must come after the record of the work that it hit, and a lift after that of the wait.
    in_flight::complete(level.awaited);
    for (Operation& operation : level.call.operations)
        if (!(operation.record.flags & VOID)) in_flight::apply(operation.record, operation.claims);
}

// The call during which a context comes or goes.
Record open_call(Calls& calls) {
    if (calls.driver_depth) identify(calls, calls.driver);
    if (calls.driver_depth || calls.runtime_depth)
        return calls.driver_depth ? calls.driver.common : calls.runtime.common;
    return {};
}

void checkpoint_before(const Api& api) {
    if (!stop::switches->has_stop_point) return stop::pass({stop::Moment::BEFORE_CALL});
    const uint32_t stack = stacks::capture(detail_for(api), &api);
    stop::pass({stop::Moment::BEFORE_CALL, stack, intern::constant_name(api.name.c_str()), api.runtime});
}

void checkpoint_after(const Level& level, int result) {
    const bool has_failed = result != 0 && result != NOT_READY;
    stop::pass({stop::Moment::AFTER_CALL, level.common.stack, level.common.api, level.call.api->runtime, has_failed});
}

struct KeepErrno {
    const int saved = errno;
    ~KeepErrno() { errno = saved; }
};

}  // namespace

const Api* describe(bool runtime, const char* listed_name) {
    std::string name = listed_name;
    const bool per_thread = remove_part(name, "_ptsz") || remove_part(name, "_ptds");
    if (runtime) name = coverage::without_version(name);
    if (is_ignored(name)) return nullptr;
    if (name == "__cudaLaunchKernel") name = "cudaLaunchKernel";
    const Decoder decoder = coverage::decoder_of(runtime, name);
    name = coverage::without_version(name);
    auto has = [&name](const char* part) { return name.find(part) != std::string::npos; };
    const bool allocates =
        has("Alloc") || has("Malloc") || has("HostRegister") || has("MemMap") || has("MemCreate") || has("ArrayCreate");
    return new Api{name,
                   decoder,
                   runtime,
                   per_thread,
                   allocates,
                   has("LaunchKernel"),
                   name.rfind("cuGraphAdd", 0) == 0 && has("Node"),
                   has("cuPointerGet") || has("GetAddressRange") || has("cuTensorMap"),
                   handles::parameters_of(name)};
}

void enter(const Site& site) {
    const KeepErrno keep;
    const OwnCalls own;
    if (forked) process::ensure_spool();
    Calls& calls = current();
    Thread& thread = threads::current();
    if (stop::switches && !thread.call_depth) checkpoint_before(*site.api);
    thread.call_depth++;
    thread.context = contexts::id_of(site.context);
    if (site.api->runtime ? calls.runtime_depth++ : calls.driver_depth++) return;
    site.api->runtime ? enter_runtime(calls, site) : enter_driver(calls, site);
}

void leave(const Site& site, int result) {
    const KeepErrno keep;
    const OwnCalls own;
    Calls& calls = current();
    int& depth = site.api->runtime ? calls.runtime_depth : calls.driver_depth;
    if (!depth) return;  // it began before the recorder did
    Thread& thread = threads::current();
    thread.context = contexts::id_of(site.context);
    if (--depth == 0) site.api->runtime ? leave_runtime(calls, site, result) : leave_driver(calls, site, result);
    if (--thread.call_depth == 0 && !thread.host_function) guard::release_holds(thread);
    if (stop::switches && !thread.call_depth)
        checkpoint_after(site.api->runtime ? calls.runtime : calls.driver, result);
}

void context_created(CUcontext context, int device) {
    const OwnCalls own;
    Calls& calls = current();
    const bool explicit_create = calls.driver_depth && calls.driver.call.api->name == "cuCtxCreate";
    contexts::created(context, device, !explicit_create, open_call(calls));
}

void context_destroying(CUcontext context) {
    const OwnCalls own;
    Calls& calls = current();
    contexts::destroying(context, open_call(calls));
}

void after_fork() { forked = true; }

}  // namespace gpuinspect::calls
