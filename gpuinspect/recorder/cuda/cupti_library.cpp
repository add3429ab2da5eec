#include "cupti_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "core/spool.h"
#include "driver.h"

namespace gpuinspect {
namespace {

Cupti cupti;

// Best first: a copy that is already loaded, the program's own search path, then what the collector found.
std::vector<std::pair<std::string, int>> candidates() {
    int version = 0;
    QUERY(cuDriverGetVersion, &version);
    std::vector<std::string> names;
    for (int major = version ? version / 1000 : 13; major >= 12; major--)
        names.push_back("libcupti.so." + std::to_string(major));
    std::vector<std::pair<std::string, int>> found;
    for (const int flags : {RTLD_NOLOAD, 0})
        for (const std::string& name : names) found.emplace_back(name, flags);
    const std::string folders = getenv("GPUINSPECT_CUPTI_PATH") ? getenv("GPUINSPECT_CUPTI_PATH") : "";
    for (size_t begin = 0, end; begin < folders.size(); begin = end + 1) {
        end = std::min(folders.find(':', begin), folders.size());
        for (const std::string& name : names) found.emplace_back(folders.substr(begin, end - begin) + "/" + name, 0);
    }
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
        "CUPTI was not found. Install it with: pip install nvidia-cuda-cupti (for a CUDA 12 driver, "
        "nvidia-cuda-cupti-cu12)";
    for (const auto& [path, flags] : candidates()) {
        void* library = dlopen(path.c_str(), RTLD_NOW | flags);
        if (!library || !bind(library)) continue;
        const CUptiResult result = cupti.cuptiSubscribe(&cupti.subscriber, callback, nullptr);
        if (result == CUPTI_SUCCESS) return &cupti;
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
