// printf passes a long "%s" straight to the kernel, from inside libc. It measures the string first, so the pages
// that trap meanwhile are kept open until it returns.
#include <stdarg.h>
#include <stdio.h>

#include "wrapping.h"

using namespace gpuinspect::shim;

#define LIST(...) __VA_ARGS__
#define WRAP(name, with_list, parameters, arguments)              \
    EXPORT int with_list(LIST parameters, va_list list) {         \
        const auto* attached = hooks;                             \
        if (attached) attached->begin_formatting();               \
        const int result = NEXT(with_list)(LIST arguments, list); \
        if (attached) attached->end_formatting();                 \
        return result;                                            \
    }                                                             \
    EXPORT int name(LIST parameters, ...) {                       \
        va_list list;                                             \
        va_start(list, format);                                   \
        const int result = with_list(LIST arguments, list);       \
        va_end(list);                                             \
        return result;                                            \
    }

// clang-format off
WRAP(fprintf, vfprintf, (FILE* file, const char* format), (file, format))
WRAP(dprintf, vdprintf, (int file, const char* format), (file, format))
WRAP(__printf_chk, __vprintf_chk, (int level, const char* format), (level, format))
WRAP(__fprintf_chk, __vfprintf_chk, (FILE* file, int level, const char* format), (file, level, format))
WRAP(__dprintf_chk, __vdprintf_chk, (int file, int level, const char* format), (file, level, format))
// clang-format on

// stdio.h defines vprintf inline, so ours needs another name in C++.
EXPORT int print_list(const char* format, va_list list) __asm__("vprintf");
int print_list(const char* format, va_list list) { return vfprintf(stdout, format, list); }

EXPORT int printf(const char* format, ...) {
    va_list list;
    va_start(list, format);
    const int result = vfprintf(stdout, format, list);
    va_end(list);
    return result;
}
