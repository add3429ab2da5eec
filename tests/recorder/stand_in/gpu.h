// The stand-in's GPU: one queue, which runs only when something waits for it or the program says so.
#pragma once

#include <functional>
#include <vector>

#include "tracing.h"

namespace gpu {

// These ignore page protection, as DMA does.
void read(CUdeviceptr address, void* out, size_t size);
void write(CUdeviceptr address, const void* bytes, size_t size);

void queue(CUpti_ActivityKind kind, uint32_t correlation, std::function<void()> work);
void queue_host_function(CUhostFn function, void* data);
void drain();

struct Kernel {
    const char *name, *mangled;
    std::vector<size_t> parameter_sizes;
    void (*run)(const uint64_t* arguments);
};
const Kernel* find_kernel(const char* name);

}  // namespace gpu
