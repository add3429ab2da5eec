// The bytes that a copy touches: its rows, without the padding between them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>

namespace gpuinspect::core {

inline uint64_t saturating_add(uint64_t a, uint64_t b) { return a > UINT64_MAX - b ? UINT64_MAX : a + b; }
inline uint64_t saturating_multiply(uint64_t a, uint64_t b) { return b && a > UINT64_MAX / b ? UINT64_MAX : a * b; }

struct Extent {
    uint64_t begin, width, height = 1, depth = 1, pitch = 0, slice_pitch = 0;

    auto fields() const { return std::tie(begin, width, height, depth, pitch, slice_pitch); }
    bool is_one_row() const { return height <= 1 && depth <= 1; }

    uint64_t end() const {
        if (is_one_row()) return saturating_add(begin, width);
        const uint64_t last_row = saturating_add(saturating_multiply(depth - (depth > 0), slice_pitch),
                                                 saturating_multiply(height - (height > 0), pitch));
        return saturating_add(saturating_add(begin, last_row), width);
    }

    bool is_contiguous() const {
        return is_one_row() || end() - begin <= saturating_multiply(saturating_multiply(width, height), depth);
    }

    // The lowest address at or above the given one that belongs to a row.
    std::optional<uint64_t> first_byte_from(uint64_t address) const {
        if (address >= end()) return std::nullopt;
        if (address <= begin || is_contiguous()) return std::max(address, begin);
        const uint64_t layer = slice_pitch ? std::min((address - begin) / slice_pitch, depth - 1) : 0;
        const uint64_t top = begin + layer * slice_pitch;
        const uint64_t row = pitch && height > 1 ? (address - top) / pitch : 0, column = address - top - row * pitch;
        if (row < height && column < width) return address;
        return saturating_add(top, row + 1 < height ? saturating_multiply(row + 1, pitch) : slice_pitch);
    }

    // None if they are disjoint, or so finely interleaved that it is not worth finding out.
    std::optional<uint64_t> first_shared_byte(const Extent& other) const {
        constexpr int MOST_ROWS_COMPARED = 1 << 16;
        uint64_t address = std::max(begin, other.begin);
        for (int row = 0; row < MOST_ROWS_COMPARED; row++) {
            const auto ours = first_byte_from(address), theirs = ours ? other.first_byte_from(*ours) : ours;
            if (!theirs || theirs == ours) return theirs;
            if (*theirs <= address) break;  // rows that overlap each other
            address = *theirs;
        }
        return std::nullopt;
    }
};

}  // namespace gpuinspect::core
