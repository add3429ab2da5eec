// What a deep run keeps in one context: the patch's tables, the queue from the GPU, and the two helper kernels.
#pragma once

#include <cuda.h>

#include <map>
#include <memory>
#include <vector>

#include "device/layout.h"

namespace gpuinspect::deep {

class Workspace {
  public:
    // A piece of pinned memory, and its twin on the device.
    struct Staging {
        char *host, *device;
        size_t capacity;
    };

    // For the current context. Null if the GPU has no room, or no code was compiled for it.
    static std::unique_ptr<Workspace> create();

    Staging take(size_t bytes);  // with a null `host` if too much is in flight
    void give_back(const Staging& staging);
    Launch header(u32 id, const Range* ranges, u32 range_count) const;

    bool queue_upload(const Staging& staging, size_t bytes, Expected expected, CUstream stream) const;
    CUresult queue_harvest(const Staging& staging, u32 launches, CUstream stream) const;

    // `past_holes`: the GPU has stopped, and some of those who had taken a place will never fill it.
    bool receive(Item& item, bool past_holes);

  private:
    bool allocate();

    CUfunction prepare_, harvest_;
    int prepare_frame_bytes_ = 0;
    Launch common_{};
    Queue* queue_;
    Staging unused_;
    size_t lent_ = 0;                                  // pieces cut from it
    std::map<size_t, std::vector<Staging>> returned_;  // by capacity
};

}  // namespace gpuinspect::deep
