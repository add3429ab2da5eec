#include "torch_roles.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "blocks.h"
#include "core/intern.h"
#include "core/threads.h"
#include "cpython.h"
#include "stacks/python_stacks.h"

namespace gpuinspect::torch_roles {
namespace {

using namespace cpython;

// The first changes of phase are when a model reaches the GPU and an optimizer makes its state.
constexpr int CHANGES_WITH_CENSUS = 32;
constexpr uint64_t LEAST_PAUSE_NS = 500'000'000, PAUSE_PER_CENSUS_TIME = 200;
constexpr size_t REMEMBERED_NODES = 1 << 16;

struct Hooks {
    const void *call_code, *move_code, *step_code;
    Object census, name_modules, label_gradients, run_backward, set_eval_frame;
} hooks;

struct AutogradNode {
    void *methods, *itself[2];
    uint64_t sequence_number;
};
uint64_t (*next_sequence_number)();
std::shared_ptr<AutogradNode> (*current_node)();
std::atomic<uint64_t> modules_of_nodes[REMEMBERED_NODES];  // each is a sequence number and a name

std::mutex& names_mutex = *new std::mutex;
auto& module_names = *new std::unordered_map<const void*, uint32_t>;

std::atomic<bool> is_call_pending, is_census_due;
std::atomic<uint64_t> next_census;
std::atomic<int> phase_changes, backward_passes;
thread_local int own_backward_passes;

struct Frames {
    uint16_t phase = 0;
    uint32_t module = 0;  // the innermost that has a name
    bool is_in_module = false;
};

uint32_t name_of(const void* module) {
    const std::lock_guard held(names_mutex);
    const auto found = module_names.find(module);
    return found == module_names.end() ? 0 : found->second;
}

Frames read_frames() {
    Frames frames;
    auto visit = [](void* context, const void* code, const void* self) {
        Frames& own = *static_cast<Frames*>(context);
        if (code == hooks.step_code) own.phase |= IN_OPTIMIZER;
        if (code == hooks.call_code) own.phase |= IN_FORWARD;
        if (code != hooks.call_code && code != hooks.move_code) return;
        own.is_in_module = true;
        if (!own.module) own.module = name_of(self);
    };
    python::visit_frames(visit, &frames);
    if (own_backward_passes || stacks::is_autograd_thread()) frames.phase |= IN_BACKWARD;
    return frames;
}

// An operator makes its autograd node before it allocates its result.
void remember_node(uint32_t module) {
    const uint64_t number = uint32_t(next_sequence_number() - 1);
    auto& slot = modules_of_nodes[number % REMEMBERED_NODES];
    if (slot >> 32 != number || !slot) slot = number << 32 | module;
}

uint32_t module_of_current_node() {
    const auto node = current_node();
    const uint64_t slot = node ? modules_of_nodes[node->sequence_number % REMEMBERED_NODES].load() : 0;
    return node && slot >> 32 == node->sequence_number ? uint32_t(slot) : 0;
}

// torch.compile takes over every Python frame that starts while it is active, and must not see ours.
bool call_uncompiled(Object function) {
    PYTHON(PyErr_Fetch, void (*)(Object*, Object*, Object*));
    PYTHON(PyErr_Restore, void (*)(Object, Object, Object));
    PYTHON(_Py_NoneStruct, Object);
    const Object compiler = call(hooks.set_eval_frame, _Py_NoneStruct);
    if (!compiler) return false;
    const bool succeeded = drop(call(function));
    Object error[3];
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    drop(call(hooks.set_eval_frame, compiler));
    drop(compiler);
    PyErr_Restore(error[0], error[1], error[2]);
    return succeeded;
}

int ask_python(void*) {
    is_call_pending = false;
    if (!blocks::is_recording()) return 0;
    if (!is_census_due.exchange(false)) return call_uncompiled(hooks.name_modules) ? 0 : -1;
    const uint64_t began = spool::now();
    const bool succeeded = call_uncompiled(hooks.census);
    next_census = began + std::max(LEAST_PAUSE_NS, (spool::now() - began) * PAUSE_PER_CENSUS_TIME);
    return succeeded ? 0 : -1;
}

// It is native, so that no traceback has a frame of ours.
Object run_backward(Object, Object arguments, Object keywords) {
    PYTHON(PyObject_Call, Object (*)(Object, Object, Object));
    PYTHON(PyErr_Fetch, void (*)(Object*, Object*, Object*));
    PYTHON(PyErr_Restore, void (*)(Object, Object, Object));
    if (!blocks::is_recording() || own_backward_passes || stacks::is_autograd_thread())
        return PyObject_Call(hooks.run_backward, arguments, keywords);
    stacks::lend_to_autograd_threads();
    own_backward_passes++, backward_passes++;
    Object result = PyObject_Call(hooks.run_backward, arguments, keywords), error[3];
    own_backward_passes--;
    if (--backward_passes) return result;  // another thread's is still writing gradients
    stacks::end_loan();
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    if (!call_uncompiled(hooks.label_gradients) && result) {
        drop(result);
        return nullptr;
    }
    PyErr_Restore(error[0], error[1], error[2]);
    spool::write(threads::record(Op::BACKWARD_END));
    return result;
}

// The main thread runs it between two bytecodes, as it would a signal's handler.
void add_pending_call() {
    PYTHON(Py_AddPendingCall, int (*)(int (*)(void*), void*));
    PYTHON(Py_IsInitialized, int (*)());
    if (hooks.census && Py_IsInitialized() && !is_call_pending.exchange(true) && Py_AddPendingCall(ask_python, nullptr))
        is_call_pending = false;
}

}  // namespace

void request_census() {
    is_census_due = true;
    add_pending_call();
}

void add_phase_and_module(Record& block) {
    if (!hooks.census) return;
    const Frames frames = read_frames();
    block.flags |= frames.phase;
    static thread_local uint16_t last_phase;
    const bool has_changed =
        std::exchange(last_phase, frames.phase) != frames.phase && phase_changes < CHANGES_WITH_CENSUS;
    phase_changes += has_changed;
    if (has_changed) request_census();
    if (block.op != Op::BLOCK_ALLOCATE) return;
    if (block.start > next_census && !(frames.phase & IN_BACKWARD)) request_census();
    if (frames.is_in_module && !frames.module) add_pending_call();
    block.value = frames.module;
    if (current_node && frames.phase & IN_FORWARD && !(frames.phase & IN_BACKWARD)) remember_node(frames.module);
    if (current_node && frames.phase & IN_BACKWARD && !frames.module) block.value = module_of_current_node();
}

}  // namespace gpuinspect::torch_roles

using namespace gpuinspect;
using namespace gpuinspect::torch_roles;

// The first three are code objects. Returns what is to stand in for `run_backward`.
EXPORT Object gpuinspect_watch_training(Object call_code, Object move_code, Object step_code, Object census,
                                        Object name_modules, Object label_gradients, Object run_backward,
                                        Object set_eval_frame) {
    constexpr int ARGUMENTS_AND_KEYWORDS = 3;
    static MethodDefinition definition{"run_backward",
                                       reinterpret_cast<Method>(reinterpret_cast<void*>(torch_roles::run_backward)),
                                       ARGUMENTS_AND_KEYWORDS};
    hooks = {keep(call_code),    keep(move_code),       keep(step_code),    keep(census),
             keep(name_modules), keep(label_gradients), keep(run_backward), keep(set_eval_frame)};
    return new_function(definition, nullptr);
}

EXPORT void gpuinspect_watch_autograd_nodes(uint64_t (*peek)(), void* get_current_node) {
    next_sequence_number = peek;
    current_node = reinterpret_cast<decltype(current_node)>(get_current_node);
}

EXPORT void gpuinspect_take_last_census() {
    if (blocks::is_recording()) call_uncompiled(hooks.census);
}

EXPORT uint32_t gpuinspect_intern(const char* text) { return blocks::is_recording() ? intern::name(text) : 0; }

EXPORT void gpuinspect_name_module(const void* module, uint32_t name) {
    const std::lock_guard held(names_mutex);
    module_names[module] = name;
}

// A weak reference's callback.
EXPORT void gpuinspect_forget_module(const void* module, Object) {
    if (process::is_forked_child()) return;  // another thread may have held the lock
    const std::lock_guard held(names_mutex);
    module_names.erase(module);
}

// Four words for each tensor: its address, its role, and the ids of its description and its module.
EXPORT void gpuinspect_label_tensors(const uint64_t* words, uint64_t count) {
    if (!blocks::is_recording()) return;
    Record record = threads::record(Op::TENSOR);
    for (; count >= 4; count -= 4, words += 4) {
        record.address = words[0], record.handle = words[1], record.api = words[2], record.value = words[3];
        spool::write(record);
    }
}
