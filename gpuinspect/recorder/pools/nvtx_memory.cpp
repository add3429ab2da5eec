// NVTX's memory annotations, with which any pool can report its blocks.
#include <map>
#include <mutex>
#include <string>

#include "blocks.h"
#include "core/intern.h"
#include "cpython.h"

namespace gpuinspect {
namespace {

// From nvToolsExtMem.h and nvtxExtTypes.h, whose binary interface is frozen.
struct Module {
    uint16_t version, size, id, compatibility;
    size_t segment_count;
    struct Segment {
        size_t id, slot_count;
        void** slots;
    }* segments;
};
constexpr uint16_t MEMORY_MODULE = 1, MEMORY_COMPATIBILITY = 0x0102;
constexpr uint32_t VIRTUAL_ADDRESS = 1, SUB_ALLOCATOR = 1, ASCII = 1, REGISTERED_TEXT = 3;

struct Range {
    size_t size;
    uint64_t address;
};
struct HeapDescription {
    uint32_t head[2], usage, type;
    size_t range_size;
    const Range* range;
    uint32_t category, name_type;
    const char* name;
};
struct Batch {
    size_t count, element_size;
    const char* elements;

    template <typename Element>
    const Element& at(size_t index) const {
        return *reinterpret_cast<const Element*>(elements + index * element_size);
    }
};
struct Change {
    uint32_t head, type;
    Batch batch;
};

struct Heap {
    std::string name = "NVTX";
    bool is_pool = true;  // or else it describes the layout of one buffer
};
struct Registration {
    uint32_t head, type;
    const Heap* heap;  // null for the whole process
    Batch batch;
    uint64_t* handles;  // ours are the addresses
};

std::mutex& mutex = *new std::mutex;
auto& regions = *new std::map<uint64_t, const Heap*>;
const Heap& process_heap = *new Heap;

void allocate(const Heap& heap, const Range& range) {
    if (!heap.is_pool || !range.size || !blocks::is_recording()) return;
    regions[range.address] = &heap;
    blocks::write(blocks::record(Op::BLOCK_ALLOCATE, intern::name(heap.name.c_str()), range.address, range.size,
                                 range.size, stacks::Detail::WITH_ROOT));
}

// Null if there was no such region.
const Heap* release(uint64_t address) {
    const auto region = regions.extract(address);
    if (region && blocks::is_recording()) blocks::write(blocks::record(Op::BLOCK_FREE, 0, address));
    return region ? region.mapped() : nullptr;
}

Heap* register_heap(const void*, const HeapDescription* description) {
    Heap* heap = new Heap;
    if (!description) return heap;
    heap->is_pool = description->usage == SUB_ALLOCATOR;
    if (description->name && (description->name_type == ASCII || description->name_type == REGISTERED_TEXT))
        heap->name = description->name;
    return heap;
}

void reset_heap(const void*, const Heap* heap) {
    const std::lock_guard held(mutex);
    for (auto next = regions.begin(); next != regions.end();)
        if (const auto [address, owner] = *next++; owner == (heap ? heap : &process_heap)) release(address);
}

void unregister_heap(const void* domain, const Heap* heap) {
    reset_heap(domain, heap);
    delete heap;
}

void register_regions(const void*, const Registration* request) {
    const std::lock_guard held(mutex);
    for (size_t i = 0; request && request->type == VIRTUAL_ADDRESS && i < request->batch.count; i++) {
        const auto& range = request->batch.at<Range>(i);
        allocate(request->heap ? *request->heap : process_heap, range);
        if (request->handles) request->handles[i] = range.address;
    }
}

void resize_regions(const void*, const Change* request) {
    const std::lock_guard held(mutex);
    for (size_t i = 0; request && request->type == VIRTUAL_ADDRESS && i < request->batch.count; i++)
        if (const auto& range = request->batch.at<Range>(i); const Heap* heap = release(range.address))
            allocate(*heap, range);
}

void unregister_regions(const void*, const Change* request) {
    const std::lock_guard held(mutex);
    for (size_t i = 0; request && i < request->batch.count; i++) release(request->batch.at<uint64_t>(i));
}

}  // namespace
}  // namespace gpuinspect

EXPORT int InitializeInjectionNvtxExtension(const gpuinspect::Module* module) {
    using namespace gpuinspect;
    // In the order of NVTX's callback ids.
    void* const functions[] = {(void*)register_heap,    (void*)unregister_heap, (void*)reset_heap,
                               (void*)register_regions, (void*)resize_regions,  (void*)unregister_regions};
    if (module->id != MEMORY_MODULE || module->compatibility != MEMORY_COMPATIBILITY || !module->segment_count ||
        module->segments->slot_count < std::size(functions))
        return 0;
    std::copy(std::begin(functions), std::end(functions), module->segments->slots);
    return 1;
}
