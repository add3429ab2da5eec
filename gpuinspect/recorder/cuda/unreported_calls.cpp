#include "unreported_calls.h"

#include <atomic>

#include "core/spool.h"

namespace gpuinspect::unreported_calls {
namespace {

struct Wait {
    std::string_view runtime_call, driver_call, newest_entry_point;
    bool is_reported = false;
};

// The runtime calls that order the host with the GPU, and have moved to a new entry point since CUDA 12.0.
Wait waits[] = {
    {"cudaDeviceSynchronize", "cuCtxSynchronize", "cuCtxSynchronize_v2"},
    {"cudaEventElapsedTime", "cuEventElapsedTime", "cuEventElapsedTime_v2"},
    {"cudaLaunchHostFunc", "cuLaunchHostFunc", "cuLaunchHostFunc_v2"},
};

thread_local const Wait* expected;

}  // namespace

void rule_out(std::string_view listed_name) {
    for (Wait& wait : waits) wait.is_reported |= listed_name == wait.newest_entry_point;
}

void enter(const Api& api) {
    if (!api.runtime) {
        if (expected && api.name == expected->driver_call) expected = nullptr;
        return;
    }
    for (const Wait& wait : waits)
        if (!wait.is_reported && api.name == wait.runtime_call) expected = &wait;
}

void leave(const Api& api, int result) {
    if (!expected || api.name != expected->runtime_call) return;
    if (result == 0)
        declare("NVIDIA's tracing library is older than the program's CUDA runtime, and does not report " +
                std::string(expected->newest_entry_point));
    expected = nullptr;
}

void declare(const std::string& cause) {
    static std::atomic_flag declared = ATOMIC_FLAG_INIT;
    if (declared.test_and_set()) return;
    Record loss{};
    loss.op = Op::LOST;
    loss.start = loss.end = spool::now();
    spool::write(loss);
    const std::string gap = "races and lifetimes were not checked: " + cause +
                            ". Update it with: pip install -U nvidia-cuda-cupti (for --deep, "
                            "nvidia-cuda-sanitizer-api; with a CUDA 12 driver, add -cu12)";
    spool::write_gap(gap.c_str(), FATAL);
}

}  // namespace gpuinspect::unreported_calls
