#include "interface.h"

namespace gpuinspect::core {
namespace {

thread_local std::string error, answer;

// No exception may unwind into Python.
template <typename Action>
auto guarded(Action action) -> decltype(action()) {
    try {
        return action();
    } catch (const std::exception& problem) {
        error = problem.what();
        return {};
    }
}

bool give(std::optional<uint64_t> byte, uint64_t* found) { return *found = byte.value_or(0), byte.has_value(); }

}  // namespace

const char* gpuinspect_error() { return error.c_str(); }

Process* gpuinspect_process_new(SharedIds* ids, Listener listener) {
    return guarded([&] { return new Process(*ids, listener); });
}

void gpuinspect_process_delete(Process* process) { delete process; }

bool gpuinspect_process_add(Process* process, const EventColumns* columns, size_t count, size_t payload_bytes) {
    return guarded([&, &c = *columns] {
        for (size_t i = 0; i < count; i++) {
            const size_t begin = c.payload_offsets[i], end = c.payload_offsets[i + 1];
            if (begin > end || end > payload_bytes) throw std::invalid_argument("a payload lies outside its column");
            process->handle({{c.seq[i], c.op[i], c.flags[i], c.thread[i], c.context[i], c.stack[i], c.api[i],
                              c.result[i], c.correlation[i], c.start[i], c.end[i], c.stream[i], c.address[i],
                              c.source[i], c.size[i], c.handle[i], c.value[i], c.node_stack[i]},
                             {c.payloads + begin, end - begin}});
        }
        return true;
    });
}

const char* gpuinspect_process_ask(Process* process, const char* name, const uint64_t* words, size_t count) {
    return guarded([&] {
        answer = process->answer(name, Words(words, words + count)).text();
        return answer.empty() ? "null" : answer.c_str();
    });
}

AnyTable* gpuinspect_process_table(Process* process, const char* name) {
    return guarded([&] { return process->rows.find(name); });
}

Spool* gpuinspect_spool_new(char* memory, size_t bytes, int64_t clock_origin) {
    return guarded([&] { return new Spool(memory, bytes, clock_origin); });
}

void gpuinspect_spool_delete(Spool* spool) { delete spool; }

bool gpuinspect_spool_read(Spool* spool, bool writer_is_alive) {
    return guarded([&] { return spool->read(writer_is_alive), true; });
}

uint64_t gpuinspect_spool_backlog(const Spool* spool) { return spool->backlog(); }
uint64_t gpuinspect_spool_lost(const Spool* spool) { return spool->lost(); }

AnyTable* gpuinspect_spool_table(Spool* spool, const char* name) {
    return guarded([&] { return spool->find(name); });
}

bool gpuinspect_table_columns(const AnyTable* table, Column* columns, size_t count) {
    return guarded([&] {
        const std::vector<Column> own = table->columns();
        if (own.size() != count) throw std::invalid_argument("the table has other columns");
        return std::copy(own.begin(), own.end(), columns), true;
    });
}

void gpuinspect_table_clear(AnyTable* table) { table->clear(); }

bool gpuinspect_first_byte_from(const Extent* extent, uint64_t address, uint64_t* found) {
    return give(extent->first_byte_from(address), found);
}

bool gpuinspect_first_shared_byte(const Extent* first, const Extent* second, uint64_t* found) {
    return give(first->first_shared_byte(*second), found);
}

}  // namespace gpuinspect::core
