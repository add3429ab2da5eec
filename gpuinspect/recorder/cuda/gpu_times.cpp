#include "gpu_times.h"

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "calls.h"
#include "core/background.h"
#include "core/process.h"
#include "core/spool.h"

namespace gpuinspect::gpu_times {
namespace {

constexpr size_t BUFFER_BYTES = 256 * 1024;
constexpr auto FLUSH_PERIOD = std::chrono::milliseconds(100);

constexpr CUpti_ActivityKind KINDS[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                        CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET};

const Cupti* cupti;

struct Flusher {
    std::mutex mutex;
    std::condition_variable wake;
    bool stopping = false;
    std::thread thread;
};
Flusher& flusher = *new Flusher;

// A record's payload is a run of these.
struct Span {
    uint64_t start, end;
    uint32_t correlation, op;
};

// Newer versions of these records only add fields at the end, from CUPTI 12.4 to 13.5 at least.
template <typename Activity>
Span span_of(const CUpti_Activity* raw, Op op) {
    const auto* activity = reinterpret_cast<const Activity*>(raw);
    return {activity->start, activity->end, activity->correlationId, uint32_t(op)};
}

Span decode(const CUpti_Activity* activity) {
    switch (activity->kind) {
        case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
            return span_of<CUpti_ActivityKernel9>(activity, Op::LAUNCH);
        case CUPTI_ACTIVITY_KIND_MEMCPY:
            return span_of<CUpti_ActivityMemcpy5>(activity, Op::COPY);
        case CUPTI_ACTIVITY_KIND_MEMCPY2:
            return span_of<CUpti_ActivityMemcpyPtoP4>(activity, Op::COPY);
        case CUPTI_ACTIVITY_KIND_MEMSET:
            return span_of<CUpti_ActivityMemset4>(activity, Op::MEMSET);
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
    Span spans[112];
    size_t count = 0;
    for (CUpti_Activity* activity = nullptr;
         cupti->cuptiActivityGetNextRecord(buffer, used, &activity) == CUPTI_SUCCESS;) {
        const Span span = decode(activity);
        if (!span.start || span.end < span.start) continue;
        spans[count++] = {span.start + to_our_clock, span.end + to_our_clock, span.correlation, span.op};
        if (count == std::size(spans)) spool::write(record, spans, std::exchange(count, 0) * sizeof(Span));
    }
    if (count) spool::write(record, spans, count * sizeof(Span));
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

void release() {
    if (cupti && !flusher.stopping) {
        const calls::OwnCalls own;
        for (const auto kind : KINDS) cupti->cuptiActivityDisable(kind);
    }
    stop();
}

void start(const Cupti& library) {
    if (flusher.stopping) return;
    cupti = &library;
    bool enabled = cupti->cuptiActivityRegisterCallbacks(provide_buffer, take_buffer) == CUPTI_SUCCESS;
    for (const auto kind : KINDS) enabled = enabled && cupti->cuptiActivityEnable(kind) == CUPTI_SUCCESS;
    if (!enabled) return spool::write_gap("GPU start and end times are missing: CUPTI refused to collect them");

    flusher.thread = start_background_thread(flush_until_stopped);
    if (!flusher.thread.joinable()) spool::write_gap("GPU times arrive late: the recorder could not start its thread");
    atexit(stop);
}

}  // namespace gpuinspect::gpu_times
