// PyTorch's caching allocator, as far as the recorder knows it. It never uses an address twice.
#include <cuda.h>

#include <functional>
#include <memory>

namespace c10::cuda::CUDACachingAllocator {

struct TraceEntry {
    enum Action { ALLOCATE, FREE_COMPLETED = 2, OUT_OF_MEMORY = 8 } action;
    int8_t device;
    uint64_t address;
    std::shared_ptr<void> context;
    uint64_t stream, size;
};

struct NativeCachingAllocator {
    std::function<void(const TraceEntry&)> tracker = [](const TraceEntry&) {};
    void attachAllocatorTraceTracker(std::function<void(const TraceEntry&)>);
};
void NativeCachingAllocator::attachAllocatorTraceTracker(std::function<void(const TraceEntry&)> given) {
    tracker = given;
}

NativeCachingAllocator* allocator = new NativeCachingAllocator;

constexpr size_t SEGMENT_BYTES = 64 << 20;

// 0 if it does not fit.
extern "C" uint64_t take(uint64_t size) {
    static CUdeviceptr segment, used;
    if (!segment) cuMemAlloc(&segment, SEGMENT_BYTES);
    const uint64_t address = used + size > SEGMENT_BYTES ? 0 : segment + used;
    used += address ? size : 0;
    allocator->tracker({address ? TraceEntry::ALLOCATE : TraceEntry::OUT_OF_MEMORY, 0, address, nullptr, 0, size});
    return address;
}

extern "C" void give_back(uint64_t address) {
    allocator->tracker({TraceEntry::FREE_COMPLETED, 0, address, nullptr, 0, 0});
}

}  // namespace c10::cuda::CUDACachingAllocator
