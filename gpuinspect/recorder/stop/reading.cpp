#include "reading.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "core/spool.h"
#include "cuda/calls.h"
#include "cuda/driver.h"
#include "guard/guard.h"

namespace gpuinspect::stop::reading {
namespace {

constexpr uint64_t MOST_BYTES = 1 << 20, PATIENCE_NS = 10'000'000'000;
constexpr size_t CALLS_REMEMBERED = 1024;

std::atomic<uint32_t> own_calls[CALLS_REMEMBERED];  // at their number's remainder
thread_local bool is_copying;

struct Reading {
    uint64_t address;
    std::vector<uint8_t> bytes;
    const char* problem = nullptr;
    std::atomic<bool> is_done{false};
};

// The pages are open only while the guard's lock is held, as when it takes a baseline.
bool read_guarded(Reading& reading) {
    const uint64_t end = reading.address + reading.bytes.size();
    const guard::Lock held;
    guard::Region* region = guard::find_region(reading.address, end);
    if (!region || region->pages.is_open_for_good()) return false;
    if (reading.address < region->base || end > region->base + region->size) return false;
    region->read(reading.address, reading.bytes.data(), reading.bytes.size());
    return true;
}

bool read_host(Reading& reading) {
    const size_t size = reading.bytes.size();
    const iovec local{reading.bytes.data(), size}, remote{reinterpret_cast<void*>(reading.address), size};
    return syscall(SYS_process_vm_readv, getpid(), &local, 1, &remote, 1, 0) == ssize_t(size);
}

// On a stream that no other waits for, and that waits for none.
const char* copy_from_device(Reading& reading) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;  // or it would spoil a capture that is under way
    QUERY(cuThreadExchangeStreamCaptureMode, &mode);
    CUstream stream;
    if (!QUERY(cuStreamCreate, &stream, unsigned(CU_STREAM_NON_BLOCKING)))
        return "the device cannot be read: a fault may have ended its context";
    is_copying = true;
    const bool is_queued =
        QUERY(cuMemcpyDtoHAsync, reading.bytes.data(), reading.address, reading.bytes.size(), stream);
    is_copying = false;
    const bool is_copied = is_queued && QUERY(cuStreamSynchronize, stream);
    QUERY(cuStreamDestroy, stream);
    return is_copied ? nullptr : "the driver refused to copy those bytes: they may reach past the buffer's end";
}

const char* read_device(Reading& reading, CUcontext context, int device) {
    // Memory from a pool, or mapped by hand, belongs to no context. A context that is not there yet is not made.
    unsigned flags;
    int is_active = 0;
    const bool is_borrowed = !context && QUERY(cuDevicePrimaryCtxGetState, device, &flags, &is_active) && is_active &&
                             QUERY(cuDevicePrimaryCtxRetain, &context, device);
    if (!context || !QUERY(cuCtxSetCurrent, context)) return "no context can read that memory";
    const char* problem = copy_from_device(reading);
    QUERY(cuCtxSetCurrent, CUcontext());
    if (is_borrowed) QUERY(cuDevicePrimaryCtxRelease, device);
    return problem;
}

const char* read_any(Reading& reading, CUcontext stopped_threads) {
    if (read_guarded(reading)) return nullptr;
    const calls::OwnCalls own;
    unsigned type = 0, is_managed = 0;
    int device = 0;
    CUcontext context = nullptr;
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                        CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void* results[] = {&type, &is_managed, &context, &device};
    QUERY(cuPointerGetAttributes, 4u, attributes, results, reading.address);
    if ((type != CU_MEMORYTYPE_DEVICE || is_managed) && read_host(reading)) return nullptr;
    // The driver might read a guarded page with the CPU.
    if (type == CU_MEMORYTYPE_DEVICE && !is_managed)
        return read_device(reading, context ? context : stopped_threads, device);
    return "those bytes are not all in one buffer that can be read: it may have been freed";
}

}  // namespace

// Another thread reads, since this one may be in the middle of a CUDA call, and a copy may never end.
void send_memory(const Channel& channel, uint64_t address, uint64_t size) try {
    const auto reading = std::make_shared<Reading>();
    reading->address = address;
    reading->bytes.resize(std::min(size, MOST_BYTES));
    CUcontext context = nullptr;
    QUERY(cuCtxGetCurrent, &context);
    std::thread([reading, context] {
        reading->problem = read_any(*reading, context);
        reading->is_done = true;
    }).detach();
    for (const uint64_t deadline = spool::now() + PATIENCE_NS; !reading->is_done; usleep(100))
        if (spool::now() > deadline) return channel.refuse("the GPU did not deliver those bytes in time");
    reading->problem ? channel.refuse(reading->problem) : channel.reply(reading->bytes.data(), reading->bytes.size());
} catch (const std::exception&) {
    channel.refuse("the program has no memory or thread to spare for reading");
}

void note_own_call(uint32_t correlation) {
    if (is_copying) own_calls[correlation % CALLS_REMEMBERED] = correlation;
}

bool is_own_call(uint32_t correlation) {
    return correlation && own_calls[correlation % CALLS_REMEMBERED] == correlation;
}

}  // namespace gpuinspect::stop::reading
