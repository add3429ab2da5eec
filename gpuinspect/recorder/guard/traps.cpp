// What happens when the host touches a guarded page: record it, open the page, step over the one instruction with
// the CPU's trap flag, and close the page again. Nothing here allocates.
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "core/intern.h"
#include "core/readable.h"
#include "core/spool.h"
#include "cuda/handles.h"
#include "cuda/late_calls.h"
#include "guard.h"
#include "libc.h"
#include "stacks/stacks.h"
#include "stop/debuggers.h"
#include "stop/stop.h"

namespace gpuinspect::guard {
namespace {

constexpr greg_t TRAP_FLAG = 0x100, WRITE_FAULT = 2, FETCH_FAULT = 16;
constexpr uint64_t CALL_HOLD_BYTES = 128 * 1024;
constexpr int MOST_HANDLED_FAULTS = 64;  // some runtimes fault on purpose, all the time

constexpr uint64_t signal_bit(int signal) { return 1ull << (signal - 1); }
// The signals that an instruction can raise itself, and the shim's stand-in for SIGSEGV.
constexpr uint64_t SYNCHRONOUS = signal_bit(SIGSEGV) | signal_bit(SIGBUS) | signal_bit(SIGFPE) | signal_bit(SIGILL) |
                                 signal_bit(SIGTRAP) | signal_bit(SIGSTKFLT);

uint64_t& kernel_mask(ucontext_t* context) { return *reinterpret_cast<uint64_t*>(&context->uc_sigmask); }

void begin_step(Thread& thread, ucontext_t* context) {
    // The same instruction, on a second page. A step that a handler jumped out of has lost its flag.
    if (thread.stepping && context->uc_mcontext.gregs[REG_EFL] & TRAP_FLAG) return;
    thread.stepping = true;
    thread.mask_before_step = kernel_mask(context);
    kernel_mask(context) = (kernel_mask(context) | ~SYNCHRONOUS) & ~signal_bit(SIGTRAP);
    context->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
}

void end_step(Thread& thread, ucontext_t* context) {
    thread.stepping = false;
    kernel_mask(context) = thread.mask_before_step;
    context->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
    if (thread.written_address) {
        const Lock held;
        if (Region* region = find_region(thread.written_address, thread.written_address + 1))
            region->note_store(thread.written_address, thread.bytes_before_store);
        thread.written_address = 0;
    }
    release_holds(thread);
}

// The page stays open until the thread's next CUDA call.
void cancel_step(Thread& thread, ucontext_t* context) {
    thread.stepping = false;
    kernel_mask(context) = thread.mask_before_step;
    context->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
    if (const uint64_t written = std::exchange(thread.written_address, 0)) {
        const Lock held;
        if (Region* region = find_region(written, written + 1)) region->lose_sight();
    }
}

void write_access(Record record, const Observation& seen, const ucontext_t* context = nullptr) {
    if (seen.has_baseline) record.flags |= HAS_BASELINE;
    if (seen.baseline_doubtful) record.flags |= DOUBTFUL;
    record.handle = seen.access_id;
    record.value = threads::current().host_function;
    spool::write(record, &seen.bytes, sizeof seen.bytes);
    if (stop::switches) stop::pass({stop::Moment::HOST_ACCESS, record.stack, record.api, false, false, context});
}

// False if the address is on no page of ours.
bool let_through(Thread& thread, uint64_t address, bool writes, ucontext_t* context) {
    Record record = threads::record(Op::HOST_ACCESS);
    Observation seen{};
    const uint64_t instruction = context->uc_mcontext.gregs[REG_RIP];
    const bool stays_open = thread.formatting_depth || (stop::switches && stop::debuggers::is_under_gdb());
    {
        const Lock held;
        Region* region = find_region(address, address + 1);
        if (!region || !region->pages.contains(address) || region->pages.is_open_for_good()) return false;
        const Level level = region->pages.at(address).level;
        if (level == Level::OPEN || (level == Level::READ_ONLY && !writes)) return false;
        const char* gap = thread.hold_count == Thread::MOST_HOLDS
                              ? "host accesses to one buffer were not watched: one call touched too many guarded pages"
                          : libc::takes_a_lock(instruction)
                              ? "host accesses to one buffer were not watched: it holds a mutex or a semaphore"
                              : nullptr;
        if (gap) {
            region->give_up();
            spool::write_gap(gap);
            return true;
        }
        Hold& hold = thread.holds[thread.hold_count++];
        const uint64_t call_hold_end =
            thread.hold_count > Thread::MOST_HOLDS / 2 ? region->pages.end() : address + CALL_HOLD_BYTES;
        if (thread.call_depth) {
            // The driver reads small upload sources itself. That is no host access.
            hold = region->hold(address, call_hold_end, writes);
            if (writes) region->lose_sight();
            return true;
        }
        if (thread.host_function) {
            // Later work of the stream usually claims this very buffer, so one look per buffer has to do.
            hold = region->hold(region->pages.begin(), region->pages.end(), true);
            region->lose_sight();
        } else {
            hold = region->hold(address, stays_open ? call_hold_end : address + 1, writes);
            if (writes && stays_open) region->lose_sight();
        }
        if (writes || !libc::may_load_early(instruction, address) || region->gpu_may_write(address | (PAGE - 1)))
            region->observe(address, address + 1, writes, thread.id, seen);
        if (!thread.host_function && !stays_open) {
            if (writes && !thread.written_address) {
                thread.written_address = address;
                region->read(address, thread.bytes_before_store, EVIDENCE_BYTES);
            }
            region->spend_step(address, writes);
            begin_step(thread, context);
        }
    }
    if (!seen.conflicts) return true;
    read_if_mapped(instruction, seen.bytes.instruction, INSTRUCTION_BYTES);
    record.flags = writes ? WRITE : 0;
    record.address = address;
    record.stack = stacks::capture_uncached(context);
    write_access(record, seen, context);
    if (stop::switches && thread.stepping && stop::debuggers::is_under_gdb()) cancel_step(thread, context);
    return true;
}

void write_segfault(Thread& thread, uint64_t address, bool writes, bool fatal, const ucontext_t* context) {
    static std::atomic<int> handled;
    if (!spool::is_open() || (!fatal && handled++ >= MOST_HANDLED_FAULTS)) return;
    Record record = threads::record(Op::SEGFAULT);
    record.flags = (writes ? WRITE : 0) | (fatal ? FATAL : 0);
    record.address = address;
    if (const Record* call = thread.open_call) {
        record.flags |= call->flags & RUNTIME;
        record.api = call->api;
        record.stack = call->stack;
        record.source = call->source;
        record.size = call->size;
        record.handle = uint64_t(call->op);
    } else if (!(context->uc_mcontext.gregs[REG_ERR] & FETCH_FAULT)) {  // nothing unwinds from a wild jump
        record.stack = stacks::capture_uncached(context);
        handles::check_crash(context, record);
    }
    spool::write(record);
    if (stop::switches && fatal && !(context->uc_mcontext.gregs[REG_ERR] & FETCH_FAULT))
        stop::pass({stop::Moment::CRASH, 0, 0, false, false, context});
}

bool on_segv(siginfo_t* info, ucontext_t* context, bool fatal) {
    Thread& thread = threads::current();
    if (thread.unwinding_escape) __builtin_longjmp(thread.unwinding_escape, 1);
    if (late_calls::divert(context)) return true;
    const auto address = reinterpret_cast<uint64_t>(info->si_addr);
    const bool writes = context->uc_mcontext.gregs[REG_ERR] & WRITE_FAULT;
    const bool forbidden = info->si_code == SEGV_ACCERR || info->si_code == SEGV_PKUERR;
    if (info->si_code == SEGV_PKUERR && grant_read_key(info->si_pkey, context)) return true;
    if (forbidden && may_be_guarded(address, address + 1)) {
        if (holds_lock()) {
            // One of the program's signal handlers interrupted the guard itself.
            if (force_open(address)) return true;
        } else if (let_through(thread, address, writes, context)) {
            return true;
        }
        // Another thread may have opened the page since the fault. A real fault simply comes again.
        if (thread.retried_epoch != opening_epoch()) {
            thread.retried_epoch = opening_epoch();
            return true;
        }
    }
    if (thread.stepping) end_step(thread, context);
    write_segfault(thread, address, writes, fatal, context);
    return false;
}

bool on_trap(siginfo_t*, ucontext_t* context) {
    Thread& thread = threads::current();
    if (!thread.stepping) return false;
    end_step(thread, context);
    return true;
}

void abandon(const void* buffer, size_t size) {
    auto from = reinterpret_cast<uint64_t>(buffer);
    const uint64_t to = from + size;
    const Thread& thread = threads::current();
    if (!may_be_guarded(from, to) || holds_lock() || thread.call_depth) return;
    const Lock held;
    while (Region* region = from < to ? find_region(from, to) : nullptr) {
        if (!region->pages.is_open_for_good())
            spool::write_gap(
                "host accesses to one buffer were not watched: the program protects it, or gives it to "
                "asynchronous or scattered I/O");
        region->give_up();
        from = std::max(region->base + region->size, region->pages.end());
    }
}

bool open_buffer(const void* buffer, size_t size, bool written, const char* call, Hold* hold) {
    auto from = reinterpret_cast<uint64_t>(buffer);
    const uint64_t to = from + size;
    Thread& thread = threads::current();
    if (!may_be_guarded(from, to) || holds_lock() || !spool::is_open()) return false;
    Observation seen{};
    Record record;
    uint64_t region_end;
    {
        const Lock held;
        Region* region = find_region(from, to);
        if (!region) return false;
        from = std::max(from, region->base);
        region_end = std::max(region->base + region->size, region->pages.end());
        record = threads::record(Op::HOST_ACCESS);
        // Held even if nothing is in flight now: the call may block until something is.
        *hold = region->hold(from, std::min(to, region_end), written);
        if (written) region->lose_sight();
        if (!thread.call_depth) region->observe(from, to, written, thread.id, seen);
    }
    if (to > region_end) abandon(reinterpret_cast<const void*>(region_end), to - region_end);
    if (!seen.conflicts) return true;
    record.flags = SYSTEM_CALL | (written ? WRITE : 0);
    record.api = intern::constant_name(call);
    record.address = from;
    record.size = to - from;
    record.stack = stacks::capture_uncached(nullptr);
    write_access(record, seen);
    return true;
}

void close_buffer(const Hold* hold) {
    const Lock held;
    Region* region = find_region(hold->begin, hold->end);
    if (!region || region->id != hold->region) return;
    if (hold->written) region->lose_sight();
    region->release(*hold);
}

void begin_formatting() { threads::current().formatting_depth++; }

void end_formatting() {
    Thread& thread = threads::current();
    if (--thread.formatting_depth || thread.call_depth || thread.host_function || holds_lock()) return;
    const int saved_errno = errno;
    release_holds(thread);
    errno = saved_errno;
}

}  // namespace

const ShimHooks* trap_hooks(void (*on_exit)(int status)) {
    static const ShimHooks hooks = {on_segv, on_trap,          open_buffer,    close_buffer,
                                    abandon, begin_formatting, end_formatting, on_exit};
    return &hooks;
}

}  // namespace gpuinspect::guard
