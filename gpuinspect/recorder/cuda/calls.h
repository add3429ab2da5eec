// Turns the entry and exit of each CUDA call into records, whichever NVIDIA library reports them.
#pragma once

#include "core/threads.h"
#include "decode/call.h"

namespace gpuinspect::calls {

// Null for a call that is not worth a callback. `name` may carry the suffixes that NVIDIA's tables give it.
const Api* describe(bool runtime, const char* name);

struct Site {
    const Api* api;
    void* parameters;
    CUcontext context;
    const char* kernel_name;
    uint32_t correlation;
};

void enter(const Site& site);
void leave(const Site& site, int result);
void context_created(CUcontext context, int device);
void context_destroying(CUcontext context);

// While one exists, the thread's CUDA calls are the recorder's own.
class OwnCalls {
  public:
    OwnCalls() : depth_(threads::current().own_calls) { depth_++; }
    ~OwnCalls() { depth_--; }
    static bool active() { return threads::current().own_calls > 0; }

  private:
    int& depth_;
};

void after_fork();

}  // namespace gpuinspect::calls
