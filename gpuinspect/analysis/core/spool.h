// Empties the ring that the recorder fills in one process. gpuinspect/recorder/core/spool.cpp writes it.
//
// The program can overwrite its spool with anything, at any moment. So whatever decides how much is read is copied
// before it is checked.
#pragma once

#include <unordered_map>

#include "event.h"
#include "table.h"

namespace gpuinspect::core {

class Spool {
  public:
    // Throws if the memory is no spool. Times count from `clock_origin`.
    Spool(char* memory, size_t bytes, int64_t clock_origin);

    uint64_t backlog() const;
    uint64_t lost() const;
    // The next records, up to the first still being written. A dead writer's unfinished ones are skipped.
    void read(bool writer_is_alive);
    AnyTable* find(std::string_view name);

  private:
    using u32 = uint32_t;
    using u64 = uint64_t;
    using i64 = int64_t;
    // With the recorder's own ids. gpuinspect/capture/spool.py names the columns.
    struct Records {
        Table<u64, Op, uint16_t, u32, u32, u32, u32, int32_t, u32, i64, i64, u64, u64, u64, u64, u64, u64, u32, int32_t>
            rows;
        Bytes payloads;  // the last column says where each row's ends
    };
    struct Found {
        uint64_t position;
        uint32_t payload_size;
        bool is_needed;
    };

    const char* slot(uint64_t position) const;
    bool is_stamped(uint64_t position) const;
    void find_records(bool writer_is_alive);
    void copy_payload(const Found& found, std::vector<char>& out) const;
    void add(const Found& found);
    int64_t time(uint64_t clock) const;

    char* memory_;
    uint64_t capacity_ = 0, position_ = 0;
    uint64_t last_position_ = UINT64_MAX;  // known once the writer is dead, whatever the program left in the header
    int64_t clock_origin_;
    std::vector<Found> found_;
    std::vector<char> spans_;

    Records events_, definitions_;
    Table<u32, uint8_t, i64, i64> gpu_times_;
    Table<u32, u32, uint8_t, i64, i64> ranges_;
};

}  // namespace gpuinspect::core
