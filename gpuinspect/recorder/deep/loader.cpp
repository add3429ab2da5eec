#include "loader.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <regex.h>

#include <cstdlib>
#include <cstring>
#include <iterator>

namespace gpuinspect::deep {
namespace {

class PathPattern {
  public:
    explicit PathPattern(const char* variable) {
        const char* text = getenv(variable);
        is_valid_ = text && regcomp(&compiled_, text, REG_EXTENDED | REG_NOSUB) == 0;
    }
    bool matches(const char* path) const { return is_valid_ && regexec(&compiled_, path, 0, nullptr, 0) == 0; }

  private:
    regex_t compiled_;
    bool is_valid_;
};

}  // namespace

bool is_called_by_library() {
    // Then the first call loads everyone's modules.
    if (const char* loading = getenv("CUDA_MODULE_LOADING"); loading && !strcmp(loading, "EAGER")) return false;
    static const PathPattern cuda("GPUINSPECT_DEEP_CUDA"), libraries("GPUINSPECT_DEEP_LIBRARIES");
    void* frames[96];
    const int count = backtrace(frames, std::size(frames));
    for (int i = 0; i < count; i++)
        if (Dl_info found; dladdr(frames[i], &found) && found.dli_fname && !cuda.matches(found.dli_fname))
            return libraries.matches(found.dli_fname);
    return false;
}

}  // namespace gpuinspect::deep
