// The library's C interface, which gpuinspect/analysis/core/library.py loads with ctypes. So one build serves every
// Python, and every call runs without the GIL. A call that fails returns null or false, and leaves a message.
#pragma once

#include "process.h"
#include "spool.h"

namespace gpuinspect::core {

// The `events` table from `seq` on. Each payload lies between two offsets.
struct EventColumns {
    const uint64_t* seq;
    const Op* op;
    const uint16_t* flags;
    const uint32_t *thread, *context, *stack, *api;
    const int32_t* result;
    const uint32_t* correlation;
    const int64_t *start, *end;
    const uint64_t *stream, *address, *source, *size, *handle, *value;
    const uint32_t* node_stack;
    const int32_t* payload_offsets;
    const char* payloads;
};

#pragma GCC visibility push(default)
extern "C" {

const char* gpuinspect_error();

Process* gpuinspect_process_new(SharedIds* ids, Listener listener);
void gpuinspect_process_delete(Process* process);
// After a failure the process must get no more events.
bool gpuinspect_process_add(Process* process, const EventColumns* columns, size_t count, size_t payload_bytes);
// JSON, valid until the thread's next call.
const char* gpuinspect_process_ask(Process* process, const char* name, const uint64_t* words, size_t count);
AnyTable* gpuinspect_process_table(Process* process, const char* name);

Spool* gpuinspect_spool_new(char* memory, size_t bytes, int64_t clock_origin);
void gpuinspect_spool_delete(Spool* spool);
bool gpuinspect_spool_read(Spool* spool, bool writer_is_alive);
uint64_t gpuinspect_spool_backlog(const Spool* spool);
uint64_t gpuinspect_spool_lost(const Spool* spool);
AnyTable* gpuinspect_spool_table(Spool* spool, const char* name);

// False unless the table has that many columns.
bool gpuinspect_table_columns(const AnyTable* table, Column* columns, size_t count);
void gpuinspect_table_clear(AnyTable* table);

// These return whether there is such a byte.
bool gpuinspect_first_byte_from(const Extent* extent, uint64_t address, uint64_t* found);
bool gpuinspect_first_shared_byte(const Extent* first, const Extent* second, uint64_t* found);
}
#pragma GCC visibility pop

}  // namespace gpuinspect::core
