// Memory that is mapped rather than allocated: the virtual-memory API, and the variables of modules.
#include <cupti.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "core/intern.h"
#include "cuda/driver.h"
#include "guard/guard.h"
#include "memory.h"

namespace gpuinspect {
namespace {

struct Physical {
    bool is_on_host = false, is_shared = false;
    std::vector<uint64_t> mapped_at{};
};

struct ManagedPages {
    uint64_t end;
    CUlibrary library;
};

struct State {
    std::mutex mutex;
    std::unordered_map<CUmemGenericAllocationHandle, Physical> physical;
    std::map<uint64_t, CUmemGenericAllocationHandle> mappings;
    std::map<uint64_t, ManagedPages> managed;
};
State& state = *new State;
thread_local uint64_t symbol_address;

void created(Call& call, const cuMemCreate_params& p) {
    call.first().flags |= VOID;  // it counts once it is mapped
    const std::lock_guard held(state.mutex);
    state.physical[*p.handle] = {p.prop->location.type != CU_MEM_LOCATION_TYPE_DEVICE};
}

// It can now be written by way of another address, process or device.
void share(Call& call, Physical& physical) {
    physical.is_shared = true;
    for (const uint64_t address : physical.mapped_at) call.add(Op::EXPORT).address = address;
}

void share_handle(Call& call, CUmemGenericAllocationHandle handle) {
    const std::lock_guard held(state.mutex);
    if (const auto known = state.physical.find(handle); known != state.physical.end() && !known->second.is_shared)
        share(call, known->second);
}

void mapped(Call& call, const cuMemMap_params& p) {
    call.first().address = p.ptr;
    const std::lock_guard held(state.mutex);
    // A handle that was not created here is an import, or a multicast object.
    Physical& physical = state.physical.try_emplace(p.handle, Physical{false, true}).first->second;
    state.mappings[p.ptr] = p.handle;
    physical.mapped_at.push_back(p.ptr);
    if (physical.is_on_host) call.first().flags |= ON_HOST;
    if (physical.is_shared || physical.mapped_at.size() > 1) share(call, physical);
}

void unmapped(const cuMemUnmap_params& p) {
    const std::lock_guard held(state.mutex);
    for (auto next = state.mappings.lower_bound(p.ptr); next != state.mappings.end() && next->first - p.ptr < p.size;) {
        auto& addresses = state.physical[next->second].mapped_at;
        addresses.erase(std::remove(addresses.begin(), addresses.end(), next->first), addresses.end());
        next = state.mappings.erase(next);
    }
}

const CUmemAccessDesc* host_access(const cuMemSetAccess_params& p) {
    for (size_t i = 0; p.desc && i < p.count; i++)
        if (p.desc[i].location.type != CU_MEM_LOCATION_TYPE_DEVICE) return &p.desc[i];
    return nullptr;
}

// The guard leaves pages readable and writable, so it may only have those that the program has made so.
void access_was_set(const cuMemSetAccess_params& p) {
    const CUmemAccessDesc* access = host_access(p);
    if (access && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        guard::add_allocation(p.ptr, p.size, p.size, guard::Memory::PINNED, 0);
}

// No context may exist yet, so every device is asked.
bool all_devices_share_managed_memory() {
    int count = 0, shares = 0;
    QUERY(cuDeviceGetCount, &count);
    for (int device = 0; device < count; device++)
        if (!QUERY(cuDeviceGetAttribute, &shares, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, device) || !shares)
            return false;
    return count > 0;
}

// Variables that share a page are guarded as one.
void guard_managed_variable(uint64_t address, uint64_t size, CUlibrary library) {
    uint64_t begin = guard::page_floor(address), end = guard::page_ceiling(address + size);
    const std::lock_guard held(state.mutex);
    for (auto next = state.managed.lower_bound(end); next != state.managed.begin();) {
        if ((--next)->second.end <= begin) break;
        if (next->first <= begin && end <= next->second.end) return;
        begin = std::min(begin, next->first);
        end = std::max(end, next->second.end);
        next = state.managed.erase(next);
    }
    state.managed[begin] = {end, library};
    guard::add_allocation(begin, end - begin, end - begin, managed_memory(all_devices_share_managed_memory()), 0);
}

void unloading(CUlibrary library) {
    const std::lock_guard held(state.mutex);
    for (auto next = state.managed.begin(); next != state.managed.end();) {
        const bool is_its = next->second.library == library;
        if (is_its) guard::remove_allocation(next->first);
        next = is_its ? state.managed.erase(next) : std::next(next);
    }
}

template <typename Parameters>
void ask_for_size(Call& call) {
    if (auto& p = call.parameters<Parameters>(); p.dptr && !p.bytes) p.bytes = &call.scratch;
}

template <typename Parameters>
void found_symbol(Call& call) {
    const auto& p = call.parameters<Parameters>();
    if (!p.dptr) return;
    Record& record = add_allocation(call, Origin::SYMBOL, nullptr, *p.bytes);
    record.address = symbol_address = *p.dptr;
    record.handle = intern::name(p.name);
    if constexpr (std::is_same_v<Parameters, cuLibraryGetManaged_params>) {
        record.flags |= MAPPED;
        if (record.size) guard_managed_variable(record.address, record.size, p.library);
    }
}

template <typename Parameters>
constexpr Decoder SYMBOL_DECODER{ask_for_size<Parameters>, found_symbol<Parameters>};

// Newer than the headers that the recorder is built with.
struct MulticastBindOnDevice_params {
    CUmemGenericAllocationHandle mcHandle;
    CUdevice dev;
    size_t mcOffset;
    unsigned long long handle_or_address;
};

}  // namespace

uint64_t last_symbol_address() { return symbol_address; }
void forget_last_symbol() { symbol_address = 0; }

void add_mapping_decoders(Decoders& decoders) {
    DECODE(cuMemCreate, add_allocation(call, Origin::VIRTUAL, p.handle, p.size));
    ON_SUCCESS(cuMemCreate, created(call, p));
    DECODE(cuMemMap, add_allocation(call, Origin::VIRTUAL, &p, p.size));
    ON_SUCCESS(cuMemMap, mapped(call, p));
    DECODE(cuMemUnmap, add_free(call, Origin::VIRTUAL, p.ptr).size = p.size; guard::remove_range(p.ptr, p.size));
    ON_SUCCESS(cuMemUnmap, unmapped(p));
    DECODE(cuMemSetAccess, if (host_access(p)) guard::remove_range(p.ptr, p.size));
    ON_SUCCESS(cuMemSetAccess, access_was_set(p));
    ON_SUCCESS(cuMemExportToShareableHandle, share_handle(call, p.handle));
    ON_SUCCESS(cuMulticastBindMem, share_handle(call, p.memHandle));
    ON_SUCCESS(cuMulticastBindAddr, call.add(Op::EXPORT).address = p.memptr);
    decoders["cuMulticastBindMem_v2"].succeeded = WITH(MulticastBindOnDevice, share_handle(call, p.handle_or_address));
    decoders["cuMulticastBindAddr_v2"].succeeded =
        WITH(MulticastBindOnDevice, call.add(Op::EXPORT).address = p.handle_or_address);

    decoders["cuModuleGetGlobal_v2"] = SYMBOL_DECODER<cuModuleGetGlobal_v2_params>;
    decoders["cuLibraryGetGlobal"] = SYMBOL_DECODER<cuLibraryGetGlobal_params>;
    decoders["cuLibraryGetManaged"] = SYMBOL_DECODER<cuLibraryGetManaged_params>;
    DECODE(cuLibraryUnload, unloading(p.library));
}

}  // namespace gpuinspect
