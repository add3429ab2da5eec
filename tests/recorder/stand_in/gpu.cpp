#include "gpu.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>
#include <utility>

namespace gpu {
namespace {

std::mutex queue_mutex, running_mutex;
auto& pending = *new std::vector<std::function<void()>>;

// Raw system calls, which the shim does not see.
void transfer(long call, CUdeviceptr address, const void* bytes, size_t size) {
    static const int memory = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
    if (syscall(call, memory, bytes, size, address) == long(size)) return;
    perror("the stand-in GPU cannot reach memory");
    abort();
}

void fill(const uint64_t* arguments) {
    const std::vector<int> values(arguments[2], int(arguments[1]));
    write(arguments[0], values.data(), values.size() * sizeof(int));
}

void twice(const uint64_t* arguments) {
    std::vector<int> values(arguments[2]);
    read(arguments[0], values.data(), values.size() * sizeof(int));
    for (int& value : values) value *= 2;
    write(arguments[1], values.data(), values.size() * sizeof(int));
}

// Announces itself, so that a test knows that the wait for it has begun.
void spin(const uint64_t*) {
    puts("spinning");
    fflush(stdout);
    for (;;) pause();
}

}  // namespace

void read(CUdeviceptr address, void* out, size_t size) { transfer(SYS_pread64, address, out, size); }
void write(CUdeviceptr address, const void* bytes, size_t size) { transfer(SYS_pwrite64, address, bytes, size); }

void queue(CUpti_ActivityKind kind, uint32_t correlation, std::function<void()> work) {
    const std::lock_guard held(queue_mutex);
    pending.push_back([=] {
        const uint64_t start = stand_in_clock();
        work();
        if (correlation && stand_in_tracer.work_done)
            stand_in_tracer.work_done(kind, correlation, start, stand_in_clock());
    });
}

void queue_host_function(CUhostFn function, void* data) {
    queue(CUPTI_ACTIVITY_KIND_INVALID, 0, [=] {
        std::thread([=] {
            const uint64_t all = ~0ull;  // a driver's thread, with signals blocked behind libc's back
            syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, nullptr, sizeof all);
            function(data);
        }).join();
    });
}

void drain() {
    const std::lock_guard running(running_mutex);
    std::unique_lock held(queue_mutex);
    const auto batch = std::exchange(pending, {});
    held.unlock();
    for (const auto& work : batch) work();
}

const Kernel* find_kernel(const char* name) {
    static const Kernel* kernels = new Kernel[]{{"fill", "_Z4fillPiii", {8, 4, 4}, fill},
                                                {"twice", "_Z5twicePKiPii", {8, 8, 4}, twice},
                                                {"spin", "_Z4spinv", {}, spin},
                                                {}};
    for (const Kernel* kernel = kernels; kernel->name; kernel++)
        if (!strcmp(kernel->name, name)) return kernel;
    return nullptr;
}

}  // namespace gpu

// Finishes the queued work without the program having waited for it.
extern "C" void stand_in_run_gpu() { gpu::drain(); }

// As the driver does when it follows a pointer in a destroyed stream.
extern "C" int stand_in_crash_on_stream(void* volatile stream) {
    volatile int* volatile nowhere = nullptr;
    return *nowhere + (stream != nullptr);
}

// Like CUPTI's own clock, it is not the recorder's.
uint64_t stand_in_clock() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (time.tv_sec + 1'000'000) * 1'000'000'000ull + time.tv_nsec;
}
