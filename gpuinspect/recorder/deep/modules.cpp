#include "modules.h"

#include <regex.h>
#include <unistd.h>

#include <fstream>
#include <iterator>
#include <map>
#include <mutex>
#include <unordered_map>

#include "core/intern.h"
#include "core/spool.h"
#include "cuda/decode/kernels.h"
#include "cuda/driver.h"
#include "sanitizer.h"

namespace gpuinspect::deep {

struct Cubin {
    std::string bytes;
    std::string path;  // once it has been written out for the collector
};

namespace modules {
namespace {

constexpr std::pair<Sanitizer_InstructionId, const char*> PATCHES[] = {
    {SANITIZER_INSTRUCTION_GLOBAL_MEMORY_ACCESS, "gpuinspect_access"},
    {SANITIZER_INSTRUCTION_MEMCPY_ASYNC, "gpuinspect_async_copy"},
    {SANITIZER_INSTRUCTION_BULK_COPY_GLOBAL_TO_SHARED, "gpuinspect_bulk_read"},
    {SANITIZER_INSTRUCTION_BULK_COPY_SHARED_TO_GLOBAL, "gpuinspect_bulk_write"},
    {SANITIZER_INSTRUCTION_BULK_REDUCTION_SHARED_TO_GLOBAL, "gpuinspect_bulk_reduction"},
};

struct Module {
    std::shared_ptr<Cubin> cubin;
    std::unordered_map<CUfunction, std::shared_ptr<const KernelCode>> kernels;
};

struct State {
    std::mutex mutex;
    std::unordered_map<CUmodule, Module> patched;
    std::recursive_mutex patching;  // which may load more
    std::map<CUcontext, bool> has_patches;
};
State& state = *new State;

std::string spool_file(const std::string& name) { return getenv("GPUINSPECT_DEEP") + ("/" + name); }

// Each kernel has a section, named after it.
bool has_selected_kernel(std::string_view cubin) {
    constexpr std::string_view PREFIX("\0.text.", 7);
    if (!getenv("GPUINSPECT_DEEP_KERNELS") || cubin.empty()) return true;
    for (size_t at = 0; (at = cubin.find(PREFIX, at)) != cubin.npos;) {
        at += PREFIX.size();
        if (is_selected(kernels::readable_name(std::string(cubin.substr(at, cubin.find('\0', at) - at))))) return true;
    }
    return false;
}

bool patch(CUcontext context, CUmodule module) {
    static thread_local bool is_adding;
    if (is_adding) return false;  // the patch itself
    const std::lock_guard held(state.patching);
    auto [has_patches, added] = state.has_patches.try_emplace(context);
    if (added) {
        const std::string& image = *new std::string(device_code("patch"));
        is_adding = true;
        const int result = image.empty() ? -1 : sanitizer.sanitizerAddPatches(image.data(), context);
        is_adding = false;
        has_patches->second = !result;
    }
    if (!has_patches->second) return false;
    for (const auto& [instruction, name] : PATCHES) {
        // Older versions lack the later kinds, as do the GPUs that they serve.
        const SanitizerResult result = sanitizer.sanitizerPatchInstructions(instruction, module, name);
        if (result != SANITIZER_SUCCESS && instruction == SANITIZER_INSTRUCTION_GLOBAL_MEMORY_ACCESS) return false;
    }
    return sanitizer.sanitizerPatchModule(module) == SANITIZER_SUCCESS;
}

const std::string& written_out(Cubin& cubin) {
    static std::mutex mutex;
    const std::lock_guard held(mutex);
    if (cubin.path.empty()) {
        cubin.path = spool_file(std::to_string(getpid()) + "-" + std::to_string(spool::now()) + ".module");
        std::ofstream(cubin.path, std::ios::binary) << cubin.bytes;
    }
    return cubin.path;
}

}  // namespace

void loaded(CUcontext context, CUmodule module, std::string_view cubin) {
    // A grid that a kernel launches would go unseen, and its parent pass for having been seen whole.
    const bool launches_grids = cubin.find("LaunchDevice") != cubin.npos;
    if (launches_grids || !has_selected_kernel(cubin) || !patch(context, module)) return;
    Module known;
    if (cubin.find(std::string_view(".debug_line\0", 12)) != cubin.npos)
        known.cubin = std::make_shared<Cubin>(Cubin{std::string(cubin), ""});
    const std::lock_guard held(state.mutex);
    state.patched[module] = std::move(known);
}

void unloading(CUmodule module) {
    const std::lock_guard held(state.mutex);
    state.patched.erase(module);
}

void forget_context(CUcontext context) {
    const std::lock_guard held(state.patching);
    state.has_patches.erase(context);
}

bool is_selected(const std::string& readable_name) {
    static const regex_t* const pattern = []() -> regex_t* {
        const char* text = getenv("GPUINSPECT_DEEP_KERNELS");
        static regex_t compiled;
        return text && regcomp(&compiled, text, REG_EXTENDED | REG_NOSUB) == 0 ? &compiled : nullptr;
    }();
    return !pattern || regexec(pattern, readable_name.c_str(), 0, nullptr, 0) == 0;
}

std::shared_ptr<const KernelCode> patched_kernel(CUmodule module, CUfunction function, const char* name) {
    const std::lock_guard held(state.mutex);
    const auto known = state.patched.find(module);
    if (known == state.patched.end() || !name) return nullptr;
    auto& code = known->second.kernels[function];
    if (!code) code.reset(new KernelCode{name, kernels::readable_name(name), module, known->second.cubin});
    return code;
}

void locate(const KernelCode& code) {
    uint64_t begin, size;
    if (!code.cubin || code.size) return;
    if (sanitizer.sanitizerGetFunctionPcAndSize(code.module, code.name.c_str(), &begin, &size) != SANITIZER_SUCCESS)
        return;
    code.begin = begin;
    code.size = size;
}

uint32_t stack_at(const KernelCode& code, uint64_t pc) {
    if (!code.cubin || pc - code.begin >= code.size) return 0;
    return intern::id_of(intern::mix(std::hash<std::string>()(code.name), pc), [&](uint32_t id) {
        Record record{};
        record.op = Op::DEFINE_KERNEL_STACK;
        record.handle = id;
        record.address = pc - code.begin;
        const std::string payload = code.name + '\0' + written_out(*code.cubin);
        return spool::write(record, payload.data(), payload.size());
    });
}

std::string device_code(const char* name) {
    CUdevice device = 0;
    int major = 0, minor = 0;
    QUERY(cuCtxGetDevice, &device);
    QUERY(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    QUERY(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    std::string path = spool_file(name + (".sm_" + std::to_string(major * 10 + minor)) + ".cubin");
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace modules
}  // namespace gpuinspect::deep
