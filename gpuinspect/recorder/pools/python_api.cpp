// What gpuinspect/python_hooks calls from inside a Python program. Its reports go through the same spool as CUDA calls,
// at the moment they happen, which gives them their place among the sequence numbers.
#include <atomic>
#include <functional>
#include <memory>

#include "blocks.h"
#include "core/intern.h"
#include "core/process.h"
#include "core/spool.h"
#include "core/threads.h"
#include "cuda/calls.h"
#include "cuda/decode/copies.h"
#include "cuda/gpu_times.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

using namespace gpuinspect;

namespace {

using blocks::is_recording;

// How c10::CachingDeviceAllocator::TraceEntry begins.
struct TorchEntry {
    enum Action { ALLOCATE, FREE_REQUESTED, FREE_COMPLETED } action;
    int8_t device;
    uint64_t address;
    std::shared_ptr<void> context;
    uint64_t stream, size;
};
using TorchTracker = std::function<void(const TorchEntry&)>;

bool torch_layout_fits(const TorchEntry& first_block) {
    const calls::OwnCalls own;
    const bool fits = first_block.size && driver_side(first_block.address) != Side::HOST &&
                      driver_side(first_block.address + first_block.size - 1) != Side::HOST;
    if (!fits) spool::write_gap("PyTorch's pool shows as whole segments: this version reports its blocks differently");
    return fits;
}

// Runs under the allocator's lock, so it must never take the GIL.
void on_torch_entry(const TorchEntry& entry) {
    if (!is_recording() || (entry.action != TorchEntry::ALLOCATE && entry.action != TorchEntry::FREE_COMPLETED)) return;
    static const bool usable = torch_layout_fits(entry);
    if (!usable) return;
    blocks::write(entry.action == TorchEntry::ALLOCATE ? Op::BLOCK_ALLOCATE : Op::BLOCK_FREE,
                  intern::constant_name("PyTorch"), entry.address, entry.size, entry.size,
                  entry.stream ? entry.stream : LEGACY_STREAM);
}

}  // namespace

EXPORT void gpuinspect_allocate_block(const char* pool, uint64_t address, uint64_t size, uint64_t counted_size) {
    if (is_recording()) blocks::write(Op::BLOCK_ALLOCATE, intern::name(pool), address, size, counted_size);
}

EXPORT void gpuinspect_free_block(uint64_t address) {
    if (is_recording()) blocks::write(Op::BLOCK_FREE, 0, address);
}

EXPORT void gpuinspect_watch_torch(void* allocator, void (*attach_tracker)(void*, TorchTracker)) {
    attach_tracker(allocator, on_torch_entry);
}

EXPORT void gpuinspect_name_thread(const char* name) { threads::set_name(name); }

// The payload is the state, a line break, and any detail.
EXPORT void gpuinspect_set_thread_state(const char* text) {
    if (is_recording()) spool::write_text(threads::record(Op::THREAD_STATE), text);
}

EXPORT void gpuinspect_name_gap(const char* text) { process::write_gap_when_recording(text); }

EXPORT void gpuinspect_release_gpu_times() { gpu_times::release(); }
