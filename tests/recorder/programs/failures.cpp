// Programs that end early, each in its own way.
#include <setjmp.h>
#include <signal.h>

#include <cassert>
#include <stdexcept>

#include "scenario.h"

struct Tag {
    virtual ~Tag() = default;
};
// Its std::exception does not begin where the object does.
struct Diverged : Tag, std::runtime_error {
    using runtime_error::runtime_error;
};

SCENARIO(throws) {
    throw Diverged("the solver diverged");  // @throws
}

SCENARIO(throws_a_number) {
    throw 7;  // @throws_a_number
}

SCENARIO_BEFORE_CUDA(own_terminate_handler) {
    std::set_terminate([] { puts("last words"), exit(4); });
    start_cuda();
    throw std::logic_error("handled");  // @own_terminate_handler
}

SCENARIO(asserts) {
    assert(context == nullptr);  // @asserts
}

SCENARIO(aborts) {
    abort();  // @aborts
}

SCENARIO(crashes) {
    volatile int* volatile nowhere = nullptr;
    *nowhere = 1;  // @crashes
}

SCENARIO(survives_abort) {
    static sigjmp_buf back;
    signal(SIGABRT, [](int) { siglongjmp(back, 1); });
    if (!sigsetjmp(back, 1)) abort();
}

SCENARIO(catches) {
    try {
        throws();
    } catch (const std::exception&) {
    }
}
