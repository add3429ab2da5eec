// The entry point that the CUDA driver calls, and the CUPTI subscription behind it.
#include <atomic>
#include <exception>

#include "calls.h"
#include "core/process.h"
#include "core/spool.h"
#include "cubins.h"
#include "cupti_library.h"
#include "deep/deep.h"
#include "gpu_times.h"
#include "stop/reading.h"
#include "stop/stop.h"
#include "unreported_calls.h"

namespace gpuinspect {
namespace {

constexpr uint32_t CALLBACK_IDS = 2048;

const Cupti* cupti;
const Api* apis[2][CALLBACK_IDS];  // driver, runtime
std::atomic<bool> failed;

void on_resource(CUpti_CallbackId id, const CUpti_ResourceData& resource) {
    if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) return calls::context_destroying(resource.context);
    if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
        const auto* module = static_cast<const CUpti_ModuleResourceData*>(resource.resourceDescriptor);
        const calls::OwnCalls own;
        return module && module->pCubin ? keep_cubin({module->pCubin, module->cubinSize}) : void();
    }
    uint32_t device = 0;
    cupti->cuptiGetDeviceId(resource.context, &device);
    calls::context_created(resource.context, device);
}

void on_call(const Api* api, const CUpti_CallbackData& data) {
    const calls::Site site{api, const_cast<void*>(data.functionParams), data.context,
                           api->launches ? data.symbolName : nullptr, data.correlationId};
    if (data.callbackSite == CUPTI_API_ENTER) {
        unreported_calls::enter(*api);
        return calls::enter(site);
    }
    const int result = data.functionReturnValue ? *static_cast<int*>(data.functionReturnValue) : 0;
    calls::leave(site, result);
    unreported_calls::leave(*api, result);
}

void on_callback(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
    // A question about a kernel's parameters may be what loads its module.
    const bool is_module = domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_MODULE_LOADED;
    if (stop::switches && domain == CUPTI_CB_DOMAIN_DRIVER_API)
        stop::reading::note_own_call(static_cast<const CUpti_CallbackData*>(data)->correlationId);
    if (failed.load(std::memory_order_relaxed) || (calls::OwnCalls::active() && !is_module)) return;
    try {
        if (domain == CUPTI_CB_DOMAIN_RESOURCE) return on_resource(id, *static_cast<const CUpti_ResourceData*>(data));
        if (const Api* api = id < CALLBACK_IDS ? apis[domain == CUPTI_CB_DOMAIN_RUNTIME_API][id] : nullptr)
            on_call(api, *static_cast<const CUpti_CallbackData*>(data));
    } catch (const std::exception&) {
        if (!failed.exchange(true)) process::give_up("the recorder ran out of memory and stopped");
    }
}

void enable_callbacks() {
    for (const bool runtime : {false, true}) {
        const auto domain = runtime ? CUPTI_CB_DOMAIN_RUNTIME_API : CUPTI_CB_DOMAIN_DRIVER_API;
        for (uint32_t id = 1; id < CALLBACK_IDS; id++) {
            const char* name = nullptr;
            if (cupti->cuptiGetCallbackName(domain, id, &name) != CUPTI_SUCCESS || !name) continue;
            unreported_calls::rule_out(name);
            if ((apis[runtime][id] = calls::describe(runtime, name)))
                cupti->cuptiEnableCallback(1, cupti->subscriber, domain, id);
        }
    }
    for (const auto id : {CUPTI_CBID_RESOURCE_CONTEXT_CREATED, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
                          CUPTI_CBID_RESOURCE_MODULE_LOADED})
        cupti->cuptiEnableCallback(1, cupti->subscriber, CUPTI_CB_DOMAIN_RESOURCE, id);
}

}  // namespace
}  // namespace gpuinspect

// Always reports success: whatever happens to the recorder, the program goes on.
extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
    using namespace gpuinspect;
    static std::atomic<bool> called;
    if (called.exchange(true) || !process::start()) return 1;
    const calls::OwnCalls own;
    if (getenv("GPUINSPECT_DEEP") && deep::start) {
        deep::start();
    } else if ((cupti = subscribe_to_cupti(on_callback))) {
        enable_callbacks();
        gpu_times::start(*cupti);
    }
    return 1;
}
