#include "cupti_library.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/spool.h"
#include "driver.h"
#include "unreported_calls.h"

namespace gpuinspect {
namespace {

constexpr int OLDEST_MAJOR = 12, DEFAULT_MAJOR = 13;

Cupti cupti;

struct Candidate {
    std::string path;
    int major, flags;
};

// The newest CUDA that suits the driver and the GPUs. The collector speaks for the GPUs: CUDA cannot be asked yet.
int newest_usable_major() {
    int version = 0;
    QUERY(cuDriverGetVersion, &version);
    const int major = version ? version / 1000 : DEFAULT_MAJOR;
    const char* limit = getenv("GPUINSPECT_CUDA_MAJOR");
    return limit && atoi(limit) >= OLDEST_MAJOR ? std::min(major, atoi(limit)) : major;
}

// A runtime that is linked statically does not show its version, so it may be as new as any.
int runtime_major(int newest) {
    for (int major = newest; major >= OLDEST_MAJOR; major--)
        if (void* runtime = dlopen(("libcudart.so." + std::to_string(major)).c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
            dlclose(runtime);
            return major;
        }
    return newest;
}

// Best first: a loaded copy that is as new as the runtime, the runtime's own version, newer ones, then older ones.
// Each version is looked for on the program's own search path, and then where the collector found it.
std::vector<Candidate> candidates(int runtime, int newest) {
    auto name = [](int major) { return "libcupti.so." + std::to_string(major); };
    const std::string folders = getenv("GPUINSPECT_CUPTI_PATH") ? getenv("GPUINSPECT_CUPTI_PATH") : "";
    std::vector<Candidate> found;
    auto add_copies = [&](int major) {
        found.push_back({name(major), major, 0});
        for (size_t begin = 0, end; begin < folders.size(); begin = end + 1) {
            end = std::min(folders.find(':', begin), folders.size());
            found.push_back({folders.substr(begin, end - begin) + "/" + name(major), major, 0});
        }
    };
    for (int major = newest; major >= runtime; major--) found.push_back({name(major), major, RTLD_NOLOAD});
    for (int major = runtime; major <= newest; major++) add_copies(major);
    for (int major = runtime - 1; major >= OLDEST_MAJOR; major--) add_copies(major);
    return found;
}

bool bind(void* library) {
    bool whole = true;
#define BIND(name) whole &= (cupti.name = reinterpret_cast<decltype(cupti.name)>(dlsym(library, #name))) != nullptr;
    CUPTI_FUNCTIONS(BIND)
#undef BIND
    return whole;
}

}  // namespace

const Cupti* subscribe_to_cupti(CUpti_CallbackFunc callback) {
    std::string problem =
        "CUPTI was not found. Install it with: pip install nvidia-cuda-cupti (for a CUDA 12 driver or a GPU before "
        "Turing, "
        "nvidia-cuda-cupti-cu12)";
    const int newest = newest_usable_major(), runtime = runtime_major(newest);
    for (const auto& [path, major, flags] : candidates(runtime, newest)) {
        void* library = dlopen(path.c_str(), RTLD_NOW | flags);
        if (!library || !bind(library)) continue;
        const CUptiResult result = cupti.cuptiSubscribe(&cupti.subscriber, callback, nullptr);
        if (result == CUPTI_SUCCESS) {
            if (major < runtime)
                unreported_calls::declare("CUPTI " + std::to_string(major) + " does not report all calls of CUDA " +
                                          std::to_string(runtime));
            return &cupti;
        }
        if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
            problem =
                "another tool already uses CUPTI, which serves one at a time. Run the program without Nsight, "
                "cuda-gdb, compute-sanitizer or a framework's profiler";
            break;
        }
        problem = path + " refused to start (CUPTI error " + std::to_string(result) +
                  "). It may be too new for this driver: `gpuinspect doctor` shows both versions";
        dlclose(library);
    }
    spool::write_gap(problem.c_str(), FATAL);
    return nullptr;
}

}  // namespace gpuinspect
