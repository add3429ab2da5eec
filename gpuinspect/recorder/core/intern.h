// Gives each distinct stack, name or frame a small id, and writes its definition once. Safe in signal handlers.
#pragma once

#include <cstdint>

namespace gpuinspect::intern {

bool start();
void forget_all();

uint32_t find(uint64_t hash);  // 0 if unknown
uint32_t next_id();            // 0 once the table is full
void remember(uint64_t hash, uint32_t id);

inline uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ull;
    return hash ^ (hash >> 29);
}

// `define(id)` writes the definition and says whether that worked. Two threads may both define one hash: each
// id is then valid, and none is ever used before its definition.
template <typename Define>
uint32_t id_of(uint64_t hash, Define define) {
    if (const uint32_t known = find(hash)) return known;
    const uint32_t id = next_id();
    if (!id || !define(id)) return 0;
    remember(hash, id);
    return id;
}

uint32_t name(const char* text);
uint32_t constant_name(const char* text);  // faster, for text whose address identifies it

}  // namespace gpuinspect::intern
