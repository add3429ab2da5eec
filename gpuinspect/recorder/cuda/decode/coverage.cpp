#include "coverage.h"

#include <fnmatch.h>

#include <algorithm>
#include <mutex>
#include <unordered_set>

#include "core/spool.h"
#include "cuda/handles.h"

namespace gpuinspect::coverage {
namespace {

// The patterns are the shell's, and match a name without its version. They are kept narrow, so that a call from a
// newer CUDA is unknown until someone has read about it.
// clang-format off
constexpr const char* HARMLESS[] = {
    // Questions. Those that hand out memory have decoders, which come first.
    "cu*Get*", "cu*Enumerate*", "cuOccupancy*", "cuDeviceCanAccessPeer", "cuDeviceComputeCapability", "cuDeviceTotalMem",
    "cuFuncIsLoaded", "cuStreamIsCapturing", "cuGraphDebugDotPrint", "cuGraphNodeFindInClone", "cuLogicalEndpointQuery",
    // Settings and tools.
    "cuInit", "cuCoredump*", "cuLogs*", "cuProfilerInitialize", "cuDevice*egisterAsyncNotification",
    "cuCtxSetCacheConfig",
    "cuCtxSetLimit", "cuCtxSetSharedMemConfig", "cuCtxResetPersistingL2Cache", "cuCtx*ablePeerAccess", "cuFuncSet*",
    "cuKernelSet*", "cuStreamSetAttribute", "cuStreamCopyAttributes", "cuThreadExchangeStreamCaptureMode", "cuMemAdvise",
    "cuFlushGPUDirectRDMAWrites",
    // Code. The arguments that cuParamSet gives are named as unread at the launch.
    "cuLink*", "cuModuleLoad*", "cuLibraryLoad*", "cuFuncLoad", "cuParamSet*",
    // Contexts come and go in callbacks of their own.
    "cuCtxAttach", "cuCtxDetach", "cuDevicePrimaryCtxRe[ls]*", "cuCtxFromGreenCtx", "cuGreenCtxCreate",
    "cuGreenCtxDestroy", "cuDevResourceGenerateDesc", "cuDevSmResourceSplit*",
    // Handles. A kernel that is given one counts as able to reach any buffer.
    "cuTexObject*", "cuTexRef*", "cuSurfObject*", "cuSurfRef*", "cuUserObject*",
    "cuImportExternal*", "cuDestroyExternal*", "cuTensorMapSetAllocationClass",
    // Pools and address ranges: memory counts when it is allocated or mapped.
    "cuMemPoolCreate", "cuMemPoolDestroy", "cuMemPoolSet*", "cuMemPoolTrimTo", "cuMemPool*ShareableHandle",
    "cuMemSetMemPool", "cuDeviceSetMemPool", "cuDeviceGraphMemTrim", "cuDeviceSetGraphMemAttribute", "cuMemAddress*",
    "cuMemRelease", "cuMemRetainAllocationHandle", "cuMemImportFromShareableHandle", "cuMulticastCreate",
    "cuMulticastAddDevice", "cuMulticastUnbind",
    // A graph is read when it is instantiated. Its host functions and semaphores are taken on trust.
    "cuGraphDestroyNode", "cuGraphAdd*", "cuGraphRemoveDependencies",
    "cuGraph[!E]*NodeSet*", "cuGraphNodeSetParams", "cuGraphEvent*NodeSetEvent", "cuGraphExternalSemaphores*",
    "cuGraphKernelNodeCopyAttributes", "cuGraphConditionalHandleCreate", "cuGraphRe*UserObject",
    "cuStreamUpdateCaptureDependencies", "cuGraphExecHostNodeSetParams", "cuGraphExecExternalSemaphores*",
    // Graphics resources count when they are mapped.
    "cuGraphics*Register*", "cuGraphicsUnregisterResource", "cuGraphicsResourceSetMapFlags", "cuGLInit",
    "cuGL*egisterBufferObject", "cuGLSetBufferObjectMapFlags",
};

// Known to matter, and too rare to decode.
constexpr const char* GAPS[] = {
    "cuLaunchCooperativeKernelMultiDevice", "cuStream*CaptureToCig", "cuCheckpoint*", "cuLogicalEndpoint*", "cuFabric*",
    "cuEGLStream*", "cuEventCreateFromEGLSync", "cuGL*apBufferObject*", "cuGLCtxCreate", "cuVDPAUCtxCreate",
};
// clang-format on

template <size_t COUNT>
bool matches(const char* const (&patterns)[COUNT], const std::string& name) {
    return std::any_of(patterns, patterns + COUNT, [&](const char* each) { return !fnmatch(each, name.c_str(), 0); });
}

const Decoders& all_decoders() {
    static const Decoders& decoders = *[] {
        auto* table = new Decoders;
        for (auto add : {add_memory_decoders, add_mapping_decoders, add_copy_decoders, add_order_decoders,
                         add_launch_decoders, add_graph_decoders, add_runtime_decoders, handles::add_decoders})
            add(*table);
        return table;
    }();
    return decoders;
}

// The call may have waited, ordered, written or freed anything, just as lost events may have.
void lose_track(Call& call) {
    static std::mutex& mutex = *new std::mutex;
    static auto& named = *new std::unordered_set<std::string>;
    const std::lock_guard held(mutex);
    if (!named.insert(call.api->name).second) return;
    const std::string text = "the program calls " + call.api->name + " in a form that gpuinspect cannot follow; " +
                             "races and lifetimes were not checked after that";
    spool::write_gap(text.c_str(), FATAL);
    call.add(Op::LOST);
}

}  // namespace

std::string without_version(std::string name) {
    const size_t at = name.rfind("_v");
    if (at != std::string::npos && name.find_first_not_of("0123456789", at + 2) == std::string::npos) name.resize(at);
    return name;
}

Verdict of_driver_call(const std::string& name) {
    if (all_decoders().count(name)) return Verdict::DECODED;
    // The driver's private entry points have names too, though none like those of its API.
    if (fnmatch("cu[A-Z]*", name.c_str(), 0) || matches(HARMLESS, without_version(name))) return Verdict::HARMLESS;
    return matches(GAPS, without_version(name)) ? Verdict::GAP : Verdict::UNKNOWN;
}

Decoder decoder_of(bool runtime, const std::string& name) {
    if (const auto found = all_decoders().find(name); found != all_decoders().end()) return found->second;
    return {nullptr, runtime || of_driver_call(name) == Verdict::HARMLESS ? nullptr : lose_track};
}

}  // namespace gpuinspect::coverage

// For the test that holds this table to cuda.h.
extern "C" __attribute__((visibility("default"))) int gpuinspect_coverage_of(const char* name) {
    return int(gpuinspect::coverage::of_driver_call(name));
}
