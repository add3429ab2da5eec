// Lets the analysis tell that the same bytes are uploaded again. Every upload is sampled. Only when a sample keeps
// coming back are all the bytes read, and ever more rarely.
//
// Unless the guard knows that a sample is readable, the kernel does the reading. So a page that is guarded or gone
// yields no hash instead of a trap.
#include "fingerprint.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <string_view>

#include "core/spool.h"
#include "guard/guard.h"

namespace gpuinspect {
namespace {

constexpr uint64_t SMALLEST_UPLOAD = 64 << 10, CHUNK = 128 << 10;
constexpr size_t PIECES = 8, PIECE = 128;
constexpr uint32_t FIRST_WHOLE_READ = 4;
constexpr uint64_t TIME_SHARE = 200, TIME_ADVANCE = 40'000'000;  // half a percent, and something to begin with

class Budget {
  public:
    template <typename Hash>
    uint32_t spend_on(Hash hash) {
        const uint64_t start = spool::now();
        if (start + TIME_SHARE * TIME_ADVANCE < paid_off_at_) return 0;
        const uint32_t result = hash();
        paid_off_at_ = std::max(paid_off_at_.load(), start) + TIME_SHARE * (spool::now() - start);
        return result;
    }

  private:
    std::atomic<uint64_t> paid_off_at_{0};
};

Budget sampling, reading_whole;
std::atomic<uint64_t> sightings[256];  // a sample's hash, and in the high half how often it came

bool read_all(const iovec* pieces, size_t count, char* out, size_t size) {
    const iovec local{out, size};
    return syscall(SYS_process_vm_readv, getpid(), &local, 1, pieces, count, 0) == long(size);
}

uint64_t mixed(uint64_t hash, const char* bytes, size_t size) {
    return (hash ^ std::hash<std::string_view>{}({bytes, size})) * 0x9E3779B97F4A7C15;
}

uint32_t shortened(uint64_t hash) { return std::max(uint32_t(hash >> 32), 1u); }

uint32_t hash_sample(char* source, uint64_t size) {
    const uint64_t pitch = (size - PIECE) / (PIECES - 1);
    iovec pieces[PIECES];
    for (size_t i = 0; i < PIECES; i++) pieces[i] = {source + i * pitch, PIECE};
    char bytes[PIECES * PIECE];
    const bool is_read = guard::read_pinned({reinterpret_cast<uint64_t>(source), PIECE, PIECES, 1, pitch}, bytes) ||
                         read_all(pieces, PIECES, bytes, sizeof bytes);
    return is_read ? shortened(mixed(size, bytes, sizeof bytes)) : 0;
}

uint32_t hash_whole(char* source, uint64_t size) {
    const std::unique_ptr<char[]> bytes(new (std::nothrow) char[CHUNK]);
    uint64_t hash = size;
    for (uint64_t done = 0; done < size; done += CHUNK) {
        const iovec piece{source + done, std::min(CHUNK, size - done)};
        if (!bytes || !read_all(&piece, 1, bytes.get(), piece.iov_len)) return 0;
        hash = mixed(hash, bytes.get(), piece.iov_len);
    }
    return shortened(hash);
}

// In pairs, so that two buffers that take turns are told apart.
bool is_due_for_whole_read(uint32_t sample) {
    auto& slot = sightings[sample % std::size(sightings)];
    const uint64_t known = slot;
    const uint32_t count = uint32_t(known) == sample ? uint32_t(known >> 32) + 1 : 1;
    slot = uint64_t(count) << 32 | sample;
    const uint32_t pair = count & ~1u;
    return pair >= FIRST_WHOLE_READ && !(pair & (pair - 1)) && pair & 0x55555555;  // a power of four
}

}  // namespace

uint64_t upload_fingerprint(const Record& copy) {
    const Sides sides = Sides::unpack(copy.value);
    const bool from_host = sides.actual_source == Side::HOST || sides.actual_source == Side::PINNED;
    if (copy.size < SMALLEST_UPLOAD || !from_host || sides.actual_destination != Side::DEVICE) return 0;
    char* const source = reinterpret_cast<char*>(copy.source);
    const uint32_t sample = sampling.spend_on([&] { return hash_sample(source, copy.size); });
    if (!sample || !is_due_for_whole_read(sample)) return sample;
    return uint64_t(reading_whole.spend_on([&] { return hash_whole(source, copy.size); })) << 32 | sample;
}

}  // namespace gpuinspect
