#include "contexts.h"

#include <atomic>
#include <cstring>
#include <mutex>
#include <set>
#include <unordered_map>

#include "core/spool.h"
#include "decode/kernels.h"
#include "driver.h"
#include "guard/guard.h"
#include "guard/host_frees.h"
#include "guard/in_flight.h"

namespace gpuinspect::contexts {
namespace {

struct State {
    std::mutex mutex;
    std::unordered_map<CUcontext, uint32_t> ids;  // a destroyed context stays: threads may still hold it
    std::set<uint32_t> announced;
    std::set<int> devices;
    uint32_t last_id = 0;
};
State& state = *new State;
std::atomic<uint32_t> generation{1};
std::atomic<bool> concurrent_managed_access{true};

void define_device(int device) {
    struct {
        CUuuid uuid;
        char name[96];
    } payload{};
    size_t memory = 0;
    int version = 0, concurrent = 0;
    QUERY(cuDeviceGetUuid, &payload.uuid, device);
    QUERY(cuDeviceGetName, payload.name, int(sizeof payload.name - 1), device);
    QUERY(cuDeviceTotalMem, &memory, device);
    QUERY(cuDriverGetVersion, &version);
    QUERY(cuDeviceGetAttribute, &concurrent, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, device);
    if (!concurrent) concurrent_managed_access = false;
    Record record{};
    record.op = Op::DEFINE_DEVICE;
    record.handle = device;
    record.size = memory;
    record.value = version;
    spool::write(record, &payload, sizeof payload.uuid + strlen(payload.name));
}

Record context_record(Op op, uint32_t id, const Record& call) {
    Record record = threads::record(op);
    record.context = id;
    record.api = call.api;
    record.stack = call.stack;
    record.flags = call.flags & RUNTIME;
    return record;
}

}  // namespace

uint32_t id_of(CUcontext context) {
    if (!context) return 0;
    static thread_local struct {
        CUcontext context;
        uint32_t id, generation;
    } last;
    if (last.context == context && last.generation == generation) return last.id;
    const std::lock_guard held(state.mutex);
    auto [entry, added] = state.ids.try_emplace(context, 0);
    if (added) entry->second = ++state.last_id;
    last = {context, entry->second, generation};
    return last.id;
}

void created(CUcontext context, int device, bool primary, const Record& call) {
    bool new_device;
    uint32_t id;
    {
        const std::lock_guard held(state.mutex);
        // The runtime makes a primary context's handle current before the context exists.
        uint32_t& known = state.ids[context];
        if (!known || state.announced.count(known)) known = ++state.last_id;
        state.announced.insert(id = known);
        generation++;
        new_device = state.devices.insert(device).second;
    }
    if (new_device) define_device(device);
    Record record = context_record(Op::CONTEXT_CREATE, id, call);
    if (primary) record.flags |= PRIMARY;
    if (int can = 0; QUERY(cuDeviceGetAttribute, &can, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, device) && can)
        record.flags |= ON_HOST;
    record.handle = reinterpret_cast<uint64_t>(context);
    record.value = device;
    spool::write(record);
}

void destroying(CUcontext context, const Record& call) {
    const uint32_t id = id_of(context);
    guard::remove_context(id);
    host_frees::forget_context(id);
    const Record record = context_record(Op::CONTEXT_DESTROY, id, call);
    spool::write(record);
    in_flight::complete(in_flight::awaited_by(record));
    kernels::forget_all();
}

bool is_green(uint32_t id) {
    const std::lock_guard held(state.mutex);
    return !state.announced.count(id);
}

bool shares_managed_memory() { return concurrent_managed_access; }

}  // namespace gpuinspect::contexts
