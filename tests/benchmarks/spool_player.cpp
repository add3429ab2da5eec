// spool_player BEGINNING LOOP END REPEATS CALLS_IN_LOOP NANOSECONDS_A_LOOP
// Stands in for a recorded program: writes files of records into a spool, with the time of writing as their time. It
// waits when the spool is full. Creates the file BEGINNING.began first.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>

#include "core/records.h"
#include "core/spool_layout.h"

using namespace gpuinspect;

constexpr uint64_t CAPACITY = 1 << 21, LONGEST_CALL = 2000;
SpoolHeader* header;
Record* slots;

uint64_t now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

std::string read_file(const char* path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

void renew_spans(uint64_t first, size_t bytes, uint32_t later_calls) {
    auto word = [first](size_t at) {
        char* part = reinterpret_cast<char*>(&slots[(first + 1 + at / PAYLOAD_PER_SLOT) % CAPACITY]);
        return reinterpret_cast<uint64_t*>(part + PAYLOAD_OFFSET + at % PAYLOAD_PER_SLOT);
    };
    for (size_t at = 0; at < bytes; at += sizeof(GpuSpan)) {
        const uint64_t duration = *word(at + 8) - *word(at);
        *word(at + 8) = (*word(at) = now()) + duration % LONGEST_CALL;
        *word(at + 16) += later_calls;
    }
}

void play(const std::string& file, uint32_t later_calls, uint64_t from = 0, uint64_t nanoseconds = 0) {
    const auto* records = reinterpret_cast<const Record*>(file.data());
    for (size_t next = 0, count; next < file.size() / sizeof(Record); next += count) {
        count = 1 + (records[next].payload_size + PAYLOAD_PER_SLOT - 1) / PAYLOAD_PER_SLOT;
        if (nanoseconds && from + nanoseconds * next / (file.size() / sizeof(Record)) > now()) usleep(1000);
        const uint64_t first = header->head.load(std::memory_order_relaxed);
        while (first + count > header->tail + CAPACITY) usleep(5000);
        for (size_t part = 0; part < count; part++)
            (slots[(first + part) % CAPACITY] = records[next + part]).stamp = first + part + 1;
        Record& record = slots[first % CAPACITY];
        const uint64_t duration = record.end - record.start;
        record.end = (record.start = now()) + duration % LONGEST_CALL;
        if (record.correlation) record.correlation += later_calls;
        if (record.op == Op::GPU_TIME) renew_spans(first, record.payload_size, later_calls);
        header->head.store(first + count, std::memory_order_release);
    }
}

int main(int, char** words) {
    const std::string beginning = read_file(words[1]), loop = read_file(words[2]), end = read_file(words[3]);
    const std::string stem = std::string(getenv("GPUINSPECT_SPOOL")) + "/" + std::to_string(getpid()) + "-1";
    const size_t bytes = SPOOL_HEADER_BYTES + CAPACITY * sizeof(Record);
    const int file = open(stem.c_str(), O_RDWR | O_CREAT, 0600);
    if (flock(file, LOCK_EX) || posix_fallocate(file, 0, bytes)) return 1;
    char* memory = static_cast<char*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    memset(memory, 0, bytes);  // the page faults are the program's cost, not the collector's
    header = reinterpret_cast<SpoolHeader*>(memory);
    slots = reinterpret_cast<Record*>(memory + SPOOL_HEADER_BYTES);
    memcpy(header->magic, SPOOL_MAGIC, sizeof header->magic);
    header->capacity = CAPACITY;
    std::ofstream(std::string(words[1]) + ".began").close();
    if (rename(stem.c_str(), (stem + ".spool").c_str())) return 1;

    const uint32_t repeats = atol(words[4]), calls = atol(words[5]);
    play(beginning, 0);
    const uint64_t began = now(), nanoseconds = atol(words[6]);
    for (uint32_t repeat = 0; repeat < repeats; repeat++)
        play(loop, repeat * calls, began + repeat * nanoseconds, nanoseconds);
    play(end, repeats * calls);
}
