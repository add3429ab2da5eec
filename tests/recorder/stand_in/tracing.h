// What the stand-in driver tells the stand-in CUPTI.
#pragma once

#include <cupti.h>

// A call from a future CUDA, which the recorder cannot know.
constexpr CUpti_CallbackId CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize_v9 = 2000;
extern "C" CUresult cuCtxSynchronize_v9();

// clang-format off
#define TRACED_CALLS(X)                                                                                              \
    X(cuInit) X(cuDeviceGet) X(cuCtxCreate_v4) X(cuCtxDestroy_v2) X(cuCtxSetCurrent) X(cuCtxSynchronize)             \
    X(cuMemAlloc_v2) X(cuMemAllocManaged) X(cuMemHostAlloc) X(cuMemHostRegister_v2) X(cuMemFree_v2)                  \
    X(cuMemFreeHost) X(cuMemHostUnregister) X(cuMemGetAddressRange_v2) X(cuMemcpy) X(cuMemcpyAsync)                  \
    X(cuMemsetD8_v2) X(cuStreamCreate) X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuEventCreate)                  \
    X(cuEventRecord) X(cuEventSynchronize) X(cuLaunchKernel) X(cuLaunchHostFunc)                                     \
    X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphExecKernelNodeSetParams_v2) X(cuGraphExecDestroy)       \
    X(cuCtxSynchronize_v2) X(cuDevicePrimaryCtxRetain) X(cuCtxEnablePeerAccess) X(cuMemcpyPeer) X(cuMemcpyPeerAsync) \
    X(cuStreamDestroy_v2) X(cuCtxSynchronize_v9) X(cuProfilerStart) X(cuProfilerStop)
// clang-format on

struct Tracer {
    void (*callback)(CUpti_CallbackDomain, CUpti_CallbackId, const void* data);
    void (*work_done)(CUpti_ActivityKind, uint32_t correlation, uint64_t start, uint64_t end);
    bool times_whole_graphs;
};
extern "C" Tracer stand_in_tracer;
extern "C" CUdevice stand_in_device_of(CUcontext context);
extern "C" uint64_t stand_in_clock();
