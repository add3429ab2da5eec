#include "gpu_times.h"

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>

#include "calls.h"
#include "core/background.h"
#include "core/process.h"
#include "core/spool.h"
#include "core/spool_layout.h"
#include "stop/reading.h"
#include "stop/stop.h"

namespace gpuinspect::gpu_times {
namespace {

constexpr size_t BUFFER_BYTES = 256 * 1024;
constexpr auto FLUSH_PERIOD = std::chrono::milliseconds(100);

constexpr CUpti_ActivityKind KINDS[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                        CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET};

// Timing a graph's nodes costs a microsecond each, as long as a small kernel runs. Small graphs are worth that.
constexpr size_t MOST_NODES_TIMED = 32;
constexpr uint32_t FIRST_SAFE_GRAPH_TRACE = 23;  // CUPTI 12.4 can crash on a graph's copies

const Cupti* cupti;
std::atomic<bool> collecting, timing_whole_graphs;

struct Flusher {
    std::mutex mutex;
    std::condition_variable wake;
    bool stopping = false;
    std::thread thread;
};
Flusher& flusher = *new Flusher;

// Newer versions of these records only add fields at the end, from CUPTI 12.4 to 13.5 at least.
template <typename Activity>
GpuSpan span_of(const CUpti_Activity* raw, Op op) {
    const auto* activity = reinterpret_cast<const Activity*>(raw);
    return {activity->start, activity->end, activity->correlationId, uint32_t(op)};
}

GpuSpan decode(const CUpti_Activity* activity) {
    switch (activity->kind) {
        case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
            return span_of<CUpti_ActivityKernel9>(activity, Op::LAUNCH);
        case CUPTI_ACTIVITY_KIND_MEMCPY:
            return span_of<CUpti_ActivityMemcpy5>(activity, Op::COPY);
        case CUPTI_ACTIVITY_KIND_MEMCPY2:
            return span_of<CUpti_ActivityMemcpyPtoP4>(activity, Op::COPY);
        case CUPTI_ACTIVITY_KIND_MEMSET:
            return span_of<CUpti_ActivityMemset4>(activity, Op::MEMSET);
        case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
            return span_of<CUpti_ActivityGraphTrace2>(activity, Op::GRAPH_LAUNCH);
        default:
            return {};
    }
}

void provide_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
    *buffer = static_cast<uint8_t*>(malloc(BUFFER_BYTES));
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
}

void take_buffer(CUcontext context, uint32_t stream, uint8_t* buffer, size_t, size_t used) {
    uint64_t cupti_now = 0;
    cupti->cuptiGetTimestamp(&cupti_now);
    const uint64_t to_our_clock = spool::now() - cupti_now;
    Record record{};
    record.op = Op::GPU_TIME;
    GpuSpan spans[112];
    size_t count = 0;
    for (CUpti_Activity* activity = nullptr;
         cupti->cuptiActivityGetNextRecord(buffer, used, &activity) == CUPTI_SUCCESS;) {
        const GpuSpan span = decode(activity);
        if (!span.start || span.end < span.start) continue;
        if (stop::switches && stop::reading::is_own_call(span.correlation)) continue;
        spans[count++] = {span.start + to_our_clock, span.end + to_our_clock, span.correlation, span.op};
        if (count == std::size(spans)) spool::write(record, spans, std::exchange(count, 0) * sizeof(GpuSpan));
    }
    if (count) spool::write(record, spans, count * sizeof(GpuSpan));
    free(buffer);
    size_t dropped = 0;
    if (cupti->cuptiActivityGetNumDroppedRecords(context, stream, &dropped) == CUPTI_SUCCESS && dropped)
        spool::write_gap("some GPU start and end times are missing: CUPTI dropped them");
}

void flush_until_stopped() {
    const calls::OwnCalls own;
    std::unique_lock held(flusher.mutex);
    while (!flusher.wake.wait_for(held, FLUSH_PERIOD, [] { return flusher.stopping; })) {
        spool::touch_ahead();
        cupti->cuptiActivityFlushAll(0);
    }
}

void stop() {
    if (process::is_forked_child()) return;
    {
        const std::lock_guard held(flusher.mutex);
        if (std::exchange(flusher.stopping, true)) return;
    }
    flusher.wake.notify_one();
    if (flusher.thread.joinable()) flusher.thread.join();
    const calls::OwnCalls own;
    if (cupti) cupti->cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

}  // namespace

void choose_graph_timing(size_t nodes) {
    static std::once_flag chosen;
    std::call_once(chosen, [nodes] {
        const std::string_view wish = getenv("GPUINSPECT_GRAPH_TIMES") ? getenv("GPUINSPECT_GRAPH_TIMES") : "";
        // An empty graph is how torch.compile sets up the pool for large ones.
        const bool whole = wish == "whole" || (wish != "nodes" && (!nodes || nodes > MOST_NODES_TIMED));
        uint32_t version = 0;
        timing_whole_graphs = whole && collecting && cupti->cuptiGetVersion(&version) == CUPTI_SUCCESS &&
                              version >= FIRST_SAFE_GRAPH_TRACE &&
                              cupti->cuptiActivityEnable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE) == CUPTI_SUCCESS;
    });
}

bool times_graph_nodes() { return collecting && !timing_whole_graphs; }

void release() {
    if (collecting.exchange(false) && !flusher.stopping) {
        const calls::OwnCalls own;
        for (const auto kind : KINDS) cupti->cuptiActivityDisable(kind);
        if (timing_whole_graphs) cupti->cuptiActivityDisable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
    }
    stop();
}

void start(const Cupti& library) {
    if (flusher.stopping) return;
    cupti = &library;
    bool enabled = cupti->cuptiActivityRegisterCallbacks(provide_buffer, take_buffer) == CUPTI_SUCCESS;
    for (const auto kind : KINDS) enabled = enabled && cupti->cuptiActivityEnable(kind) == CUPTI_SUCCESS;
    if (!enabled) return spool::write_gap("GPU start and end times are missing: CUPTI refused to collect them");
    collecting = true;

    flusher.thread = start_background_thread(flush_until_stopped);
    if (!flusher.thread.joinable()) spool::write_gap("GPU times arrive late: the recorder could not start its thread");
    atexit(stop);
}

}  // namespace gpuinspect::gpu_times
