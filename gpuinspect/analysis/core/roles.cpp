// What each of PyTorch's blocks is for. Python names the tensors that last, and lifetimes tell the rest.
#include <algorithm>

#include "process.h"

namespace gpuinspect::core {
namespace {

constexpr uint16_t PHASES = IN_FORWARD | IN_BACKWARD | IN_OPTIMIZER;
constexpr size_t WORTH_PRUNING = 1 << 12;

}  // namespace

void Process::guess_role(const BufferPtr& block) {
    const Call& made = block->allocated;
    block->module = uint32_t(made.value);
    if (!(made.flags & PHASES)) return;
    block->role = made.flags & IN_FORWARD ? TensorRole::ACTIVATIONS : TensorRole::TEMPORARY;
    auto& recent = recent_activations_[0];
    // Inference has no backward pass to empty it.
    if (recent.size() >= WORTH_PRUNING && recent.size() == recent.capacity()) {
        recent.erase(std::remove_if(recent.begin(), recent.end(), [](auto& each) { return bool(each->freed); }),
                     recent.end());
        recent.reserve(2 * recent.size());
    }
    recent.push_back(block);
}

// What a forward pass frees itself was not kept for the backward pass. What that frees was, even outside any module.
void Process::correct_role(Buffer& block, const Call& free) {
    if (block.tensor || free.op != Op::BLOCK_FREE) return;
    if (block.role == TensorRole::ACTIVATIONS && free.flags & IN_FORWARD) block.role = TensorRole::TEMPORARY;
    if (free.flags & IN_BACKWARD && !(free.flags & IN_FORWARD) && !(block.allocated.flags & IN_BACKWARD))
        block.role = TensorRole::ACTIVATIONS;
}

// Several tensors may be views of one block, which then goes by the first.
void Process::label(const Call& tensor) {
    const BufferPtr& block = memory_.blocks.find(tensor.address);
    if (!block || block->freed || block->tensor || !tensor.api || tensor.handle > uint64_t(TensorRole::OTHER)) return;
    block->role = TensorRole(tensor.handle);
    block->tensor = tensor.api;
    block->module = uint32_t(tensor.value);
    write_row(*block);
}

// What outlives two backward passes is a workspace, a bucket or a result that is kept.
void Process::end_backward_pass() {
    for (const BufferPtr& block : recent_activations_[1]) {
        if (block->freed || block->tensor) continue;
        block->role = TensorRole::OTHER;
        write_row(*block);
    }
    recent_activations_[1] = std::exchange(recent_activations_[0], {});
}

}  // namespace gpuinspect::core
