// The runtime is mostly linked statically, so its functions cannot be wrapped. They get a breakpoint instead: `hlt`,
// because one byte is replaced safely while other threads run, and the shim never lets its SIGSEGV be blocked.
#include "late_calls.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <string_view>

#include "calls.h"
#include "core/intern.h"
#include "core/process.h"
#include "core/spool.h"
#include "guard/guard.h"
#include "stacks/stacks.h"

namespace gpuinspect::late_calls {
namespace {

constexpr uint8_t HALT = 0xF4;
constexpr int UNLOADING = 4;
// What destructors call. Each takes at most six arguments, all of them in integer registers.
constexpr const char* NAMES[] = {
    "cudaFree",           "cudaFreeHost",          "cudaFreeAsync",         "cudaFreeArray",
    "cudaHostUnregister", "cudaStreamDestroy",     "cudaStreamSynchronize", "cudaEventDestroy",
    "cudaGraphDestroy",   "cudaGraphExecDestroy",  "cudaEventSynchronize",  "cudaDestroyTextureObject",
    "cudaMemcpy",         "cudaDeviceSynchronize", "cudaMemcpyAsync",       "cudaMemPoolDestroy",
};

constexpr const char* INSTALLED[] = {
    "-packages/",   "/lib/x86_64",  "/lib64/",      "/lib/python", "/libgpuinspect", "/libcuda.so",
    "/libcupti",    "/libcublas",   "/libcudnn",    "/libcufft",   "/libcufile",     "/libcurand",
    "/libcusolver", "/libcusparse", "/libcutensor", "/libnvidia",  "/libnvrtc",      "/libnvJitLink",
};

struct Breakpoint {
    volatile uint8_t* code;
    uint8_t original;
    const char* name;
};
Breakpoint breakpoints[256];
std::atomic<size_t> count;

void add(uint64_t address, const char* name) {
    auto* const code = reinterpret_cast<volatile uint8_t*>(address);
    if (count == std::size(breakpoints) ||
        syscall(SYS_mprotect, guard::page_floor(address), guard::PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) ||
        *code == HALT)
        return;
    breakpoints[count] = {code, *code, name};
    count++;
    *code = HALT;
}

void add_functions(std::string_view file, uint64_t load_bias) {
    auto fits = [&](uint64_t offset, uint64_t size) { return offset <= file.size() && size <= file.size() - offset; };
    const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(file.data());
    if (!fits(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr))) return;
    const auto* const sections = reinterpret_cast<const Elf64_Shdr*>(file.data() + header.e_shoff);
    for (const Elf64_Shdr* table = sections; table < sections + header.e_shnum; table++) {
        if ((table->sh_type != SHT_SYMTAB && table->sh_type != SHT_DYNSYM) || table->sh_link >= header.e_shnum)
            continue;
        const Elf64_Shdr& strings = sections[table->sh_link];
        if (!fits(table->sh_offset, table->sh_size) || !fits(strings.sh_offset, strings.sh_size)) continue;
        const std::string_view names = file.substr(strings.sh_offset, strings.sh_size);
        const auto* const symbols = reinterpret_cast<const Elf64_Sym*>(file.data() + table->sh_offset);
        for (const Elf64_Sym* symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol; symbol++) {
            if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || !symbol->st_shndx || symbol->st_name >= names.size())
                continue;
            std::string_view name = names.substr(symbol->st_name);
            if (name.substr(0, 4) != "cuda") continue;
            name = name.substr(0, name.find('\0'));
            if (const auto known = std::find(std::begin(NAMES), std::end(NAMES), name); known != std::end(NAMES))
                add(load_bias + symbol->st_value, *known);
        }
    }
}

// The file must still be the one that was loaded, or its symbols would point anywhere.
bool is_loaded_from(std::string_view file, const dl_phdr_info& module) {
    const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(file.data());
    auto is_same = [&](uint64_t offset, uint64_t address, uint64_t size) {
        return offset < file.size() &&
               file.substr(offset, size) == std::string_view(reinterpret_cast<const char*>(address), size);
    };
    bool same = is_same(header.e_phoff, uint64_t(module.dlpi_phdr), module.dlpi_phnum * sizeof(Elf64_Phdr));
    for (const auto* segment = module.dlpi_phdr; segment < module.dlpi_phdr + module.dlpi_phnum; segment++)
        if (segment->p_type == PT_NOTE)  // which holds the build's id
            same = same && is_same(segment->p_offset, module.dlpi_addr + segment->p_vaddr, segment->p_filesz);
    return same;
}

// An installed library's late calls are not the user's to fix, and under Python those are all that use libcudart.
bool may_hold_users_runtime(std::string_view path) {
    auto has = [&](std::string_view part) { return path.find(part) != path.npos; };
    if (has("/libcudart.so")) return !dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    return std::none_of(std::begin(INSTALLED), std::end(INSTALLED), has);
}

int watch_module(dl_phdr_info* module, size_t, void*) {
    if (!may_hold_users_runtime(module->dlpi_name)) return 0;
    const int file = open(module->dlpi_name[0] ? module->dlpi_name : "/proc/self/exe", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    struct stat status;
    const size_t size = fstat(file, &status) ? 0 : status.st_size;
    void* const bytes = size > sizeof(Elf64_Ehdr) ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
    close(file);
    if (bytes == MAP_FAILED) return 0;
    if (const std::string_view image(static_cast<const char*>(bytes), size); is_loaded_from(image, *module))
        add_functions(image, module->dlpi_addr);
    munmap(bytes, size);
    return 0;
}

// Runs in the place of the function, with its arguments and its return address.
int call_and_record(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f) {
    const Breakpoint& breakpoint = breakpoints[threads::current().breakpoint];
    const uint32_t failures = threads::current().failures;
    *breakpoint.code = breakpoint.original;
    using Function = int (*)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
    const int result = reinterpret_cast<Function>(const_cast<uint8_t*>(breakpoint.code))(a, b, c, d, e, f);
    *breakpoint.code = HALT;
    // Some late calls still reach the driver, and are on record from there.
    if (result != UNLOADING || threads::current().call_depth || threads::current().failures != failures) return result;
    const int saved_errno = errno;
    const calls::OwnCalls own;
    Record record = threads::record(Op::OTHER_CALL);
    record.api = intern::constant_name(breakpoint.name);
    record.result = result;
    record.address = a;
    record.stack = stacks::capture_uncached(nullptr);
    spool::write(record);
    errno = saved_errno;
    return result;
}

}  // namespace

void watch() {
    if (!guard::is_active() || process::is_forked_child()) return;
    const calls::OwnCalls own;
    dl_iterate_phdr(watch_module, nullptr);
    // A destructor may free the alternate stack without saying so, and the signal would be delivered there.
    const stack_t none{nullptr, SS_DISABLE, 0};
    if (count) syscall(SYS_sigaltstack, &none, nullptr);
}

bool divert(ucontext_t* context) {
    greg_t& instruction = context->uc_mcontext.gregs[REG_RIP];
    for (size_t i = 0; i < count; i++) {
        if (instruction != reinterpret_cast<greg_t>(breakpoints[i].code)) continue;
        threads::current().breakpoint = i;
        instruction = reinterpret_cast<greg_t>(call_and_record);
        return true;
    }
    return false;
}

}  // namespace gpuinspect::late_calls
