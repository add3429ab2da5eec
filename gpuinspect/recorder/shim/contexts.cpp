// Switching to a context gives its signal mask straight to the kernel, where SIGSEGV must never be blocked.
#include <ucontext.h>

#include "wrapping.h"

using namespace gpuinspect::shim;

// Each wrapper jumps to libc's function and leaves no frame: a saved context may be resumed after the call has
// returned, and makecontext takes any number of arguments. `context` is the register that holds the one to convert.
#define WRAP(name, context)                                                               \
    extern "C" __attribute__((used)) void* gpuinspect_before_##name(ucontext_t* target) { \
        convert_in_place(&target->uc_sigmask);                                            \
        return reinterpret_cast<void*>(NEXT(name));                                       \
    }                                                                                     \
    asm(".pushsection .text; .globl " #name "; .type " #name ", @function; " #name        \
        ":"                                                                               \
        ".cfi_startproc; endbr64;"                                                        \
        "push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax;"      \
        ".cfi_adjust_cfa_offset 56;"                                                      \
        "mov " context ", %rdi; call gpuinspect_before_" #name                            \
        "; mov %rax, %r11;"                                                               \
        "pop %rax; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi;"             \
        ".cfi_adjust_cfa_offset -56;"                                                     \
        "jmp *%r11; .cfi_endproc; .popsection");

WRAP(setcontext, "%rdi")
WRAP(swapcontext, "%rsi")
WRAP(makecontext, "%rdi")  // libc switches to a context's successor by itself
