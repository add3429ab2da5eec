#include "blocks.h"

#include "core/threads.h"
#include "cpython.h"
#include "cuda/calls.h"
#include "cuda/decode/graphs.h"
#include "cuda/driver.h"
#include "deep/deep.h"
#include "stop/stop.h"

namespace gpuinspect::blocks {
namespace {

using namespace cpython;

uint64_t collections;
thread_local uint64_t running_collection;

Object on_collection(Object, const Object* values, ssize_t count, Object) {
    PYTHON(PyUnicode_CompareWithASCIIString, int (*)(Object, const char*));
    running_collection = count && !PyUnicode_CompareWithASCIIString(values[0], "start") ? ++collections : 0;
    return none();
}

}  // namespace

Record record(Op op, uint32_t pool, uint64_t address, uint64_t size, uint64_t counted_size, stacks::Detail detail) {
    Record record = threads::record(op);
    record.api = pool;
    record.stack = stacks::capture(detail, nullptr);
    record.address = address;
    record.size = size;
    record.handle = counted_size;
    return record;
}

void write(Record record) {
    if (stop::switches && (record.op == Op::BLOCK_ALLOCATE || record.op == Op::BLOCK_FREE))
        stop::pass({record.op == Op::BLOCK_FREE ? stop::Moment::BLOCK_FREE : stop::Moment::BLOCK_ALLOCATE, record.stack,
                    record.api});
    if (record.op == Op::BLOCK_ALLOCATE && is_capturing(record.stream)) record.flags |= NODE;
    if (record.op == Op::BLOCK_FREE && running_collection) {
        record.flags |= COLLECTED;
        record.value = running_collection;
    }
    spool::write(record);
    if (deep::hooks) deep::hooks->block_changed(record);
}

void write_refusal(Record record, uint64_t limit) {
    const calls::OwnCalls own;
    size_t memory[3] = {0, 0, limit};
    // Asking is illegal during a capture, and would spoil it.
    if (!is_capturing(record.stream)) QUERY(cuMemGetInfo, &memory[0], &memory[1]);
    record.result = CUDA_ERROR_OUT_OF_MEMORY;
    spool::write(record, memory, sizeof memory);
}

}  // namespace gpuinspect::blocks

// For `gc.callbacks`.
EXPORT void* gpuinspect_collection_callback() {
    static gpuinspect::cpython::MethodDefinition definition{"gpuinspect", gpuinspect::blocks::on_collection};
    return gpuinspect::cpython::new_function(definition, nullptr);
}
