#include "modules.h"

#include <regex.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iterator>
#include <map>
#include <mutex>
#include <unordered_map>

#include "core/intern.h"
#include "core/spool.h"
#include "cuda/decode/kernels.h"
#include "cuda/driver.h"
#include "device/layout.h"
#include "loader.h"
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
// A tuned kernel makes many more of these than of the others, so a library's go without.
constexpr std::pair<Sanitizer_InstructionId, const char*> ON_CHIP_PATCHES[] = {
    {SANITIZER_INSTRUCTION_SHARED_MEMORY_ACCESS, "gpuinspect_shared_access"},
    {SANITIZER_INSTRUCTION_REMOTE_SHARED_MEMORY_ACCESS, "gpuinspect_shared_access"},
    {SANITIZER_INSTRUCTION_MATRIX_MEMORY_ACCESS, "gpuinspect_matrix_access"},
    {SANITIZER_INSTRUCTION_ASYNC_STORE, "gpuinspect_async_store"},
    {SANITIZER_INSTRUCTION_LOCAL_MEMORY_ACCESS, "gpuinspect_local_access"},
};
constexpr uint32_t MOST_SURPLUS_LAUNCHES = 32;
constexpr std::chrono::seconds LONGEST_SWITCH(10);

struct Module {
    CUcontext context;
    CUlibrary library;
    bool checks_on_chip;
    uint32_t shared_begin;
    std::unordered_map<std::string, SharedLayout> layouts;
    bool has_patch = true, may_have_patch = true;
    // Launches in a row that did not need it. Each return of the patch doubles how many it takes to remove it.
    uint32_t surplus = 0, allowed_surplus = 1;
    std::shared_ptr<Cubin> cubin;
    std::unordered_map<CUfunction, std::shared_ptr<const KernelCode>> kernels;
};

struct State {
    std::mutex mutex;
    std::unordered_map<CUmodule, Module> patched;
    std::map<std::pair<CUcontext, CUfunction>, CUmodule> holders;
    std::recursive_timed_mutex patching;  // which may load more
    std::atomic<bool> is_switching{false};
    std::atomic<int> holds{0};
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

// For callbacks, in which the driver may hold a lock that `set_patch` is waiting for. Then this gives up.
std::unique_lock<std::recursive_timed_mutex> lock_patching() {
    std::unique_lock held(state.patching, std::defer_lock);
    while (!held.try_lock_for(LONGEST_SWITCH) && !state.is_switching) {
    }
    return held;
}

bool apply_patches(CUmodule module, bool on_chip) {
    for (const auto& [instruction, name] : PATCHES) {
        // Older versions lack the later kinds, as do the GPUs that they serve.
        const SanitizerResult result = sanitizer.sanitizerPatchInstructions(instruction, module, name);
        if (result != SANITIZER_SUCCESS && instruction == SANITIZER_INSTRUCTION_GLOBAL_MEMORY_ACCESS) return false;
    }
    if (on_chip)
        for (const auto& [instruction, name] : ON_CHIP_PATCHES)
            sanitizer.sanitizerPatchInstructions(instruction, module, name);
    return sanitizer.sanitizerPatchModule(module) == SANITIZER_SUCCESS;
}

bool patch(CUcontext context, CUmodule module, bool on_chip) {
    static thread_local bool is_adding;
    if (is_adding) return false;  // the patch itself
    const auto held = lock_patching();
    if (!held) return false;
    auto [has_patches, added] = state.has_patches.try_emplace(context);
    if (added) {
        const std::string& image = *new std::string(device_code("patch"));
        is_adding = true;
        const int result = image.empty() ? -1 : sanitizer.sanitizerAddPatches(image.data(), context);
        is_adding = false;
        has_patches->second = !result;
    }
    return has_patches->second && apply_patches(module, on_chip);
}

// Of the current context's GPU, as 90 for sm_90.
int architecture() {
    CUdevice device = 0;
    int major = 0, minor = 0;
    QUERY(cuCtxGetDevice, &device);
    QUERY(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    QUERY(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    return major * 10 + minor;
}

std::optional<SharedLayout> checkable_layout(const Module& module, const char* kernel) {
    const auto found = module.layouts.find(kernel);
    if (found == module.layouts.end()) return std::nullopt;
    const SharedLayout layout = found->second;
    // Before sm_90 the reserved bytes come last, just where an overrun lands.
    if (layout.uses_reserved && !module.shared_begin) return std::nullopt;
    const bool fits = layout.static_end >= module.shared_begin && layout.static_end < UINT16_MAX;
    return fits ? std::optional(layout) : std::nullopt;
}

Module* find(CUmodule module) {
    const auto found = state.patched.find(module);
    return found == state.patched.end() ? nullptr : &found->second;
}

void switch_patch(CUmodule module, bool on, bool stays_longer) {
    const std::lock_guard only_one(state.patching);
    std::unique_lock held(state.mutex);
    Module* known = find(module);
    if (!known || known->has_patch == on || !known->may_have_patch || (!on && state.holds)) return;
    const bool on_chip = known->checks_on_chip;
    state.is_switching = true;
    held.unlock();
    const bool switched =
        on ? apply_patches(module, on_chip) : sanitizer.sanitizerUnpatchModule(module) == SANITIZER_SUCCESS;
    held.lock();
    state.is_switching = false;
    if (!(known = find(module))) return;
    if (switched) known->has_patch = on;
    known->surplus = stays_longer || !on ? 0 : known->allowed_surplus;
    if (stays_longer || !switched) known->allowed_surplus = std::min(2 * known->allowed_surplus, MOST_SURPLUS_LAUNCHES);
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

void loaded(CUcontext context, CUmodule module, CUlibrary library, std::string_view cubin) {
    // A grid that a kernel launches would go unseen, and its parent pass for having been seen whole.
    const bool launches_grids = cubin.find("LaunchDevice") != cubin.npos;
    if (launches_grids || !has_selected_kernel(cubin)) return;
    Module known;
    known.context = context;
    known.library = library;
    known.checks_on_chip = !is_called_by_library();
    if (!patch(context, module, known.checks_on_chip)) return;
    known.shared_begin = architecture() >= 90 ? RESERVED_SHARED_BYTES : 0;
    if (known.checks_on_chip) known.layouts = shared_layouts(cubin);
    if (cubin.find(std::string_view(".debug_line\0", 12)) != cubin.npos)
        known.cubin = std::make_shared<Cubin>(Cubin{std::string(cubin), ""});
    const std::lock_guard held(state.mutex);
    state.patched[module] = std::move(known);
}

void unloading(CUmodule module) {
    std::unique_lock held(state.mutex);
    state.patched.erase(module);
    state.holders.clear();  // handles are reused
    held.unlock();
    if (state.is_switching) lock_patching();  // the switch may be of this module
}

void forget_context(CUcontext context) {
    if (const auto held = lock_patching()) state.has_patches.erase(context);
    const std::lock_guard held(state.mutex);
    state.holders.clear();
    for (auto next = state.patched.begin(); next != state.patched.end();)
        next = next->second.context == context ? state.patched.erase(next) : std::next(next);
}

CUmodule holder_of(CUcontext context, CUfunction function) {
    std::unique_lock held(state.mutex);
    if (const auto known = state.holders.find({context, function}); known != state.holders.end()) return known->second;
    held.unlock();
    CUmodule module = nullptr;
    CUlibrary library = nullptr;
    // Asking for a CUkernel's module would load it.
    if (!function || !(QUERY(cuFuncGetModule, &module, function) ||
                       QUERY(cuKernelGetLibrary, &library, reinterpret_cast<CUkernel>(function))))
        return nullptr;
    held.lock();
    for (const auto& [handle, known] : state.patched)
        if (library ? known.library == library && known.context == context : handle == module)
            return state.holders[{context, function}] = handle;
    return nullptr;
}

bool has_patch(CUmodule module) {
    const std::lock_guard held(state.mutex);
    const Module* known = find(module);
    return known && known->has_patch;
}

bool has_outlived_patch(CUmodule module, bool is_needed) {
    const std::lock_guard held(state.mutex);
    Module* known = find(module);
    if (!known || !known->has_patch) return false;
    known->surplus = is_needed ? 0 : std::min(known->surplus + 1, known->allowed_surplus);
    return known->surplus == known->allowed_surplus;
}

void set_patch(CUmodule module, bool on) { switch_patch(module, on, on); }

void lend_patch(CUmodule module) { switch_patch(module, true, false); }

std::map<CUcontext, std::vector<CUmodule>> hold_patches() {
    const std::scoped_lock held(state.patching, state.mutex);
    state.holds++;
    std::map<CUcontext, std::vector<CUmodule>> without;
    for (const auto& [module, known] : state.patched)
        if (!known.has_patch && known.may_have_patch) without[known.context].push_back(module);
    return without;
}

void release_patches() { state.holds--; }

void forbid_patch(CUmodule module) {
    const std::scoped_lock held(state.patching, state.mutex);
    if (Module* known = find(module); known && !known->has_patch) known->may_have_patch = false;
}

bool may_have_patch(CUmodule module) {
    const std::lock_guard held(state.mutex);
    const Module* known = find(module);
    return known && known->may_have_patch;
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
    Module* known = find(module);
    if (!known || !known->has_patch || !name) return nullptr;
    auto& code = known->kernels[function];
    if (!code)
        code.reset(new KernelCode{name, kernels::readable_name(name), module, known->cubin, function,
                                  checkable_layout(*known, name), known->shared_begin});
    return code;
}

void locate(const KernelCode& code) {
    if (int bytes; code.shared && code.static_shared_bytes < 0 &&
                   QUERY(cuFuncGetAttribute, &bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, code.function))
        code.static_shared_bytes = bytes;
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
    std::string path = spool_file(name + (".sm_" + std::to_string(architecture())) + ".cubin");
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace modules
}  // namespace gpuinspect::deep
