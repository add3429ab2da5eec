// A program sizes its alternate signal stack for its own handlers. Unwinding needs more, so it runs elsewhere.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "wrapping.h"

// Calls function(argument) with the stack pointer at `top`. The unwinder finds its way back through rbp.
extern "C" void gpuinspect_call_on_stack(void* argument, void (*function)(void*), char* top);
asm(R"(
    .pushsection .text
    .type gpuinspect_call_on_stack, @function
gpuinspect_call_on_stack:
    .cfi_startproc
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    mov %rdx, %rsp
    call *%rsi
    leave
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
    .popsection
)");

namespace gpuinspect::shim {
namespace {

constexpr size_t NEEDED_BYTES = 32 * 1024, SPARE_BYTES = 128 * 1024;

char* idle_stack;

struct Job {
    void (*function)(void*);
    void* argument;
};

void run_without_alternate_stack(void* raw_job) {
    // Or a nested signal would start at the top of the alternate stack, over the frames that are waiting there.
    const stack_t none{nullptr, SS_DISABLE, 0};
    stack_t alternate;
    const bool disabled = syscall(SYS_sigaltstack, &none, &alternate) == 0;
    const Job& job = *static_cast<Job*>(raw_job);
    job.function(job.argument);
    if (disabled) syscall(SYS_sigaltstack, &alternate, nullptr);
}

}  // namespace

void run_with_room(const ucontext_t* context, void (*function)(void*), void* argument) {
    Job job{function, argument};
    const size_t room = reinterpret_cast<uintptr_t>(&job) - reinterpret_cast<uintptr_t>(context->uc_stack.ss_sp);
    if (room >= context->uc_stack.ss_size || room >= NEEDED_BYTES) return function(argument);

    char* stack = __atomic_exchange_n(&idle_stack, nullptr, __ATOMIC_ACQUIRE);
    if (!stack)
        stack = reinterpret_cast<char*>(
            syscall(SYS_mmap, nullptr, SPARE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1L, 0L));
    if (stack == MAP_FAILED) return function(argument);
    gpuinspect_call_on_stack(&job, run_without_alternate_stack, stack + SPARE_BYTES);
    if (char* surplus = __atomic_exchange_n(&idle_stack, stack, __ATOMIC_ACQ_REL))
        syscall(SYS_munmap, surplus, SPARE_BYTES);
}

}  // namespace gpuinspect::shim
