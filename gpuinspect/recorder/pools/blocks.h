// Records of the blocks that a pool hands out and takes back.
#pragma once

#include "core/process.h"
#include "core/records.h"
#include "core/spool.h"
#include "stacks/stacks.h"

namespace gpuinspect::blocks {

// A forked child frees its copies of the parent's arrays, which says nothing about the GPU.
inline bool is_recording() { return spool::is_open() && !process::is_forked_child(); }

Record record(Op op, uint32_t pool, uint64_t address, uint64_t size = 0, uint64_t counted_size = 0,
              stacks::Detail detail = stacks::Detail::BRIEF);
void write(Record record);
// The pool has refused the request in `record`. `limit` is its own, or 0.
void write_refusal(Record record, uint64_t limit);

}  // namespace gpuinspect::blocks
