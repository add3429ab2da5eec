// A stand-in for libcupti. With STAND_IN_CUPTI_TAKEN set, it behaves as if another tool had subscribed.
// Built with MAJOR as 12, it knows none of the calls that CUDA 13 added.
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "tracing.h"

namespace {

#ifndef MAJOR
#define MAJOR 13
#endif

union Activity {
    CUpti_Activity any;
    CUpti_ActivityKernel9 kernel;
    CUpti_ActivityMemcpy5 copy;
    CUpti_ActivityMemcpyPtoP4 peer_copy;
    CUpti_ActivityMemset4 memset;
    CUpti_ActivityGraphTrace2 graph;
};

CUpti_CallbackFunc subscriber;
std::atomic<bool> enabled[CUPTI_CB_DOMAIN_SIZE][2048];
CUpti_BuffersCallbackRequestFunc request_buffer;
CUpti_BuffersCallbackCompleteFunc complete_buffer;
std::mutex mutex;
auto& finished = *new std::vector<Activity>;

void deliver(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
    if (enabled[domain][id]) subscriber(nullptr, domain, id, data);
}

void note_work(CUpti_ActivityKind kind, uint32_t correlation, uint64_t start, uint64_t end) {
    Activity activity{};
    auto fill = [&](auto& record) {
        record = {};
        record.kind = kind, record.correlationId = correlation, record.start = start, record.end = end;
    };
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) fill(activity.kernel);
    if (kind == CUPTI_ACTIVITY_KIND_MEMCPY) fill(activity.copy);
    if (kind == CUPTI_ACTIVITY_KIND_MEMCPY2) fill(activity.peer_copy);
    if (kind == CUPTI_ACTIVITY_KIND_MEMSET) fill(activity.memset);
    if (kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) fill(activity.graph);
    const std::lock_guard held(mutex);
    finished.push_back(activity);
}

}  // namespace

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc callback, void*) {
    if (subscriber || getenv("STAND_IN_CUPTI_TAKEN")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    subscriber = callback;
    stand_in_tracer = {deliver, note_work, false};
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    enabled[domain][id] = on;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
    *name = nullptr;
#define NAME(call) \
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API && id == CUPTI_DRIVER_TRACE_CBID_##call) *name = #call;
    TRACED_CALLS(NAME)
    if (MAJOR < 13 && id == CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize_v2) *name = nullptr;
    if (domain == CUPTI_CB_DOMAIN_RUNTIME_API && id == CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020)
        *name = "cudaDeviceSynchronize_v3020";
    return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* device) {
    return *device = stand_in_device_of(context), CUPTI_SUCCESS;
}
CUptiResult cuptiGetVersion(uint32_t* version) { return *version = CUPTI_API_VERSION, CUPTI_SUCCESS; }
CUptiResult cuptiGetTimestamp(uint64_t* time) { return *time = stand_in_clock(), CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    stand_in_tracer.times_whole_graphs |= kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
    return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityDisable(CUpti_ActivityKind) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* count) { return *count = 0, CUPTI_SUCCESS; }

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
    request_buffer = request;
    complete_buffer = complete;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t) {
    const std::lock_guard held(mutex);
    for (size_t next = 0; next < finished.size();) {
        uint8_t* buffer;
        size_t size, most, count = 0;
        request_buffer(&buffer, &size, &most);
        while (next < finished.size() && count < size / sizeof(Activity))
            reinterpret_cast<Activity*>(buffer)[count++] = finished[next++];
        complete_buffer(nullptr, 0, buffer, size, count * sizeof(Activity));
    }
    finished.clear();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t used, CUpti_Activity** record) {
    uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + sizeof(Activity) : buffer;
    if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = reinterpret_cast<CUpti_Activity*>(next);
    return CUPTI_SUCCESS;
}
