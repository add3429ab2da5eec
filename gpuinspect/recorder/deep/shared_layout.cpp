#include "shared_layout.h"

#include <elf.h>

#include <cstring>

namespace gpuinspect::deep {
namespace {

constexpr std::string_view SHARED_PREFIX = ".nv.shared.", ATTRIBUTES_PREFIX = ".nv.info.";
constexpr uint8_t SIZED_FORMAT = 4, RESERVED_SMEM_USED = 0x41;

struct Attribute {
    uint8_t format, kind;
    uint16_t size;  // of what follows, if the format has that
};

std::string_view part(std::string_view bytes, uint64_t offset, uint64_t size) {
    return offset <= bytes.size() ? bytes.substr(offset, size) : std::string_view();
}

// All zeros if it is not there.
template <typename Value>
Value read(std::string_view bytes, uint64_t offset) {
    Value value{};
    if (part(bytes, offset, sizeof value).size() == sizeof value) memcpy(&value, bytes.data() + offset, sizeof value);
    return value;
}

bool has_attribute(std::string_view attributes, uint8_t kind) {
    for (size_t at = 0; at < attributes.size();) {
        const auto next = read<Attribute>(attributes, at);
        if (next.kind == kind) return true;
        at += sizeof next + (next.format == SIZED_FORMAT ? next.size : 0);
    }
    return false;
}

}  // namespace

std::unordered_map<std::string, SharedLayout> shared_layouts(std::string_view cubin) {
    std::unordered_map<std::string, SharedLayout> layouts;
    const auto file = read<Elf64_Ehdr>(cubin, 0);
    if (memcmp(file.e_ident, ELFMAG, SELFMAG) || file.e_ident[EI_CLASS] != ELFCLASS64) return layouts;
    auto section = [&](size_t index) { return read<Elf64_Shdr>(cubin, file.e_shoff + index * file.e_shentsize); };
    auto content = [&](const Elf64_Shdr& header) { return part(cubin, header.sh_offset, header.sh_size); };
    const std::string_view names = content(section(file.e_shstrndx));
    auto for_each_named = [&](std::string_view prefix, auto visit) {
        for (size_t index = 0; index < file.e_shnum; index++) {
            const Elf64_Shdr header = section(index);
            const std::string_view name = part(names, header.sh_name, names.size());
            if (name.substr(0, prefix.size()) == prefix)
                visit(std::string(name.substr(prefix.size(), name.find('\0') - prefix.size())), header);
        }
    };
    for_each_named(SHARED_PREFIX, [&](const std::string& kernel, const Elf64_Shdr& header) {
        layouts[kernel] = {uint32_t(header.sh_size), false};
    });
    for_each_named(ATTRIBUTES_PREFIX, [&](const std::string& kernel, const Elf64_Shdr& header) {
        if (const auto found = layouts.find(kernel); found != layouts.end())
            found->second.uses_reserved = has_attribute(content(header), RESERVED_SMEM_USED);
    });
    return layouts;
}

}  // namespace gpuinspect::deep
