#include "debuggers.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "core/spool.h"
#include "guard/guard.h"
#include "parking.h"
#include "pools/cpython.h"

// gdb breaks here, which selects the thread that stopped the program.
EXPORT __attribute__((noipa)) void gpuinspect_stopped() {}

namespace gpuinspect::stop::debuggers {
namespace {

using namespace cpython;

constexpr uintptr_t RED_ZONE = 256, STACK_ROOM = 64 * 1024;

volatile int set_by_gdb;
std::atomic<bool> has_met_gdb, pdb_is_running;
int collectors_socket;
const char* pdb_problem;

void call_pdb() {
    PYTHON(Py_IsInitialized, int (*)());
    PYTHON(PyGILState_Ensure, int (*)());
    PYTHON(PyGILState_Release, void (*)(int));
    PYTHON(PyErr_Fetch, void (*)(Object*, Object*, Object*));
    PYTHON(PyErr_Restore, void (*)(Object, Object, Object));
    PYTHON(PyImport_ImportModule, Object (*)(const char*));
    PYTHON(PyObject_CallMethod, Object (*)(Object, const char*, const char*, ...));
    pdb_problem = "pdb could not be started in this process";
    if (!Py_IsInitialized || !Py_IsInitialized()) return;
    const int gil = PyGILState_Ensure();
    Object raised[3];
    PyErr_Fetch(&raised[0], &raised[1], &raised[2]);
    Object module = PyImport_ImportModule("_gpuinspect_hooks.debugger");
    if (module && drop(PyObject_CallMethod(module, "serve", "yi", Channel::folder(), collectors_socket)))
        pdb_problem = nullptr;
    drop(module);
    PyErr_Restore(raised[0], raised[1], raised[2]);
    PyGILState_Release(gil);
}

// Or a nested signal would start at the top of the alternate stack, over the frames that are waiting there.
void call_pdb_without_alternate_stack() {
    const stack_t none{nullptr, SS_DISABLE, 0};
    stack_t alternate;
    const bool disabled = syscall(SYS_sigaltstack, &none, &alternate) == 0;
    call_pdb();
    if (disabled) syscall(SYS_sigaltstack, &alternate, nullptr);
}

// A handler's alternate stack is too small for Python, which gets the rest of the thread's own.
void call_pdb_with_room(const ucontext_t* interrupted) {
    const uintptr_t top = interrupted ? interrupted->uc_mcontext.gregs[REG_RSP] - RED_ZONE : 0;
    const stack_t* alternate = interrupted ? &interrupted->uc_stack : nullptr;
    if (!alternate || !alternate->ss_size || top - reinterpret_cast<uintptr_t>(alternate->ss_sp) < alternate->ss_size)
        return call_pdb();
    static ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = {reinterpret_cast<void*>(top - STACK_ROOM), 0, STACK_ROOM};  // only its top matters
    there.uc_link = &here;
    makecontext(&there, call_pdb_without_alternate_stack, 0);
    swapcontext(&here, &there);
}

}  // namespace

void await_gdb(const Channel& channel) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // under Yama, only an ancestor could attach otherwise
    const uintptr_t addresses[] = {reinterpret_cast<uintptr_t>(&set_by_gdb),
                                   reinterpret_cast<uintptr_t>(&gpuinspect_stopped)};
    channel.reply(addresses, sizeof addresses);
}

bool gdb_has_attached() { return set_by_gdb; }

void hand_over_to_gdb() {
    if (!set_by_gdb) return;
    set_by_gdb = 0;
    has_met_gdb = true;
    spool::write_gap(
        "after gdb had attached, a guarded page stayed open from a thread's first access to its next CUDA call");
    gpuinspect_stopped();
}

bool is_under_gdb() { return has_met_gdb; }

void show_crash_to_gdb() { gpuinspect_stopped(); }

void run_pdb(const Channel& channel, const ucontext_t* interrupted) {
    Thread& thread = threads::current();
    collectors_socket = channel.descriptor();
    pdb_is_running = true;
    parking::release();   // one of them may have the GIL
    thread.call_depth++;  // what the user looks at is no access of the program's
    call_pdb_with_room(interrupted);
    if (!--thread.call_depth && !thread.stepping && !thread.host_function && !thread.formatting_depth)
        guard::release_holds(thread);
    pdb_is_running = false;
    pdb_problem ? channel.refuse(pdb_problem) : channel.reply(nullptr, 0);
}

bool is_pdb_running() { return pdb_is_running; }

}  // namespace gpuinspect::stop::debuggers
