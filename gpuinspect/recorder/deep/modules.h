// Patches the program's kernels, and says where in one an access was made.
#pragma once

#include <cuda.h>

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shared_layout.h"

namespace gpuinspect::deep {

struct Cubin;

struct KernelCode {
    std::string name;  // mangled
    std::string readable_name;
    CUmodule module;
    std::shared_ptr<Cubin> cubin;  // null without line information
    CUfunction function;
    std::optional<SharedLayout> shared;  // none if its shared memory is not checked
    uint32_t shared_begin;
    mutable std::atomic<uint64_t> begin{0}, size{0};
    mutable std::atomic<int> static_shared_bytes{-1};  // as the driver counts them
};

namespace modules {

void loaded(CUcontext context, CUmodule module, CUlibrary library, std::string_view cubin);
void unloading(CUmodule module);
void forget_context(CUcontext context);

// For --deep-first. Null if the kernel's module is not loaded yet, or cannot be patched.
CUmodule holder_of(CUcontext context, CUfunction function);
bool has_patch(CUmodule module);
// Counts a launch that needs the patch or does not. True once so many in a row have not that it should come off.
bool has_outlived_patch(CUmodule module, bool is_needed);
// Only while the context is idle, since the driver would wait for that.
void set_patch(CUmodule module, bool on);
// Until the matching `release_patches`, none comes off. Returns the modules that are without, by context.
std::map<CUcontext, std::vector<CUmodule>> hold_patches();
void release_patches();
// It stays on for the next launch only if that needs it.
void lend_patch(CUmodule module);
void forbid_patch(CUmodule module);  // if it is off now, for good
bool may_have_patch(CUmodule module);

// Whether --deep-kernels includes it.
bool is_selected(const std::string& readable_name);
// Null without the patch. The driver holds locks while it announces a launch, so the rest has to wait.
std::shared_ptr<const KernelCode> patched_kernel(CUmodule module, CUfunction function, const char* name);
void locate(const KernelCode& code);
// A stack of one frame, which the collector resolves to a line. 0 if it has none.
uint32_t stack_at(const KernelCode& code, uint64_t pc);

// "patch" or "helpers", as the collector compiled it for the current context's GPU. Empty if it did not.
std::string device_code(const char* name);

}  // namespace modules
}  // namespace gpuinspect::deep
