#include "libc.h"

#include <link.h>

#include <cstring>

#include "pages.h"

namespace gpuinspect::guard::libc {
namespace {

constexpr uint64_t WIDEST_LOAD = 64;
constexpr uint8_t LOCK_PREFIX = 0xf0, REX_PREFIX = 0x40, EXCHANGE = 0x87;

struct Code {
    uint64_t begin, size;
} c_library, thread_library;  // one and the same since glibc 2.34

bool in_libc(uint64_t instruction) {
    return instruction - c_library.begin < c_library.size || instruction - thread_library.begin < thread_library.size;
}

int note_module(dl_phdr_info* module, size_t, void*) {
    Code* code = strstr(module->dlpi_name, "/libc.so")         ? &c_library
                 : strstr(module->dlpi_name, "/libpthread.so") ? &thread_library
                                                               : nullptr;
    for (int i = 0; code && i < module->dlpi_phnum; i++)
        if (const auto& segment = module->dlpi_phdr[i]; segment.p_type == PT_LOAD && segment.p_flags & PF_X)
            *code = {module->dlpi_addr + segment.p_vaddr, segment.p_memsz};
    return 0;
}

}  // namespace

void locate() { dl_iterate_phdr(note_module, nullptr); }

bool takes_a_lock(uint64_t instruction) {
    if (!in_libc(instruction)) return false;
    const auto* bytes = reinterpret_cast<const uint8_t*>(instruction);
    return bytes[0] == LOCK_PREFIX || bytes[(bytes[0] & 0xf0) == REX_PREFIX] == EXCHANGE;
}

bool may_load_early(uint64_t instruction, uint64_t address) {
    return address % PAGE >= PAGE - WIDEST_LOAD && in_libc(instruction);
}

}  // namespace gpuinspect::guard::libc
