// What a graph's pointers stood for when it was captured, and work that a capture misses.
#include "process.h"

namespace gpuinspect::core {
namespace {

constexpr size_t MOST_CAPTURED_POINTERS = 1 << 20, MOST_UNCAPTURED_WORK = 1024, MOST_HOST_FREES = 4096;
constexpr size_t MOST_OPEN_CAPTURES = 16;  // of one thread

// The same for captured work and for the node that it became.
uint64_t key_of_pointer(const Call& work, int32_t parameter, uint64_t address) {
    return hash_of(work.op, work.op == Op::LAUNCH ? work.handle : work.size, parameter, address);
}

}  // namespace

template <typename Visit>
void Process::for_each_address(const Call& call, std::string_view payload, Visit visit) {
    if (call.op == Op::LAUNCH) return for_each_pointer(payload, kernel_of(call), visit);
    visit(call.address, NO_PARAMETER, EXACT);
    if (call.op == Op::COPY) visit(call.source, NO_PARAMETER, EXACT);
}

void Process::begin_capture(const Call& call) {
    if (captures_.count(call.thread) < MOST_OPEN_CAPTURES) captures_.emplace(call.thread, Capture{call});
}

void Process::add_captured(const Event& event) {
    if (!is_one_of(event.op, Op::LAUNCH, Op::COPY, Op::MEMSET)) return;
    // Work on a stream that has joined a capture is put down to the thread's first.
    const auto [first, last] = captures_.equal_range(event.thread);
    auto capture = std::find_if(first, last, [&](auto& each) { return each.second.begin.stream == event.stream; });
    if (capture == last) capture = first == last ? captures_.end() : first;
    if (captured_blocks_.size() >= MOST_CAPTURED_POINTERS) captured_blocks_.clear();
    for_each_address(event, event.payload, [&](uint64_t address, int32_t parameter, uint8_t traits) {
        const uint64_t key = key_of_pointer(event, parameter, address);
        const BufferPtr buffer = memory_.resolve(address);
        captured_blocks_.erase(key);
        if (!buffer || buffer->freed) return;
        if (capture != captures_.end() && traits & EXACT) {
            capture->second.buffers.try_emplace(buffer->serial, event);
            capture->second.addresses.insert(address);
        }
        // What is allocated during the capture is the graph's own, and stays reserved for it.
        const bool is_own = buffer->allocated.flags & NODE ||
                            (capture != captures_.end() && buffer->allocated.seq > capture->second.begin.seq);
        if (buffer->segment && !is_own) captured_blocks_[key] = buffer;
    });
}

void Process::add_uncaptured(const WorkPtr& work) {
    for (auto [capture, last] = captures_.equal_range(work->call.thread); capture != last; ++capture)
        if (capture->second.uncaptured.size() < MOST_UNCAPTURED_WORK) capture->second.uncaptured.push_back(work);
}

void Process::end_capture(const Call& call) {
    // Under the relaxed mode, another thread may end it.
    const auto found = std::find_if(captures_.begin(), captures_.end(),
                                    [&](auto& each) { return each.second.begin.stream == call.stream; });
    if (found == captures_.end()) return;
    const Capture capture = std::move(captures_.extract(found).mapped());
    if (call.result) return;
    for (const WorkPtr& work : capture.uncaptured) {
        for (const Access& access : work->accesses) {
            const auto node = capture.buffers.find(access.buffer->serial);
            if (node != capture.buffers.end() && access.traits & EXACT &&
                incidents_.raise("uncaptured_work",
                                 hash_of(work->incident_key, key_of(*access.buffer), node->second.stack),
                                 Use{work, work.get(), &access}, node->second, capture.begin,
                                 bool(capture.addresses.count(access.extent.begin))))
                break;
        }
    }
}

void Process::capture_host_memory(const Call& call) {
    const uint64_t end = saturating_add(call.address, call.size);
    auto overlaps = [&](const Call& free) {
        return free.address < end && call.address < saturating_add(free.address, free.size);
    };
    host_frees_.erase(std::remove_if(host_frees_.begin(), host_frees_.end(), overlaps), host_frees_.end());
}

void Process::free_host_memory(const Call& call) {
    bool was_registered = false;
    for (const BufferPtr& buffer : memory_.live.overlapping(call.address, saturating_add(call.address, call.size))) {
        if (buffer->origin != Origin::REGISTERED) continue;
        was_registered = true;
        incidents_.raise_about(*buffer, "registered_free", hash_of(call.stack, key_of(*buffer)), call, buffer);
    }
    if (was_registered) return;
    if (host_frees_.size() == MOST_HOST_FREES) host_frees_.pop_front();
    host_frees_.push_back(call);
    memory_.version++;
}

void Process::check_captured_memory(const Work& node) {
    for (const Operand& operand : node.operands) {
        if (operand.kind != Kind::PAGEABLE) continue;
        for (const Call& free : host_frees_)
            if (operand.extent.begin - free.address < free.size &&
                incidents_.raise("freed_host_operand", hash_of(node.incident_key, free.stack), node, operand, free))
                break;
    }
    if (captured_blocks_.empty()) return;
    for_each_address(node.call, node.payload, [&](uint64_t address, int32_t parameter, uint8_t) {
        const auto known = captured_blocks_.find(key_of_pointer(node.call, parameter, address));
        if (known == captured_blocks_.end()) return;
        const BufferPtr block = known->second;
        if (!block->freed) return is_in_whole_replay_ ? replayed_captured_blocks_.push_back(block) : void();
        const BufferPtr& present = memory_.blocks.find(address);
        incidents_.raise_about(*block, "lost_block", hash_of(node.incident_key, parameter, key_of(*block)), node,
                               StaleArgument{parameter, block, false}, address,
                               present && !present->freed ? present : NO_BUFFER);
    });
}

}  // namespace gpuinspect::core
