// Records of the blocks that a framework's pool hands out and takes back.
#pragma once

#include "core/process.h"
#include "core/spool.h"
#include "core/threads.h"
#include "cuda/decode/graphs.h"
#include "deep/deep.h"
#include "stacks/stacks.h"

namespace gpuinspect::blocks {

// A forked child frees its copies of the parent's arrays, which says nothing about the GPU.
inline bool is_recording() { return spool::is_open() && !process::is_forked_child(); }

inline void write(Op op, uint32_t pool, uint64_t address, uint64_t size = 0, uint64_t counted_size = 0,
                  uint64_t stream = 0) {
    Record record = threads::record(op);
    record.api = pool;
    record.stack = stacks::capture(stacks::Detail::BRIEF, nullptr);
    record.address = address;
    record.size = size;
    record.handle = counted_size;
    record.stream = stream;
    if (op == Op::BLOCK_ALLOCATE && is_capturing(stream)) record.flags |= NODE;
    spool::write(record);
    if (deep::hooks) deep::hooks->block_changed(record);
}

}  // namespace gpuinspect::blocks
