// One row of the `events` table, and the vocabulary of the derived tables.
#pragma once

#include <cstring>
#include <string_view>

#include "recorder/core/records.h"

namespace gpuinspect::core {

// gpuinspect/trace/schema.py mirrors these, and a test holds the two together.
enum class Kind : uint8_t { DEVICE = 0, PINNED = 1, MAPPED = 2, MANAGED = 3, PAGEABLE = 4 };
enum class Direction : uint8_t {
    NONE = 0,
    HOST_TO_DEVICE = 1,
    DEVICE_TO_HOST = 2,
    DEVICE_TO_DEVICE = 3,
    HOST_TO_HOST = 4,
};
enum Mode : uint8_t { READ = 1, WRITTEN = 2, ARGUMENT = 4 };

constexpr int64_t NO_TIME = -1;

// An event without its payload, which can be kept. Any field may hold anything: a trace is not to be trusted.
struct Call {
    uint64_t seq;
    Op op;
    uint16_t flags;
    uint32_t thread, context, stack, api;
    int32_t result;
    uint32_t correlation;
    int64_t start, end;
    uint64_t stream, address, source, size, handle, value;
    uint32_t node_stack;

    bool has_origin(Origin origin) const { return value == uint64_t(origin); }
};

struct Event : Call {
    std::string_view payload;  // valid only while the event is being handled
};

// These can happen in the middle of a call, and do not end it.
inline bool is_instant(Op op) {
    return op == Op::CONTEXT_CREATE || op == Op::CONTEXT_DESTROY || op == Op::HOST_ACCESS || op == Op::EVIDENCE ||
           op == Op::GUARD_LIFTED || op == Op::SEGFAULT || op == Op::FOOTPRINT || op == Op::KERNEL_ACCESS ||
           op == Op::DESTROYED_HANDLE || op == Op::HOST_CAPTURE || op == Op::HOST_FREE;
}

template <typename Value, typename... Options>
bool is_one_of(Value value, Options... options) {
    return ((value == options) || ...);
}

template <typename Value>
Value read_unaligned(const char* bytes) {
    Value value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

}  // namespace gpuinspect::core
