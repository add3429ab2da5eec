// Registered memory and streams that end too early, and near misses.
#include <signal.h>

#include "scenario.h"

extern "C" int stand_in_crash_on_stream(CUstream stream);

char* registered(size_t size) {
    char* memory = static_cast<char*>(malloc(size));
    CU(cuMemHostRegister(memory, size, 0));
    return memory;
}

SCENARIO(freed) {
    free(registered(8 * PAGE));  // @freed
}

SCENARIO(deleted_with_registered_middle) {
    char* memory = new char[1 << 20];
    CU(cuMemHostRegister(memory + 2 * PAGE, PAGE, 0));
    delete[] memory;  // @deleted_with_registered_middle
}

SCENARIO(moved_by_realloc) {
    char *memory = registered(2 * PAGE), *in_the_way = static_cast<char*>(malloc(2 * PAGE));
    REQUIRE(realloc(memory, 64 << 20) && in_the_way);  // @moved_by_realloc
}

SCENARIO(unmapped) {
    char* memory = plain_pages(4 * PAGE);
    CU(cuMemHostRegister(memory, 4 * PAGE, 0));
    munmap(memory, 4 * PAGE);  // @unmapped
}

SCENARIO(unregistered_first) {
    for (int i = 0; i < 3; i++) {
        char* memory = registered(8 * PAGE);
        CU(cuMemHostUnregister(memory));
        free(memory);
    }
}

SCENARIO(neighbours_freed) {
    void* before = malloc(PAGE);
    char* memory = registered(PAGE);
    void* after = malloc(PAGE);
    free(before), free(after), free(nullptr);
    CU(cuMemHostUnregister(memory));
}

SCENARIO(context_destroyed_first) {
    char* memory = registered(8 * PAGE);
    CU(cuCtxDestroy(context));
    free(memory);
}

CUstream destroyed_stream() {
    const CUstream stream = new_stream();
    CU(cuStreamDestroy(stream));
    return stream;
}

SCENARIO(stream_used) {
    cuStreamSynchronize(destroyed_stream());  // @stream_used
}

SCENARIO(stream_destroyed_twice) {
    cuStreamDestroy(destroyed_stream());  // @stream_destroyed_twice
}

SCENARIO(crash_before_tools_are_told) {
    stand_in_crash_on_stream(destroyed_stream());  // @crash_before_tools_are_told
}

SCENARIO(own_crash_beside_destroyed_stream) {
    const volatile CUstream at_hand = destroyed_stream();
    volatile int* volatile nowhere = nullptr;
    *nowhere = at_hand != nullptr;
}

extern "C" __attribute__((noinline)) int cudaFree(void*) { return CUDA_SUCCESS; }

struct Late {
    ~Late() { cudaFree(nullptr); }
} late;

SCENARIO(alternate_stack_freed_before_exit) {
    const stack_t alternate{malloc(8 << 20), 0, 8 << 20};
    REQUIRE(!sigaltstack(&alternate, nullptr));
    free(alternate.ss_sp);
}
