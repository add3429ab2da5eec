// Records what ends a program early: an uncaught exception of C++ or Python, an abort, or a failed assertion.
// Each is a state of its thread. The payload is the kind of failure, a line break, and the message.
#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdio>
#include <exception>
#include <typeinfo>

#include "process.h"
#include "spool.h"
#include "stacks/stacks.h"
#include "threads.h"

namespace gpuinspect {
namespace {

void* runtime;  // the program's libstdc++. Ours is a hidden copy, which knows nothing of the program's exceptions
std::terminate_handler next_handler;

template <typename Type>
Type from_runtime(const char* symbol) {
    return reinterpret_cast<Type>(dlsym(runtime, symbol));
}

void write_failure(const char* text) {
    Record record = threads::record(Op::THREAD_STATE);
    record.stack = stacks::capture_uncached(nullptr);
    spool::write_text(record, text);
}

void on_abort(const char* assertion) {
    if (!spool::is_open()) return;
    char text[512] = "abort\n";
    if (assertion) snprintf(text, sizeof text, "abort\nassertion failed: %s", assertion);
    write_failure(text);
}

// Null unless the exception is a std::exception.
const char* message_of(const std::type_info& type) {
    // Laid out and returned as std::exception_ptr is.
    struct Thrown {
        void* object;
        ~Thrown() {}
    };
    const auto current = from_runtime<Thrown (*)()>("_ZSt17current_exceptionv");
    const auto* base = from_runtime<const std::type_info*>("_ZTISt9exception");
    void* object = current && base ? current().object : nullptr;
    return object && base->__do_catch(&type, &object, 1) ? static_cast<std::exception*>(object)->what() : nullptr;
}

// Nothing is unwound for an exception that nobody catches, so the stack still leads to the throw.
void on_terminate() {
    const auto current_type = from_runtime<const std::type_info* (*)()>("__cxa_current_exception_type");
    if (const std::type_info* type = spool::is_open() && current_type ? current_type() : nullptr) {
        const char *name = abi::__cxa_demangle(type->name(), nullptr, nullptr, nullptr), *message = message_of(*type);
        char text[2048];
        snprintf(text, sizeof text, "uncaught-exception\n%s%s%s", name ? name : type->name(), message ? ": " : "",
                 message ? message : "");
        write_failure(text);
    }
    next_handler();
}

__attribute__((constructor)) void watch_failures() {
    if (void* watch = dlsym(RTLD_DEFAULT, "gpuinspect_shim_watch_aborts"))
        reinterpret_cast<void (*)(decltype(&on_abort))>(watch)(on_abort);
    if ((runtime = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD)))
        if (const auto set = from_runtime<decltype(&std::set_terminate)>("_ZSt13set_terminatePFvvE"))
            next_handler = set(on_terminate);
    dlerror();
}

}  // namespace
}  // namespace gpuinspect

// The text is as above, with a traceback for its message. A process that dies before its first CUDA call has no spool
// yet, and `even_without_cuda` gives it one.
extern "C" __attribute__((visibility("default"))) void gpuinspect_report_exception(const char* text,
                                                                                   bool even_without_cuda) {
    using namespace gpuinspect;
    if (even_without_cuda && process::start() && !spool::is_open()) process::ensure_spool();
    if (spool::is_open()) spool::write_text(threads::record(Op::THREAD_STATE), text);
}
