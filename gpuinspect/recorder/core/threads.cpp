#include "threads.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "intern.h"
#include "spool.h"

namespace gpuinspect::threads {
namespace {

constexpr uint64_t NAME_REFRESH_NS = 50'000'000;

pthread_key_t exit_key;
std::atomic<uint32_t> last_id;

void define(Thread& thread, const char* name) {
    if (!thread.id) thread.id = ++last_id;
    Record record{};
    record.op = Op::DEFINE_THREAD;
    record.thread = thread.id;
    record.start = spool::now();
    record.handle = syscall(SYS_gettid);
    spool::write_text(record, name);
}

void refresh_name(Thread& thread, uint64_t now) {
    thread.named_at = now;
    if (thread.given_name[0]) return thread.id ? void() : define(thread, thread.given_name);
    uint64_t name[3] = {};
    prctl(PR_GET_NAME, name);
    const uint64_t hash = intern::mix(intern::mix(1, name[0]), name[1]);
    if (thread.id && hash == thread.name_hash) return;
    thread.name_hash = hash;
    thread.is_autograd = !strncmp(reinterpret_cast<const char*>(name), "pt_autograd", 11);
    define(thread, reinterpret_cast<const char*>(name));
}

void on_exit(void*) {
    if (!current().id) return;
    refresh_name(current(), spool::now());
    spool::write(record(Op::THREAD_EXIT));
}

}  // namespace

const Shim* find_shim() {
    static const Shim* const found = [] {
        const auto get = reinterpret_cast<const Shim* (*)()>(dlsym(RTLD_DEFAULT, "gpuinspect_shim_v1"));
        const Shim* shim = get ? get() : nullptr;
        if (shim) slot_offset = static_cast<char*>(shim->thread_slot()) - thread_pointer();
        return shim;
    }();
    return found;
}

void start() { pthread_key_create(&exit_key, on_exit); }

void after_fork() {
    Thread& thread = current();
    thread.id = thread.context = 0;
    thread.hold_count = 0;
}

Thread& without_shim() {
    static thread_local Thread thread;
    return thread;
}

Record record(Op op, uint64_t time) {
    Thread& thread = current();
    Record record{};
    record.op = op;
    record.start = record.end = time;
    if (!thread.id || record.start - thread.named_at > NAME_REFRESH_NS) refresh_name(thread, record.start);
    record.thread = thread.id;
    record.context = thread.context;
    return record;
}

void watch_exit() { pthread_setspecific(exit_key, &exit_key); }

void set_name(const char* name) {
    find_shim();
    Thread& thread = current();
    strncpy(thread.given_name, name, sizeof thread.given_name - 1);
    if (thread.id) define(thread, thread.given_name);
}

}  // namespace gpuinspect::threads
