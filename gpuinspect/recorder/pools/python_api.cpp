// What gpuinspect/python_hooks calls from inside a Python program. Its reports go through the same spool as CUDA calls,
// at the moment they happen, which gives them their place among the sequence numbers.
#include "blocks.h"
#include "core/intern.h"
#include "core/threads.h"
#include "cpython.h"
#include "cuda/gpu_times.h"

using namespace gpuinspect;
using blocks::is_recording;

EXPORT void gpuinspect_allocate_block(const char* pool, uint64_t address, uint64_t size, uint64_t counted_size) {
    if (is_recording())
        blocks::write(blocks::record(Op::BLOCK_ALLOCATE, intern::name(pool), address, size, counted_size));
}

EXPORT void gpuinspect_free_block(uint64_t address) {
    if (is_recording()) blocks::write(blocks::record(Op::BLOCK_FREE, 0, address));
}

EXPORT void gpuinspect_name_thread(const char* name) { threads::set_name(name); }

// The payload is the state, a line break, and any detail.
EXPORT void gpuinspect_set_thread_state(const char* text) {
    if (is_recording()) spool::write_text(threads::record(Op::THREAD_STATE), text);
}

EXPORT void gpuinspect_name_gap(const char* text) { process::write_gap_when_recording(text); }

EXPORT void gpuinspect_release_gpu_times() { gpu_times::release(); }
