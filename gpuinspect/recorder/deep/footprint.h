// Gathers what the GPU reports about one launch, and writes it down in brief.
#pragma once

#include <memory>
#include <vector>

#include "cuda/decode/kernels.h"
#include "device/layout.h"
#include "modules.h"

namespace gpuinspect::deep {

inline Kind kind_of(const Item& item) { return Kind(item.tag >> KIND_SHIFT & 15); }

struct Footprint {
    uint64_t number;
    uint32_t context;
    CUgraphNode node;
    uint64_t stream;
    const Kernel* kernel;
    std::vector<uint64_t> arguments;
    const Range* table;
    size_t table_size;
    std::shared_ptr<const KernelCode> code = nullptr;  // null unless the launch ran under the patch
    std::vector<Item> runs = {}, edges = {}, on_chip = {};
    u32 shared_reach = 0;

    // `doubtful`: a stray access that may be to memory of the driver's.
    void add(const Item& item, bool doubtful);
    // The last that is written about the launch.
    void finish(uint16_t flags, int fault);

  private:
    void write_access(const Item& item, ProbeKind kind, uint16_t flags = 0, const OnChipBounds* bounds = nullptr) const;
    void write_on_chip(const Item& reported) const;
    void write_spills() const;
    bool is_argument(const Range& range) const;
    std::vector<AccessedExtent> extents();
};

}  // namespace gpuinspect::deep
