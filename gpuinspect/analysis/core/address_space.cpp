#include "address_space.h"

namespace gpuinspect::core {
namespace {

constexpr size_t MOST_FREED = 200'000;

}  // namespace

void sort_by_age(std::vector<BufferPtr>& buffers) {
    std::sort(buffers.begin(), buffers.end(), [](auto& a, auto& b) { return a->serial < b->serial; });
}

std::optional<BufferOwner> AddressMap::take(const Buffer& buffer) {
    const auto found = by_start_.find(buffer.address);
    if (found == by_start_.end() || found->second.get().get() != &buffer) return std::nullopt;
    return std::move(by_start_.extract(found).mapped());
}

BufferOwner* AddressMap::starting_at(uint64_t address) {
    const auto found = by_start_.find(address);
    return found == by_start_.end() ? nullptr : &found->second;
}

const BufferPtr& AddressMap::at_or_below(uint64_t address) const {
    const auto above = by_start_.upper_bound(address);
    return above == by_start_.begin() ? NO_BUFFER : std::prev(above)->second.get();
}

const BufferPtr& AddressMap::find(uint64_t address) const {
    const BufferPtr& buffer = at_or_below(address);
    return buffer && address < buffer->end() ? buffer : NO_BUFFER;
}

std::vector<BufferPtr> AddressMap::overlapping(uint64_t begin, uint64_t end) const {
    std::vector<BufferPtr> found;
    auto next = by_start_.upper_bound(begin);
    if (next != by_start_.begin() && begin < std::prev(next)->second->end())
        found.push_back(std::prev(next)->second.get());
    for (; next != by_start_.end() && next->first < end; ++next) found.push_back(next->second.get());
    return found;
}

void AddressSpace::add(BufferPtr buffer) {
    for (const BufferPtr& stale : freed.overlapping(buffer->address, buffer->end())) freed.take(*stale);
    lowest_ = std::min(lowest_, buffer->address);
    highest_ = std::max(highest_, buffer->end());
    live.add(BufferOwner(std::move(buffer)));
    version++;
}

void AddressSpace::remove(Buffer& buffer, bool remember) {
    if (buffer.pool)
        for (const BufferPtr& block : blocks.overlapping(buffer.address, buffer.end())) blocks.take(*block);
    if (buffer.alias)
        aliased_.erase(std::find_if(aliased_.begin(), aliased_.end(), [&](auto& own) { return own.get() == &buffer; }));
    version++;
    buffer.forget_uses();
    if (auto entry = live.take(buffer); entry && remember) freed.add(std::move(*entry));
    if (freed.size() > MOST_FREED) forget_older_half();
}

void AddressSpace::forget_older_half() {
    std::vector<BufferPtr> all = freed.all();
    const auto middle = all.begin() + all.size() / 2;
    std::nth_element(all.begin(), middle, all.end(), [](auto& a, auto& b) { return a->freed->seq < b->freed->seq; });
    std::for_each(all.begin(), middle, [this](auto& buffer) { freed.take(*buffer); });
}

void AddressSpace::add_alias(const BufferPtr& buffer, uint64_t alias) {
    if (!alias) return;
    if (!std::exchange(buffer->alias, alias)) aliased_.push_back(buffer);
    lowest_ = std::min(lowest_, alias);
    highest_ = std::max(highest_, saturating_add(alias, buffer->size));
    version++;
}

BufferPtr AddressSpace::resolve(uint64_t& address) const {
    if (address < lowest_ || address >= highest_) return nullptr;
    BufferPtr& recent = recent_[slot_of(address)];
    const bool is_current =
        recent && address - recent->address < recent->size && !recent->is_evicted && (recent->segment || !recent->pool);
    if (is_current) return recent;
    const BufferPtr& found = search(address);
    return found ? recent = found : nullptr;
}

const BufferPtr& AddressSpace::search(uint64_t& address) const {
    // A pointer into a pool stands for its block, never for the whole segment.
    if (const BufferPtr& buffer = live.find(address)) return buffer->pool ? blocks.find(address) : buffer;
    for (const BufferPtr& buffer : aliased_) {
        if (address < buffer->alias || address - buffer->alias >= buffer->size) continue;
        address = buffer->address + (address - buffer->alias);
        return buffer;
    }
    return freed.find(address);
}

std::vector<BufferPtr> AddressSpace::live_blocks(uint64_t begin, uint64_t end) const {
    std::vector<BufferPtr> found = blocks.overlapping(begin, end);
    found.erase(std::remove_if(found.begin(), found.end(), [](auto& block) { return block->freed; }), found.end());
    return found;
}

std::vector<BufferPtr> AddressSpace::live_allocations() const {
    std::vector<BufferPtr> found = live.all();
    for (const auto& [handle, array] : arrays)
        if (!array->freed) found.push_back(array);
    sort_by_age(found);
    return found;
}

}  // namespace gpuinspect::core
