// A stand-in for libcuda: just enough of the driver API, with the callbacks that the real one makes.
// STAND_IN_GPUS=2 gives it a second device. With STAND_IN_PAGEABLE_ACCESS set, kernels can use any memory, as under
// HMM.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "gpu.h"
#include "usage.h"

Tracer stand_in_tracer;

namespace {

constexpr size_t DEVICE_BYTES = 1ull << 30, CONTEXT_BYTES = 64 << 20, SMALL_UPLOAD_BYTES = 64 * 1024;

enum class Kind { DEVICE, MANAGED, PINNED, REGISTERED };
struct Block {
    CUdeviceptr base;
    size_t size;
    Kind kind;
    CUcontext context;
};

struct Context {
    CUdevice device;
    std::set<CUcontext> peers;
    std::atomic<CUresult> sticky_error{CUDA_SUCCESS};
};

std::mutex mutex;
auto& blocks = *new std::map<CUdeviceptr, Block>;
auto& owners = *new std::map<const void*, CUcontext>;  // of streams and events
std::atomic<uint32_t> last_correlation;
std::atomic<uintptr_t> last_handle{0x1000};
pid_t initialized_in;
thread_local CUcontext current;
thread_local uint32_t correlation;
thread_local CUstream side_stream;

template <typename Handle>
CUresult create(Handle* out) {
    *out = reinterpret_cast<Handle>(last_handle += 16);
    const std::lock_guard held(mutex);
    owners[*out] = current;
    return CUDA_SUCCESS;
}

// The default streams belong to whichever context is current.
CUcontext owner_of(const void* handle) {
    const std::lock_guard held(mutex);
    const auto found = owners.find(handle);
    return found == owners.end() ? current : found->second;
}

Context& state_of(CUcontext context) { return *reinterpret_cast<Context*>(context); }
int device_count() { return getenv("STAND_IN_GPUS") ? atoi(getenv("STAND_IN_GPUS")) : 1; }
bool exists(CUdevice device) { return device >= 0 && device < device_count(); }
bool has_pageable_access() { return getenv("STAND_IN_PAGEABLE_ACCESS"); }

bool needs_context(CUpti_CallbackId id) {
    return id != CUPTI_DRIVER_TRACE_CBID_cuInit && id != CUPTI_DRIVER_TRACE_CBID_cuDeviceGet &&
           id != CUPTI_DRIVER_TRACE_CBID_cuCtxCreate_v4 && id != CUPTI_DRIVER_TRACE_CBID_cuCtxSetCurrent &&
           id != CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxRetain;
}

template <typename Body>
CUresult traced(CUpti_CallbackId id, void* parameters, Body body) {
    CUresult result = CUDA_SUCCESS;
    CUpti_CallbackData data{};
    data.functionParams = parameters;
    data.functionReturnValue = &result;
    data.correlationId = correlation = ++last_correlation;
    auto announce = [&](CUpti_ApiCallbackSite site) {
        data.callbackSite = site;
        data.context = current;
        if (stand_in_tracer.callback) stand_in_tracer.callback(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    };
    announce(CUPTI_API_ENTER);
    result = initialized_in != getpid()      ? CUDA_ERROR_NOT_INITIALIZED
             : !current && needs_context(id) ? CUDA_ERROR_INVALID_CONTEXT
                                             : body();
    announce(CUPTI_API_EXIT);
    return result;
}

void announce_resource(CUpti_CallbackId id, CUcontext context) {
    CUpti_ResourceData data{};
    data.context = context;
    if (stand_in_tracer.callback) stand_in_tracer.callback(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
}

CUresult create_context(CUcontext* out, CUdevice device) {
    if (!exists(device)) return CUDA_ERROR_INVALID_DEVICE;
    bytes_in_use(device) += CONTEXT_BYTES;
    announce_resource(CUPTI_CBID_RESOURCE_CONTEXT_CREATED, *out = CUcontext(new Context{device}));
    return CUDA_SUCCESS;
}

CUresult retain_primary_context(CUcontext* out, CUdevice device) {
    static auto& primary = *new std::map<CUdevice, CUcontext>;
    static std::mutex creating;
    const std::lock_guard held(creating);
    const CUresult result = primary[device] ? CUDA_SUCCESS : create_context(&primary[device], device);
    return *out = primary[device], result;
}

CUresult enable_peer_access(CUcontext peer) {
    if (state_of(peer).device == state_of(current).device) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    const std::lock_guard held(mutex);
    return state_of(current).peers.insert(peer).second ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

std::optional<Block> block_at(CUdeviceptr address) {
    const std::lock_guard held(mutex);
    auto found = blocks.upper_bound(address);
    if (found == blocks.begin() || address - (--found)->first >= found->second.size) return {};
    return found->second;
}

CUresult remember(void* base, size_t size, Kind kind) {
    const std::lock_guard held(mutex);
    blocks[CUdeviceptr(base)] = {CUdeviceptr(base), size, kind, current};
    return CUDA_SUCCESS;
}

template <typename Pointer>
CUresult allocate(Pointer* out, size_t size, Kind kind) {
    if (!out || !size) return CUDA_ERROR_INVALID_VALUE;
    if (size > DEVICE_BYTES) return CUDA_ERROR_OUT_OF_MEMORY;
    void* base = mmap(nullptr, size, kind == Kind::DEVICE ? PROT_NONE : PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(base, size, MADV_DONTFORK);
    *out = Pointer(base);
    if (kind == Kind::DEVICE) bytes_in_use(state_of(current).device) += size;
    return remember(base, size, kind);
}

CUresult wait() { return gpu::drain(), state_of(current).sticky_error; }

CUresult release(CUdeviceptr base, Kind kind) {
    const auto block = block_at(base);
    if (!block || block->base != base || (block->kind == Kind::MANAGED ? Kind::DEVICE : block->kind) != kind)
        return CUDA_ERROR_INVALID_VALUE;
    wait();
    const std::lock_guard held(mutex);
    blocks.erase(base);
    if (block->kind == Kind::DEVICE) bytes_in_use(state_of(block->context).device) -= block->size;
    if (kind != Kind::REGISTERED) munmap(reinterpret_cast<void*>(base), block->size);
    return CUDA_SUCCESS;
}

CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t size, bool blocking) {
    const auto destination = block_at(to), source = block_at(from);
    auto overruns = [size](CUdeviceptr at, const std::optional<Block>& block) {
        return !at || (block && at + size > block->base + block->size);
    };
    if (overruns(to, destination) || overruns(from, source)) return CUDA_ERROR_INVALID_VALUE;
    std::vector<char> bytes(size);
    // The real driver reads these sources with the CPU, inside the call.
    const bool staged = !source || (source->kind == Kind::PINNED && size <= SMALL_UPLOAD_BYTES);
    if (staged) memcpy(bytes.data(), reinterpret_cast<void*>(from), size);
    const bool between_gpus = source && destination && source->kind == Kind::DEVICE &&
                              destination->kind == Kind::DEVICE &&
                              state_of(source->context).device != state_of(destination->context).device;
    gpu::queue(between_gpus ? CUPTI_ACTIVITY_KIND_MEMCPY2 : CUPTI_ACTIVITY_KIND_MEMCPY, correlation, [=]() mutable {
        if (source) gpu::read(from, bytes.data(), size);
        gpu::write(to, bytes.data(), size);
    });
    return blocking || !destination ? wait() : CUDA_SUCCESS;
}

bool can_reach(CUcontext context, CUdeviceptr address) {
    const auto block = block_at(address);
    if (!block) return has_pageable_access();
    const std::lock_guard held(mutex);
    return block->kind != Kind::DEVICE || state_of(block->context).device == state_of(context).device ||
           state_of(context).peers.count(block->context);
}

CUresult launch(const gpu::Kernel& kernel, void** parameters) {
    std::vector<uint64_t> arguments(kernel.parameter_sizes.size());
    for (size_t i = 0; i < arguments.size(); i++) memcpy(&arguments[i], parameters[i], kernel.parameter_sizes[i]);
    bool faults = false;
    for (size_t i = 0; i < arguments.size(); i++)
        faults |= kernel.parameter_sizes[i] == sizeof(void*) && !can_reach(current, arguments[i]);
    gpu::queue(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, correlation, [=, run = kernel.run, context = current] {
        if (faults)
            state_of(context).sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
        else
            run(arguments.data());
    });
    return CUDA_SUCCESS;
}

const gpu::Kernel& kernel_of(CUfunction function) { return *reinterpret_cast<const gpu::Kernel*>(function); }

// A graph is a chain of kernels, and its own executable.
struct Node {
    CUDA_KERNEL_NODE_PARAMS parameters;
    uint64_t values[3];
    void* arguments[3];

    void set(const CUDA_KERNEL_NODE_PARAMS& given) {
        (parameters = given).kernelParams = arguments;
        const auto& sizes = kernel_of(given.func).parameter_sizes;
        for (size_t i = 0; i < sizes.size(); i++)
            values[i] = 0, arguments[i] = memcpy(&values[i], given.kernelParams[i], sizes[i]);
    }
};
using Graph = std::vector<Node*>;

CUresult launch(const Graph& graph) {
    const uint32_t call = correlation;
    if (stand_in_tracer.times_whole_graphs) correlation = 0;  // which no activity is reported for
    for (Node* node : graph) launch(kernel_of(node->parameters.func), node->arguments);
    if (!correlation) gpu::queue(CUPTI_ACTIVITY_KIND_GRAPH_TRACE, call, [] {});
    return CUDA_SUCCESS;
}

}  // namespace

#define LIST(...) __VA_ARGS__
// The body reads its arguments from `p`, where an entry callback may have changed them.
#define CALL(name, parameters, arguments, ...)                                                 \
    CUresult name parameters {                                                                 \
        name##_params p{LIST arguments};                                                       \
        return traced(CUPTI_DRIVER_TRACE_CBID_##name, &p, [&]() -> CUresult { __VA_ARGS__; }); \
    }
#define QUERY(name, parameters, ...) \
    CUresult name parameters {       \
        __VA_ARGS__;                 \
        return CUDA_SUCCESS;         \
    }

CUdevice stand_in_device_of(CUcontext context) { return state_of(context).device; }

CUresult cuInit(unsigned flags) {
    if (!initialized_in) {
        initialized_in = getpid();
        const char* path = getenv("CUDA_INJECTION64_PATH");
        if (void* tool = path ? dlopen(path, RTLD_NOW) : nullptr)
            reinterpret_cast<int (*)()>(dlsym(tool, "InitializeInjection"))();
    }
    cuInit_params p{flags};
    return traced(CUPTI_DRIVER_TRACE_CBID_cuInit, &p, [] { return CUDA_SUCCESS; });
}

CUresult cuCtxSynchronize() { return traced(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize, nullptr, wait); }
CUresult cuCtxSynchronize_v9() { return traced(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize_v9, nullptr, wait); }
extern "C" CUresult cuProfilerStart() {
    return traced(CUPTI_DRIVER_TRACE_CBID_cuProfilerStart, nullptr, [] { return CUDA_SUCCESS; });
}
extern "C" CUresult cuProfilerStop() {
    return traced(CUPTI_DRIVER_TRACE_CBID_cuProfilerStop, nullptr, [] { return CUDA_SUCCESS; });
}

// clang-format off
CALL(cuDeviceGet, (CUdevice* out, int ordinal), (out, ordinal), return *out = ordinal, exists(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE)
CALL(cuCtxCreate_v4, (CUcontext* out, CUctxCreateParams* options, unsigned flags, CUdevice device), (out, options, flags, device),
     const CUresult result = create_context(out, device); if (!result) current = *out; return result)
CALL(cuDevicePrimaryCtxRetain, (CUcontext* out, CUdevice device), (out, device), return retain_primary_context(out, device))
CALL(cuCtxEnablePeerAccess, (CUcontext peer, unsigned flags), (peer, flags), return enable_peer_access(peer))
CALL(cuCtxSynchronize_v2, (CUcontext context), (context), return wait())
CALL(cuCtxDestroy_v2, (CUcontext context), (context),
     wait(); announce_resource(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING, context); current = nullptr; return CUDA_SUCCESS)
CALL(cuCtxSetCurrent, (CUcontext context), (context), current = context; return CUDA_SUCCESS)

CALL(cuMemAlloc_v2, (CUdeviceptr* out, size_t size), (out, size), return allocate(out, p.bytesize, Kind::DEVICE))
CALL(cuMemAllocManaged, (CUdeviceptr* out, size_t size, unsigned flags), (out, size, flags), return allocate(out, p.bytesize, Kind::MANAGED))
CALL(cuMemHostAlloc, (void** out, size_t size, unsigned flags), (out, size, flags), return allocate(out, p.bytesize, Kind::PINNED))
CALL(cuMemHostRegister_v2, (void* base, size_t size, unsigned flags), (base, size, flags), return remember(base, size, Kind::REGISTERED))
CALL(cuMemFree_v2, (CUdeviceptr base), (base), return release(base, Kind::DEVICE))
CALL(cuMemFreeHost, (void* base), (base), return release(CUdeviceptr(base), Kind::PINNED))
CALL(cuMemHostUnregister, (void* base), (base), return release(CUdeviceptr(base), Kind::REGISTERED))
CALL(cuMemGetAddressRange_v2, (CUdeviceptr* base, size_t* size, CUdeviceptr at), (base, size, at),
     const auto block = block_at(at); if (!block) return CUDA_ERROR_NOT_FOUND;
     *base = block->base; *size = block->size; return CUDA_SUCCESS)
CALL(cuMemcpy, (CUdeviceptr to, CUdeviceptr from, size_t size), (to, from, size), return copy(to, from, size, true))
CALL(cuMemcpyAsync, (CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream), (to, from, size, stream), return copy(to, from, size, false))
// A copy on a stream of its own, which leaves the one queue alone.
CALL(cuMemcpyDtoHAsync_v2, (void* to, CUdeviceptr from, size_t size, CUstream stream), (to, from, size, stream),
     const auto block = block_at(from); if (!block || from + size > block->base + block->size) return CUDA_ERROR_INVALID_VALUE;
     gpu::read(from, to, size); side_stream = stream;
     if (stand_in_tracer.work_done) stand_in_tracer.work_done(CUPTI_ACTIVITY_KIND_MEMCPY, correlation, stand_in_clock(), stand_in_clock());
     return CUDA_SUCCESS)
CALL(cuMemcpyPeer, (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size),
     (to, to_context, from, from_context, size), return copy(to, from, size, false))
CALL(cuMemcpyPeerAsync, (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size, CUstream stream),
     (to, to_context, from, from_context, size, stream), return copy(to, from, size, false))
CALL(cuMemsetD8_v2, (CUdeviceptr to, unsigned char value, size_t size), (to, value, size),
     gpu::queue(CUPTI_ACTIVITY_KIND_MEMSET, correlation, [=] { gpu::write(to, std::vector<char>(size, value).data(), size); });
     return wait())

CALL(cuStreamCreate, (CUstream* out, unsigned flags), (out, flags), return create(out))
CALL(cuStreamDestroy_v2, (CUstream stream), (stream), return CUDA_SUCCESS)
CALL(cuStreamSynchronize, (CUstream stream), (stream), return stream && stream == side_stream ? CUDA_SUCCESS : wait())
CALL(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), (stream, event, flags), return CUDA_SUCCESS)
CALL(cuEventCreate, (CUevent* out, unsigned flags), (out, flags), return create(out))
CALL(cuEventRecord, (CUevent event, CUstream stream), (event, stream),
     return owner_of(event) == owner_of(stream) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE)
CALL(cuEventSynchronize, (CUevent event), (event), return wait())
CALL(cuLaunchHostFunc, (CUstream stream, CUhostFn function, void* data), (stream, function, data),
     gpu::queue_host_function(p.fn, p.userData); return CUDA_SUCCESS)
CALL(cuLaunchKernel, (CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared,
                      CUstream stream, void** parameters, void** extra),
     (f, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra),
     return owner_of(stream) == current ? launch(kernel_of(f), parameters) : CUDA_ERROR_INVALID_HANDLE)

CALL(cuGraphInstantiateWithFlags, (CUgraphExec* out, CUgraph graph, unsigned long long flags), (out, graph, flags),
     *out = CUgraphExec(graph); return CUDA_SUCCESS)
CALL(cuGraphLaunch, (CUgraphExec graph, CUstream stream), (graph, stream), return launch(*(Graph*)graph))
CALL(cuGraphExecKernelNodeSetParams_v2, (CUgraphExec graph, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* given), (graph, node, given),
     ((Node*)node)->set(*given); return CUDA_SUCCESS)
CALL(cuGraphExecDestroy, (CUgraphExec graph), (graph), return CUDA_SUCCESS)
QUERY(cuGraphCreate, (CUgraph* out, unsigned), *out = CUgraph(new Graph))
QUERY(cuGraphAddKernelNode, (CUgraphNode* out, CUgraph graph, const CUgraphNode*, size_t, const CUDA_KERNEL_NODE_PARAMS* given),
      Node* node = ((Graph*)graph)->emplace_back(new Node); node->set(*given); *out = CUgraphNode(node))
QUERY(cuGraphGetNodes, (CUgraph graph, CUgraphNode* out, size_t* count),
      *count = ((Graph*)graph)->size(); if (out) memcpy(out, ((Graph*)graph)->data(), *count * sizeof *out))
QUERY(cuGraphNodeGetType, (CUgraphNode, CUgraphNodeType* out), *out = CU_GRAPH_NODE_TYPE_KERNEL)
QUERY(cuGraphKernelNodeGetParams, (CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* out), *out = ((Node*)node)->parameters)

QUERY(cuDriverGetVersion, (int* out), const char* chosen = getenv("STAND_IN_DRIVER_VERSION"); *out = chosen ? atoi(chosen) : 13000)
QUERY(cuCtxGetCurrent, (CUcontext* out), *out = current)
QUERY(cuCtxGetDevice, (CUdevice* out), if (!current) return CUDA_ERROR_INVALID_CONTEXT; *out = state_of(current).device)
QUERY(cuStreamGetCtx, (CUstream stream, CUcontext* out), *out = owner_of(stream))
QUERY(cuDeviceGetCount, (int* out), *out = device_count())
QUERY(cuDeviceCanAccessPeer, (int* out, CUdevice device, CUdevice peer), *out = device != peer)
QUERY(cuDeviceGetUuid, (CUuuid* out, CUdevice device), memset(out, 0x11 * (device + 1), sizeof *out))
QUERY(cuDeviceGetName, (char* out, int room, CUdevice), snprintf(out, room, "Stand-in GPU"))
QUERY(cuDeviceTotalMem, (size_t* out, CUdevice), *out = DEVICE_BYTES)
QUERY(cuMemGetInfo, (size_t* unused, size_t* total), *unused = *total = DEVICE_BYTES)
QUERY(cuDeviceGetAttribute, (int* out, CUdevice_attribute attribute, CUdevice),
      *out = attribute == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS ? has_pageable_access()
           : attribute != CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)
QUERY(cuStreamIsCapturing, (CUstream, CUstreamCaptureStatus* out), *out = CU_STREAM_CAPTURE_STATUS_NONE)
QUERY(cuModuleGetFunction, (CUfunction* out, CUmodule, const char* name), *out = CUfunction(gpu::find_kernel(name)))
QUERY(cuFuncGetName, (const char** out, CUfunction function), *out = kernel_of(function).mangled)
// clang-format on

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
    const auto& sizes = kernel_of(function).parameter_sizes;
    if (index >= sizes.size()) return CUDA_ERROR_INVALID_VALUE;
    *offset = 0;
    for (size_t i = 0; i < index; i++) *offset += sizes[i];
    *size = sizes[index];
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** results, CUdeviceptr address) {
    const auto block = block_at(address);
    for (unsigned i = 0; block && i < count; i++) {
        auto& result = *static_cast<unsigned*>(results[i]);
        if (attributes[i] == CU_POINTER_ATTRIBUTE_CONTEXT) *static_cast<CUcontext*>(results[i]) = block->context;
        if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) result = state_of(block->context).device;
        if (attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED) result = block->kind == Kind::MANAGED;
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            result = block->kind <= Kind::MANAGED ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    }
    return CUDA_SUCCESS;
}
