// Patches the program's kernels, and says where in one an access was made.
#pragma once

#include <cuda.h>

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

namespace gpuinspect::deep {

struct Cubin;

struct KernelCode {
    std::string name;  // mangled
    std::string readable_name;
    CUmodule module;
    std::shared_ptr<Cubin> cubin;  // null without line information
    mutable std::atomic<uint64_t> begin{0}, size{0};
};

namespace modules {

void loaded(CUcontext context, CUmodule module, std::string_view cubin);
void unloading(CUmodule module);
void forget_context(CUcontext context);

// Whether --deep-kernels includes it.
bool is_selected(const std::string& readable_name);
// Null if it could not be patched. The driver holds locks while it announces a launch, so the rest has to wait.
std::shared_ptr<const KernelCode> patched_kernel(CUmodule module, CUfunction function, const char* name);
void locate(const KernelCode& code);
// A stack of one frame, which the collector resolves to a line. 0 if it has none.
uint32_t stack_at(const KernelCode& code, uint64_t pc);

// "patch" or "helpers", as the collector compiled it for the current context's GPU. Empty if it did not.
std::string device_code(const char* name);

}  // namespace modules
}  // namespace gpuinspect::deep
