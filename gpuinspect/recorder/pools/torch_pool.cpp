// Follows PyTorch's caching allocator. All of it runs under the allocator's lock, so it must never take the GIL.
#include <functional>
#include <memory>

#include "blocks.h"
#include "core/intern.h"
#include "cpython.h"
#include "cuda/calls.h"
#include "cuda/decode/copies.h"
#include "cuda/driver.h"
#include "torch_roles.h"

namespace gpuinspect {
namespace {

// How c10::CachingDeviceAllocator::TraceEntry begins.
struct TorchEntry {
    enum Action { ALLOCATE, FREE_REQUESTED, FREE_COMPLETED, OUT_OF_MEMORY = 8 } action;
    int8_t device;
    uint64_t address;
    std::shared_ptr<void> context;
    uint64_t stream, size;
};
using Tracker = std::function<void(const TorchEntry&)>;

void* allocator;
double (*memory_fraction)(void* allocator, int8_t device);  // null before PyTorch 2.6

bool layout_fits(const TorchEntry& first_block) {
    const calls::OwnCalls own;
    const bool fits = first_block.size && driver_side(first_block.address) != Side::HOST &&
                      driver_side(first_block.address + first_block.size - 1) != Side::HOST;
    if (!fits) spool::write_gap("PyTorch's pool shows as whole segments: this version reports its blocks differently");
    return fits;
}

uint64_t limit_on(int8_t device) {
    const calls::OwnCalls own;
    const double fraction = memory_fraction ? memory_fraction(allocator, device) : 1;
    size_t total = 0;
    return fraction < 1 && QUERY(cuDeviceTotalMem, &total, CUdevice(device)) ? fraction * total : 0;
}

Record record_of(Op op, const TorchEntry& entry) {
    Record record = blocks::record(op, intern::constant_name("PyTorch"), entry.address, entry.size, entry.size);
    record.stream = entry.stream ? entry.stream : LEGACY_STREAM;
    torch_roles::add_phase_and_module(record);
    return record;
}

void on_entry(const TorchEntry& entry) {
    if (!blocks::is_recording()) return;
    if (entry.action == TorchEntry::OUT_OF_MEMORY) {
        Record refusal = record_of(Op::BLOCK_ALLOCATE, entry);
        refusal.address = 0;
        blocks::write_refusal(refusal, limit_on(entry.device));
        torch_roles::request_census();
    } else if (entry.action == TorchEntry::ALLOCATE || entry.action == TorchEntry::FREE_COMPLETED) {
        static const bool usable = layout_fits(entry);
        if (usable)
            blocks::write(record_of(entry.action == TorchEntry::ALLOCATE ? Op::BLOCK_ALLOCATE : Op::BLOCK_FREE, entry));
    }
}

}  // namespace
}  // namespace gpuinspect

EXPORT void gpuinspect_watch_torch(void* allocator, void (*attach_tracker)(void*, gpuinspect::Tracker),
                                   double (*memory_fraction)(void*, int8_t)) {
    gpuinspect::allocator = allocator;
    gpuinspect::memory_fraction = memory_fraction;
    attach_tracker(allocator, gpuinspect::on_entry);
}
