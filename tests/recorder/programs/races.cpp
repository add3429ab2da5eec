// Hosts that touch memory too early.
#include <signal.h>

#include <thread>

#include "scenario.h"

SCENARIO(early_read) {
    volatile int* answer = mapped(4);
    LAUNCH("fill", nullptr, answer, 42, 1);  // @early_read launch
    const int seen = *answer;                // @early_read
    SYNC();
    printf("%d then %d\n", seen, *answer);
}

SCENARIO(lucky_read) {
    volatile int* answer = mapped(4);
    LAUNCH("fill", nullptr, answer, 42, 1);
    stand_in_run_gpu();
    printf("%d\n", *answer);  // @lucky_read
}

SCENARIO(early_write) {
    volatile int* source = pinned(PAGE);
    const CUdeviceptr destination = on_device(PAGE);
    COPY_ASYNC(destination, source, PAGE, nullptr);
    source[3] = 5;  // @early_write
    SYNC();
    printf("%d\n", source[3]);
}

SCENARIO(wrong_stream) {
    const CUstream used = new_stream(), other = new_stream();
    volatile char* result = pinned<char>(64);
    const CUdeviceptr source = on_device(64);
    COPY_ASYNC(result, source, 64, used);
    CU(cuStreamSynchronize(other));
    printf("%d\n", result[8]);  // @wrong_stream
    SYNC();
}

SCENARIO(registered_read) {
    char* memory = plain_pages(2 * PAGE);
    CU(cuMemHostRegister(memory, 2 * PAGE, 0));
    const CUdeviceptr source = on_device(2 * PAGE);
    COPY_ASYNC(memory, source, 2 * PAGE, nullptr);
    printf("%d\n", memory[PAGE]);  // @registered_read
    SYNC();
}

SCENARIO(managed_read) {
    CUdeviceptr memory;
    CU(cuMemAllocManaged(&memory, 400, CU_MEM_ATTACH_GLOBAL));
    LAUNCH("fill", nullptr, memory, 42, 100);
    printf("%d\n", reinterpret_cast<int*>(memory)[50]);  // @managed_read
    SYNC();
}

SCENARIO(read_by_other_threads) {
    volatile int* values = mapped(PAGE);
    LAUNCH("fill", nullptr, values, 42, 1024);
    int sum = 0;
    for (int i = 0; i < 3; i++) std::thread([&] { sum += values[100 * i]; }).join();  // @read_by_other_threads
    SYNC();
    printf("%d\n", sum);
}

SCENARIO(library_read) {
    const char* memory = partly_in_flight();
    char copy[64];
    const volatile size_t size = sizeof copy;
    memcpy(copy, memory, size);  // @library_read
    SYNC();
    printf("%d\n", copy[0]);
}

SCENARIO(system_call_read) {
    const char* memory = partly_in_flight();
    int ends[2];
    REQUIRE(pipe(ends) == 0);
    printf("%zd\n", write(ends[1], memory, 64));  // @system_call_read
    SYNC();
}

SCENARIO(printf_read) {
    const char* memory = partly_in_flight();
    printf("[%s]\n", memory);  // @printf_read
    SYNC();
}

SCENARIO(stdio_write) {
    char* source = pinned<char>(16 * PAGE);
    const CUdeviceptr destination = on_device(16 * PAGE);
    FILE* zeros = fopen("/dev/zero", "r");
    COPY_ASYNC(destination, source, 16 * PAGE, nullptr);
    printf("%zu\n", fread(source, PAGE, 16, zeros));  // @stdio_write
    SYNC();
}

SCENARIO(host_function_on_other_stream) {
    const CUstream copying = new_stream(), calling = new_stream();
    char* result = pinned<char>(64);
    const CUdeviceptr source = on_device(64);
    COPY_ASYNC(result, source, 64, copying);
    auto show = [](void* data) { printf("%d\n", *static_cast<char*>(data)); };  // @host_function_on_other_stream
    CU(cuLaunchHostFunc(calling, show, result));
    SYNC();
}

SCENARIO(whole_buffer_read) {
    constexpr size_t SIZE = 4 << 20;
    volatile char* result = pinned<char>(SIZE);
    const CUdeviceptr source = on_device(SIZE);
    COPY_ASYNC(result, source, SIZE, nullptr);
    int sum = 0;
    for (size_t i = 0; i < SIZE; i++) sum += result[i];  // @whole_buffer_read
    SYNC();
    printf("%d\n", sum);
}

SCENARIO(read_on_small_signal_stack) {
    const stack_t stack{plain_pages(4 * PAGE), 0, 4 * PAGE};
    REQUIRE(sigaltstack(&stack, nullptr) == 0);
    const char* memory = partly_in_flight();
    printf("%d\n", memory[0]);  // @read_on_small_signal_stack
    SYNC();
}

SCENARIO(wild_read) { printf("%d\n", *plain_pages(PAGE, PROT_NONE)); }

// Stays alive, with one finding, until the file named by its next argument exists.
SCENARIO(live) {
    const CUdeviceptr device = on_device(1 << 20);
    char* host = pinned<char>(1 << 20);
    COPY_ASYNC(host, device, 1 << 20, nullptr);
    SYNC();
    early_read();
    puts("waiting");
    while (!program_arguments[2] || access(program_arguments[2], F_OK)) usleep(10'000);
    CU(cuMemFreeHost(host));
    CU(cuMemFree(device));
}
