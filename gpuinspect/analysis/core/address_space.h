// One process's memory: the buffers that are live, and those that were there last.
#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "model.h"

namespace gpuinspect::core {

inline const BufferPtr NO_BUFFER;

// Buffers that do not overlap.
class AddressMap {
  public:
    size_t size() const { return by_start_.size(); }
    void add(BufferOwner buffer) { by_start_.emplace(buffer->address, std::move(buffer)); }
    std::optional<BufferOwner> take(const Buffer& buffer);
    BufferOwner* starting_at(uint64_t address);
    const BufferPtr& at_or_below(uint64_t address) const;
    const BufferPtr& find(uint64_t address) const;
    std::vector<BufferPtr> overlapping(uint64_t begin, uint64_t end) const;
    std::vector<BufferPtr> all() const { return overlapping(0, UINT64_MAX); }

  private:
    std::map<uint64_t, BufferOwner> by_start_;
};

class AddressSpace {
  public:
    AddressMap live, freed;
    AddressMap blocks;                               // freed ones too, until others take their place
    std::unordered_map<uint64_t, BufferPtr> arrays;  // by handle, freed ones too
    uint64_t version = 0;                            // rises with every change but to the blocks

    void add(BufferPtr buffer);
    void remove(Buffer& buffer, bool remember);
    void add_alias(const BufferPtr& buffer, uint64_t alias);
    // The live or freed buffer at an address, which is changed to how the host would write it.
    BufferPtr resolve(uint64_t& address) const;
    void expect_soon(const BufferPtr& block) const { recent_[slot_of(block->address)] = block; }
    std::vector<BufferPtr> live_blocks(uint64_t begin = 0, uint64_t end = UINT64_MAX) const;
    std::vector<BufferPtr> live_allocations() const;  // arrays too, oldest first

  private:
    static constexpr int SLOT_BITS = 10;
    static size_t slot_of(uint64_t address) { return address * 0x9E3779B97F4A7C15 >> (64 - SLOT_BITS); }
    const BufferPtr& search(uint64_t& address) const;
    void forget_older_half();

    mutable std::array<BufferPtr, 1 << SLOT_BITS> recent_;  // kernels are given the same pointers again and again
    std::vector<BufferPtr> aliased_;
    uint64_t lowest_ = UINT64_MAX, highest_ = 0;  // most words among a kernel's arguments are nowhere near
};

void sort_by_age(std::vector<BufferPtr>& buffers);

}  // namespace gpuinspect::core
