#pragma once

#include <cstdint>

namespace gpuinspect {

// Writes at most four bytes, whatever the program's locale. Returns their end.
inline char* append_utf8(uint32_t point, char* out) {
    const int following = (point > 0x7f) + (point > 0x7ff) + (point > 0xffff);
    *out++ = following ? 0xff80 >> following | point >> 6 * following : point;
    for (int part = following - 1; part >= 0; part--) *out++ = 0x80 | (point >> 6 * part & 0x3f);
    return out;
}

}  // namespace gpuinspect
