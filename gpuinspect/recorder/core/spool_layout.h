// The file that the recorder writes and gpuinspect/analysis/core/spool.cpp reads: a header, then a ring of records.
#pragma once

#include <atomic>
#include <cstdint>

namespace gpuinspect {

constexpr uint64_t SPOOL_HEADER_BYTES = 4096;
constexpr char SPOOL_MAGIC[] = "GPUSPL01";

struct SpoolHeader {
    char magic[8];
    uint64_t capacity;  // in records: a power of two
    alignas(64) std::atomic<uint64_t> head;
    alignas(64) std::atomic<uint64_t> tail;  // advanced by the collector
    alignas(64) std::atomic<uint64_t> lost;
};

// The payload of a GPU_TIME record is a run of these.
struct GpuSpan {
    uint64_t start, end;
    uint32_t correlation, op;
};

}  // namespace gpuinspect
