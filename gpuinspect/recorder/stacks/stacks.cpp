#include "stacks.h"

#include <link.h>
#include <pthread.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>

#include "core/intern.h"
#include "core/spool.h"
#include "core/threads.h"
#include "python_stacks.h"

namespace gpuinspect::stacks {
namespace {

constexpr int MOST_PYTHON_FRAMES = 128;

char executable[PATH_MAX];
bool always_native;
pthread_key_t cache_key;
// Two threads that call `backward` at once may mix their frames, each of which is valid.
std::atomic<uint64_t> lent_frames[MOST_FRAMES];
std::atomic<int> lent_count;

// Unwinding takes microseconds. A stack seen before is recognized by its return addresses, which must all be
// where they were, above the same stack pointer.
struct KnownStack {
    uintptr_t base;
    uint64_t hash;  // of its frames
    int count;
    uint32_t offsets[MOST_FRAMES];
    uint64_t return_addresses[MOST_FRAMES];

    bool is_current(uintptr_t current_base) const {
        if (base != current_base) return false;
        for (int i = 0; i < count; i++)
            if (*reinterpret_cast<const uint64_t*>(base + offsets[i]) != return_addresses[i]) return false;
        return true;
    }
};

struct Cache {
    static constexpr int SETS = 64, WAYS = 8;
    KnownStack stacks[SETS][WAYS];
    uint8_t next_way[SETS];
};

struct Walk {
    uint64_t* frames;
    int count;
    uint64_t first_address;  // if set, frames inside this one are skipped
    KnownStack* known;       // if set, filled in; its base is cleared if the stack cannot be recognized again
};

uint64_t hash_of(const uint64_t* frames, int count) {
    uint64_t hash = 4;
    for (int i = 0; i < count; i++) hash = intern::mix(hash, frames[i]);
    return hash;
}

_Unwind_Reason_Code visit(_Unwind_Context* context, void* argument) {
    Walk& walk = *static_cast<Walk*>(argument);
    int interrupted = 0;
    const uint64_t address = _Unwind_GetIPInfo(context, &interrupted);
    if (!address || python::in_interpreter_loop(address)) return _URC_END_OF_STACK;
    if (walk.first_address && address != walk.first_address) return _URC_NO_REASON;
    walk.first_address = 0;
    if (KnownStack* known = walk.known; known && known->base) {
        const uintptr_t slot = _Unwind_GetCFA(context) - sizeof(void*);
        if (slot < known->base) return _URC_NO_REASON;
        if (interrupted || slot - known->base > UINT32_MAX || *reinterpret_cast<uint64_t*>(slot) != address)
            known->base = 0;
        known->offsets[walk.count] = slot - known->base;
        known->return_addresses[walk.count] = address;
    }
    walk.frames[walk.count++] = interrupted ? address : address - 1;  // inside the call, not after it
    return walk.count == MOST_FRAMES ? _URC_END_OF_STACK : _URC_NO_REASON;
}

__attribute__((noinline)) int native_frames(uint64_t* frames, const void* site, uint64_t& hash) {
    auto* cache = static_cast<Cache*>(pthread_getspecific(cache_key));
    if (!cache) pthread_setspecific(cache_key, cache = static_cast<Cache*>(calloc(1, sizeof(Cache))));
    if (!cache) return 0;
    const auto base = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    const int set = intern::mix(base, reinterpret_cast<uintptr_t>(site)) % Cache::SETS;
    for (const KnownStack& known : cache->stacks[set]) {
        if (!known.is_current(base)) continue;
        for (int i = 0; i < known.count; i++) frames[i] = known.return_addresses[i] - 1;
        hash = known.hash;
        return known.count;
    }
    KnownStack& known = cache->stacks[set][cache->next_way[set]++ % Cache::WAYS];
    known.base = base;
    Walk walk{frames, 0, 0, &known};
    _Unwind_Backtrace(visit, &walk);
    hash = known.hash = hash_of(frames, walk.count);
    return known.count = walk.count;
}

// Unwinding all of a deep stack takes too long for any call but an allocation.
void keep_root(uint64_t* frames) {
    constexpr int KEPT = MOST_FRAMES / ROOT_SHARE;
    struct Ring {
        uint64_t frames[KEPT];
        int depth;
    } ring{};
    auto add = [](_Unwind_Context* context, void* argument) {
        const uint64_t address = _Unwind_GetIP(context);
        if (!address || python::in_interpreter_loop(address)) return _URC_END_OF_STACK;
        Ring& own = *static_cast<Ring*>(argument);
        own.frames[own.depth++ % KEPT] = address - 1;
        return _URC_NO_REASON;
    };
    _Unwind_Backtrace(add, &ring);
    if (ring.depth <= MOST_FRAMES) return;
    frames[MOST_FRAMES - KEPT - 1] = LEFT_OUT;
    for (int i = 0; i < KEPT; i++) frames[MOST_FRAMES - KEPT + i] = ring.frames[(ring.depth + i) % KEPT];
}

int python_frames(uint64_t* out, int room) {
    const int lent = is_autograd_thread() ? std::min(lent_count.load(), room / 2) : 0;
    const int own = python::frames(out, room - lent);
    for (int i = 0; i < lent; i++) out[own + i] = lent_frames[i].load(std::memory_order_relaxed);
    return own + lent;
}

int define_module_if_used(dl_phdr_info* module, size_t, void* argument) {
    const Walk& walk = *static_cast<Walk*>(argument);
    uint64_t begin = UINT64_MAX, end = 0;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const auto& segment = module->dlpi_phdr[i];
        // Code only. An older loader has 2 MiB between its own code and data, and maps small libraries there.
        if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X)) continue;
        begin = std::min(begin, module->dlpi_addr + segment.p_vaddr);
        end = std::max(end, module->dlpi_addr + segment.p_vaddr + segment.p_memsz);
    }
    if (std::none_of(walk.frames, walk.frames + walk.count, [&](uint64_t at) { return begin <= at && at < end; }))
        return 0;
    intern::id_of(intern::mix(intern::mix(3, begin), end), [&](uint32_t) {
        Record record{};
        record.op = Op::DEFINE_MODULE;
        record.address = begin;
        record.size = end - begin;
        record.source = module->dlpi_addr;
        return spool::write_text(record, module->dlpi_name[0] ? module->dlpi_name : executable);
    });
    return 0;
}

uint32_t identify(uint64_t* frames, int count) {
    return intern::id_of(hash_of(frames, count), [&](uint32_t id) {
        Walk walk{frames, count, 0, nullptr};
        if (count && !(frames[0] & PYTHON_FRAME)) dl_iterate_phdr(define_module_if_used, &walk);
        Record record{};
        record.op = Op::DEFINE_STACK;
        record.handle = id;
        return spool::write(record, frames, count * sizeof *frames);
    });
}

uint64_t hash_python_frames() {
    uint64_t hash = python::hash_frames();
    for (int i = 0, lent = is_autograd_thread() ? lent_count.load() : 0; i < lent; i++)
        hash = intern::mix(hash, lent_frames[i].load(std::memory_order_relaxed));
    return hash;
}

// One look-up for a stack that was seen before, instead of one for each frame. 0 if there are no Python frames.
uint32_t identify_python_stack() {
    const uint64_t hash = hash_python_frames(), lost = spool::lost();
    if (!hash) return 0;
    if (const uint32_t known = intern::find(hash)) return known;
    uint64_t frames[MOST_PYTHON_FRAMES];
    const int count = python_frames(frames, MOST_PYTHON_FRAMES);
    const uint32_t id = count ? identify(frames, count) : 0;
    // A full spool leaves frames out, and a loan may have ended meanwhile.
    if (id && spool::lost() == lost && hash_python_frames() == hash) intern::remember(hash, id);
    return id;
}

// An interrupted stack may be smashed, or in the middle of a switch. The guard's handler jumps back here.
__attribute__((noinline)) void stop_at_fault(void (*read_frames)(Walk&), Walk& walk) {
    void* escape[5];
    if (!__builtin_setjmp(escape)) {
        threads::current().unwinding_escape = escape;
        read_frames(walk);
    }
    threads::current().unwinding_escape = nullptr;
}

}  // namespace

void start() {
    if (readlink("/proc/self/exe", executable, sizeof executable - 1) < 0) executable[0] = '\0';
    always_native = getenv("GPUINSPECT_NATIVE") != nullptr;
    pthread_key_create(&cache_key, free);
    python::start();
    // The unwinder sets itself up on first use, which must not be in a signal handler.
    Walk walk{threads::current().frames, 0, 0, nullptr};
    _Unwind_Backtrace(visit, &walk);
}

bool is_autograd_thread() { return threads::current().is_autograd; }

void lend_to_autograd_threads() {
    uint64_t frames[MOST_FRAMES];
    const int count = python::frames(frames, MOST_FRAMES);
    for (int i = 0; i < count; i++) lent_frames[i].store(frames[i], std::memory_order_relaxed);
    lent_count = count;
}

void end_loan() { lent_count = 0; }

uint32_t capture(Detail detail, const void* site) {
    if (const uint32_t id = detail == Detail::BRIEF && !always_native ? identify_python_stack() : 0) return id;
    uint64_t frames[MOST_FRAMES + MOST_PYTHON_FRAMES];
    uint64_t native_hash = 0;
    const int native = native_frames(frames, site, native_hash);
    const bool keeps_root = native == MOST_FRAMES && detail == Detail::WITH_ROOT;
    if (keeps_root) keep_root(frames);
    const int count = native + python_frames(frames + native, MOST_PYTHON_FRAMES);
    if (const uint32_t id = native && count == native && !keeps_root ? intern::find(native_hash) : 0) return id;
    return identify(frames, count);
}

uint32_t capture_uncached(const ucontext_t* interrupted) {
    const uint64_t first = interrupted ? interrupted->uc_mcontext.gregs[REG_RIP] : 0;
    Walk walk{threads::current().frames, 0, first, nullptr};
    auto unwind = [](Walk& walk) { _Unwind_Backtrace(visit, &walk); };
    auto add_python = [](Walk& walk) { walk.count += python_frames(walk.frames + walk.count, MOST_FRAMES); };
    interrupted ? stop_at_fault(unwind, walk) : unwind(walk);
    if (!walk.count && first) walk.frames[walk.count++] = first;
    interrupted ? stop_at_fault(add_python, walk) : add_python(walk);
    return identify(walk.frames, walk.count);
}

}  // namespace gpuinspect::stacks
