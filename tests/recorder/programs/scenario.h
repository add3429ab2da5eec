// Test programs for the stand-in driver. Each holds several scenarios, and its first argument picks one.
// A comment of the form "@name" marks a line that a test looks for.
#pragma once

#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" void stand_in_run_gpu();

#define REQUIRE(condition)                                                       \
    do {                                                                         \
        if (!(condition)) {                                                      \
            fprintf(stderr, "%s:%d: %s (%m)\n", __FILE__, __LINE__, #condition); \
            _exit(99);                                                           \
        }                                                                        \
    } while (0)
#define CU(call) REQUIRE((call) == CUDA_SUCCESS)

// Macros, so that the calls belong to the scenario's own lines.
#define COPY_ASYNC(to, from, size, stream) CU(cuMemcpyAsync(CUdeviceptr(to), CUdeviceptr(from), size, stream))
#define LAUNCH(name, stream, first, second, third)                                          \
    do {                                                                                    \
        auto a = first;                                                                     \
        auto b = second;                                                                    \
        int c = third;                                                                      \
        void* arguments[] = {&a, &b, &c};                                                   \
        CU(cuLaunchKernel(kernel(name), 1, 1, 1, 32, 1, 1, 0, stream, arguments, nullptr)); \
    } while (0)
#define SYNC() CU(cuCtxSynchronize())

constexpr size_t PAGE = 4096;
inline CUcontext context;
inline char** program_arguments;

inline void start_cuda() {
    CU(cuInit(0));
    CU(cuCtxCreate(&context, nullptr, 0, 0));
}

inline CUfunction kernel(const char* name) {
    CUfunction function;
    CU(cuModuleGetFunction(&function, nullptr, name));
    return function;
}

inline CUstream new_stream() {
    CUstream stream;
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

template <typename Element = int>
Element* pinned(size_t size, unsigned flags = 0) {
    void* memory;
    CU(cuMemHostAlloc(&memory, size, flags));
    return static_cast<Element*>(memory);
}

inline int* mapped(size_t size) { return pinned(size, CU_MEMHOSTALLOC_DEVICEMAP); }

// Every byte is 7.
inline CUdeviceptr on_device(size_t size) {
    CUdeviceptr memory;
    CU(cuMemAlloc(&memory, size));
    CU(cuMemsetD8(memory, 7, size));
    SYNC();
    return memory;
}

inline char* plain_pages(size_t size, int protection = PROT_READ | PROT_WRITE) {
    return static_cast<char*>(mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

// The first 64 bytes are in flight, so the rest of the first page is guarded though free to use.
inline char* partly_in_flight(size_t size = PAGE) {
    char* memory = pinned<char>(size);
    const CUdeviceptr source = on_device(64);
    COPY_ASYNC(memory, source, 64, nullptr);  // @partial download
    return memory;
}

inline void wait_for_line() {
    for (char letter = 0; letter != '\n' && read(0, &letter, 1) == 1;) {
    }
}

struct Scenario {
    static inline const Scenario* last;
    const char* name;
    void (*run)();
    bool starts_cuda_itself;
    const Scenario* previous = last;

    Scenario(const char* name, void (*run)(), bool starts_cuda_itself)
        : name(name), run(run), starts_cuda_itself(starts_cuda_itself) {
        last = this;
    }
};

#define DEFINE_SCENARIO(name, starts_cuda_itself)                        \
    static void name();                                                  \
    static const Scenario name##_entry(#name, name, starts_cuda_itself); \
    static void name()
#define SCENARIO(name) DEFINE_SCENARIO(name, false)
#define SCENARIO_BEFORE_CUDA(name) DEFINE_SCENARIO(name, true)

int main(int count, char** arguments) {
    program_arguments = arguments;
    setvbuf(stdout, nullptr, _IOLBF, 0);
    const Scenario* chosen = Scenario::last;
    while (chosen && count > 1 && strcmp(chosen->name, arguments[1])) chosen = chosen->previous;
    REQUIRE(chosen && count > 1);
    if (!chosen->starts_cuda_itself) start_cuda();
    chosen->run();
}
