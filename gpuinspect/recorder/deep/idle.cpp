#include "idle.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "cuda/decode/kernels.h"
#include "cuda/driver.h"

namespace gpuinspect::deep::idle {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Kernels on one stream that were given no host memory are hardly waiting for the host, however long they take.
constexpr Clock::duration LONG_PATIENCE = 30s, SHORT_PATIENCE = 1s, POLL_PERIOD = 50us;
constexpr Clock::duration GLANCE = 500us, URGENT_GLANCE = 50ms;  // all that a pause allows
constexpr int FIRST_PAUSE = 4, LONGEST_PAUSE = 256;

struct Gate {
    CUcontext context;
    std::mutex mutex;
    std::condition_variable changed;
    int queuing = 0;  // threads that are in such a call
    bool is_closed = false;
    uint64_t stream = 0;          // of the latest work
    bool may_await_host = false;  // some work so far might
    // These belong to the thread that has closed the gate.
    CUevent all_work = nullptr;
    bool is_stuck = false;  // behind that event, as last recorded
    Clock::time_point next_wait;
    Clock::duration patience = SHORT_PATIENCE;  // it grows, in case the work was only slow
    int pause = FIRST_PAUSE;                    // after a wait in vain, none for this many times as long
};

struct State {
    std::mutex mutex, capturing;
    std::map<CUcontext, std::shared_ptr<Gate>> gates;
    int captures = 0;
};
State& state = *new State;
thread_local std::shared_ptr<Gate>* entered;

std::shared_ptr<Gate> gate_of(CUcontext context) {
    const std::lock_guard held(state.mutex);
    std::shared_ptr<Gate>& gate = state.gates[context];
    if (!gate) (gate = std::make_shared<Gate>())->context = context;
    return gate;
}

bool may_hold_up_stream(const Operation& operation) {
    const Op op = operation.record.op;
    return op == Op::LAUNCH || op == Op::HOST_FUNCTION || op == Op::STREAM_WAIT_EVENT || op == Op::STREAM_WAIT_UNKNOWN;
}

enum class Outcome { DONE, BUSY, REFUSED };

// Runs the action if all that the event stands for is over.
Outcome try_action(Gate& gate, bool records, const std::function<void()>& action) {
    static const auto query = reinterpret_cast<decltype(&cuEventQuery)>(driver::look_up("cuEventQuery"));
    const std::lock_guard no_new_capture(state.capturing);
    if (state.captures > 0) return Outcome::REFUSED;
    if (!gate.all_work && !QUERY(cuEventCreate, &gate.all_work, CU_EVENT_DISABLE_TIMING)) return Outcome::REFUSED;
    if (records && !QUERY(cuCtxRecordEvent, gate.context, gate.all_work)) return Outcome::REFUSED;
    const CUresult result = query(gate.all_work);
    if (result != CUDA_SUCCESS) return result == CUDA_ERROR_NOT_READY ? Outcome::BUSY : Outcome::REFUSED;
    action();
    return Outcome::DONE;
}

Outcome poll(Gate& gate, Clock::time_point deadline, const std::function<void()>& action) {
    // Work that has outlasted one wait gets no other.
    if (gate.is_stuck && try_action(gate, false, [] {}) != Outcome::DONE) return Outcome::REFUSED;
    Outcome outcome = try_action(gate, true, action);
    while (outcome == Outcome::BUSY && Clock::now() < deadline) {
        std::this_thread::sleep_for(POLL_PERIOD);
        outcome = try_action(gate, false, action);
    }
    gate.is_stuck = outcome == Outcome::BUSY;
    return outcome;
}

}  // namespace

void enter(CUcontext context) {
    entered = new std::shared_ptr(gate_of(context));
    Gate& gate = **entered;
    std::unique_lock held(gate.mutex);
    gate.changed.wait(held, [&] { return !gate.is_closed; });
    gate.queuing++;
}

void enter(Call& call, CUcontext context) {
    if (entered || std::none_of(call.operations.begin(), call.operations.end(), may_hold_up_stream)) return;
    enter(context);
    Gate& gate = **entered;
    const bool may_await_host = std::any_of(call.operations.begin(), call.operations.end(), [](const Operation& next) {
        if (next.record.op == Op::LAUNCH) return kernels::has_host_argument(next);
        return may_hold_up_stream(next) && !(next.record.op == Op::STREAM_WAIT_EVENT && next.record.flags & NODE);
    });
    const uint64_t stream = call.first().stream;
    const std::lock_guard held(gate.mutex);
    gate.may_await_host |= may_await_host || (gate.stream && gate.stream != stream) || stream == PER_THREAD_STREAM;
    gate.stream = stream;
}

void leave() {
    const std::unique_ptr<std::shared_ptr<Gate>> owned(std::exchange(entered, nullptr));
    if (!owned) return;
    Gate& gate = **owned;
    const std::lock_guard held(gate.mutex);
    if (!--gate.queuing) gate.changed.notify_all();
}

bool run_when_idle(bool is_urgent, const std::function<void()>& action) {
    Gate& gate = **entered;
    std::unique_lock held(gate.mutex);
    if (!--gate.queuing) gate.changed.notify_all();
    gate.changed.wait(held, [&] { return !gate.is_closed; });
    gate.is_closed = true;
    const Clock::time_point start = Clock::now();
    const bool is_pausing = start < gate.next_wait;
    const Clock::duration glance = is_urgent ? URGENT_GLANCE : GLANCE;
    const auto deadline = start + (is_pausing ? glance : gate.may_await_host ? gate.patience : LONG_PATIENCE);
    Outcome outcome = Outcome::BUSY;
    if (gate.changed.wait_until(held, deadline, [&] { return !gate.queuing; })) {
        held.unlock();
        outcome = poll(gate, deadline, action);
        held.lock();
    }
    if (outcome == Outcome::BUSY && !is_pausing) {
        gate.next_wait = Clock::now() + gate.pause * (deadline - start);
        gate.pause = std::min(gate.pause * FIRST_PAUSE, LONGEST_PAUSE);
        gate.patience = std::min(2 * gate.patience, LONG_PATIENCE);
    }
    gate.is_closed = false;
    gate.queuing++;
    gate.changed.notify_all();
    return outcome == Outcome::DONE;
}

void count_captures(int change) {
    const std::lock_guard held(state.capturing);
    state.captures += change;
}

void forget_context(CUcontext context) {
    const std::lock_guard held(state.mutex);
    state.gates.erase(context);
}

}  // namespace gpuinspect::deep::idle
