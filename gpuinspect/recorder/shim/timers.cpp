// libc runs a timer's function on a thread with SIGSEGV really blocked, where a trap would kill the process.
#include <time.h>

#include "wrapping.h"

namespace gpuinspect::shim {
namespace {

using Function = void (*)(sigval);
constexpr int MOST_FUNCTIONS = 32;
Function functions[MOST_FUNCTIONS];

// One entry point for each function, which leaves the program's value as it is and needs no freeing.
template <int SLOT>
Function entry_point_for(Function function) {
    if constexpr (SLOT == MOST_FUNCTIONS) {
        return function;
    } else {
        const Function known = __sync_val_compare_and_swap(&functions[SLOT], nullptr, function);
        if (known && known != function) return entry_point_for<SLOT + 1>(function);
        return [](sigval value) {
            convert_inherited_mask();
            functions[SLOT](value);
        };
    }
}

}  // namespace
}  // namespace gpuinspect::shim

EXPORT int timer_create(clockid_t clock, sigevent* event, timer_t* timer) noexcept {
    sigevent wrapped;
    if (event && event->sigev_notify == SIGEV_THREAD && event->sigev_notify_function) {
        wrapped = *event;
        wrapped.sigev_notify_function = gpuinspect::shim::entry_point_for<0>(event->sigev_notify_function);
        event = &wrapped;
    }
    return NEXT_VERSION(timer_create, "GLIBC_2.3.3")(clock, event, timer);
}
