// A stand-in for libnvidia-ml. It numbers the GPUs in the opposite order to CUDA, as a real one may.
// STAND_IN_ARCHITECTURES is such as "61,86". STAND_IN_NVML_FAULT is "fenced" (it refuses its GPU 0) or "garbled"
// (names).
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "usage.h"

namespace {

enum Result { SUCCESS = 0, NO_PERMISSION = 4, NOT_FOUND = 6 };
constexpr unsigned long long MIB = 1 << 20, TOTAL = 1024 * MIB;

struct Gpu {
    int ordinal;
    const char* uuid;
    unsigned long long used_by_others;

    unsigned long long used() const { return used_by_others + bytes_in_use(ordinal); }
};
const Gpu GPUS[] = {{0, "GPU-11111111-1111-1111-1111-111111111111", 100 * MIB},
                    {1, "GPU-22222222-2222-2222-2222-222222222222", 200 * MIB}};

struct Memory {
    unsigned long long total, free, used;
};
struct Memory2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

std::string setting(const char* name, const char* otherwise = "") { return getenv(name) ? getenv(name) : otherwise; }
int count() { return std::stoi(setting("STAND_IN_GPUS", "1")); }

Result hand_out(const Gpu& gpu, const Gpu** out) {
    if (setting("STAND_IN_NVML_FAULT") == "fenced" && gpu.ordinal == count() - 1) return NO_PERMISSION;
    return *out = &gpu, SUCCESS;
}

}  // namespace

#define QUERY(name, parameters, ...)    \
    extern "C" Result name parameters { \
        __VA_ARGS__;                    \
        return SUCCESS;                 \
    }

// clang-format off
QUERY(nvmlInitWithFlags, (unsigned), )
QUERY(nvmlShutdown, (), )
QUERY(nvmlSystemGetDriverVersion, (char* out, unsigned room), snprintf(out, room, "580.0"))
QUERY(nvmlDeviceGetCount_v2, (unsigned* out), *out = count())
QUERY(nvmlDeviceGetHandleByIndex_v2, (unsigned index, const Gpu** out), return hand_out(GPUS[count() - 1 - index], out))
QUERY(nvmlDeviceGetHandleByUUID, (const char* uuid, const Gpu** out),
      for (const Gpu& gpu : GPUS) if (!strcmp(uuid, gpu.uuid)) return hand_out(gpu, out);
      return NOT_FOUND)
QUERY(nvmlDeviceGetUUID, (const Gpu* gpu, char* out, unsigned room), snprintf(out, room, "%s", gpu->uuid))
QUERY(nvmlDeviceGetName, (const Gpu*, char* out, unsigned room),
      snprintf(out, room, setting("STAND_IN_NVML_FAULT") == "garbled" ? "\xf8\x95" : "Stand-in GPU"))
QUERY(nvmlDeviceGetMemoryInfo, (const Gpu* gpu, Memory* out), *out = {TOTAL, TOTAL - gpu->used(), gpu->used()})
QUERY(nvmlDeviceGetMemoryInfo_v2, (const Gpu* gpu, Memory2* out), *out = {out->version, TOTAL, 0, TOTAL - gpu->used(), gpu->used()})
QUERY(nvmlDeviceGetCudaComputeCapability, (const Gpu* gpu, int* major, int* minor),
      int each[2] = {90, 90}; sscanf(setting("STAND_IN_ARCHITECTURES").c_str(), "%d,%d", &each[0], &each[1]);
      *major = each[gpu->ordinal] / 10; *minor = each[gpu->ordinal] % 10)
// clang-format on
