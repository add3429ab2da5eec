// Correct programs that use memory on or beside guarded pages. Each must behave as it does unrecorded.
#include <aio.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/msg.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <atomic>
#include <cerrno>
#include <string>
#include <thread>
#include <vector>

#include "scenario.h"

template <typename Work>
static void on_threads(int count, Work work) {
    std::vector<std::thread> threads;
    std::atomic<int> ready{0};
    for (int i = 0; i < count; i++)
        threads.emplace_back([&, i] {
            for (ready++; ready < count;) std::this_thread::yield();
            work(i);
        });
    for (std::thread& thread : threads) thread.join();
}

SCENARIO(same_page) {
    volatile char* memory = partly_in_flight();
    errno = EDOM;
    memory[64] = 1;
    memory[PAGE - 1] = memory[64] + 1;
    REQUIRE(errno == EDOM);
    SYNC();
    printf("%d %d %d\n", memory[63], memory[64], memory[PAGE - 1]);
}

SCENARIO(busy_beside_a_copy) {
    volatile int* counter = reinterpret_cast<int*>(partly_in_flight() + 64);
    for (int i = 0; i < 1'000'000; i++) *counter = *counter + 1;
    SYNC();
    printf("%d\n", *counter);
}

SCENARIO(across_pages) {
    char* memory = partly_in_flight(2 * PAGE);
    const CUdeviceptr source = on_device(64);
    COPY_ASYNC(memory, source, 64, nullptr);
    COPY_ASYNC(memory + PAGE + 512, source, 64, nullptr);
    volatile long* straddling = reinterpret_cast<long*>(memory + PAGE - 4);
    *straddling = 0x1122334455667788;
    printf("%lx\n", *straddling);
    SYNC();
}

// String functions round their first load down near the end of a page, here into bytes that are in flight.
SCENARIO(string_at_end_of_page) {
    char* memory = pinned<char>(PAGE);
    char* volatile text = strcpy(memory + PAGE - 8, "abc");
    const CUdeviceptr source = on_device(PAGE);
    COPY_ASYNC(memory, source, PAGE - 8, nullptr);
    printf("%zu %s %d\n", strlen(text), strchr(text, 'b'), memchr(text, 'z', 3) != nullptr);
    SYNC();
}

SCENARIO(shared_source) {
    volatile int* source = pinned(PAGE);
    volatile int* result = mapped(PAGE);
    source[0] = 21;
    const CUdeviceptr destination = on_device(PAGE);
    COPY_ASYNC(destination, source, PAGE, nullptr);
    LAUNCH("twice", nullptr, source, result, 1);
    printf("%d\n", source[0]);
    SYNC();
    printf("%d\n", result[0]);
}

SCENARIO(driver_reads_guarded_source) {
    char* buffer = pinned<char>(PAGE);
    const CUdeviceptr first = on_device(PAGE), second = on_device(PAGE);
    COPY_ASYNC(buffer, first, PAGE, nullptr);
    COPY_ASYNC(second, buffer, PAGE, nullptr);
    SYNC();
    printf("%d\n", buffer[0]);
}

SCENARIO(ordered_by_event) {
    const CUstream first = new_stream(), second = new_stream();
    volatile int* answer = mapped(4);
    CUevent event;
    CU(cuEventCreate(&event, 0));
    LAUNCH("fill", first, answer, 42, 1);
    CU(cuEventRecord(event, first));
    CU(cuStreamWaitEvent(second, event, 0));
    CU(cuStreamSynchronize(second));
    printf("%d\n", *answer);
}

SCENARIO(host_function_between_kernels) {
    const CUstream stream = new_stream();
    int* value = mapped(4);
    LAUNCH("fill", stream, value, 20, 1);
    CU(cuLaunchHostFunc(stream, [](void* data) { printf("%d\n", ++*static_cast<int*>(data)); }, value));
    LAUNCH("twice", stream, value, value, 1);
    CU(cuStreamSynchronize(stream));
    printf("%d\n", *value);
}

SCENARIO(padding_is_hidden) {
    CUdeviceptr base;
    size_t size;
    CU(cuMemGetAddressRange(&base, &size, CUdeviceptr(pinned(100))));
    printf("%zu\n", size);
}

SCENARIO(many_threads) {
    constexpr int THREADS = 8, ROUNDS = 150;
    char* memory = pinned<char>(PAGE);
    auto* counters = reinterpret_cast<std::atomic<int>*>(memory + 1024);
    const CUdeviceptr source = on_device(64);
    std::atomic<int> working{THREADS};
    on_threads(THREADS + 1, [&](int index) {
        if (index < THREADS) {
            for (int i = 0; i < ROUNDS; i++, std::this_thread::yield()) counters[index]++, counters[THREADS]++;
            working--;
            return;
        }
        CU(cuCtxSetCurrent(context));
        for (int round = 0; working && round < 2000; round++) {
            COPY_ASYNC(memory, source, 64, nullptr);
            std::this_thread::yield();
            SYNC();
        }
    });
    printf("%d %d\n", counters[0].load(), counters[THREADS].load());
}

// The kernel's pointer covers the whole buffer, so only the bytes themselves show that it never wrote these.
SCENARIO(threads_beside_kernel_output) {
    volatile int* values = mapped(PAGE);
    for (int round = 0; round < 150; round++) {
        LAUNCH("fill", nullptr, values, round, 16);
        on_threads(4, [&](int index) {
            if (index == 0 && round % 2) {
                CU(cuCtxSetCurrent(context));
                SYNC();
            }
            for (int i = 0; i < 5; i++) values[64 * (index + 1)] = values[64 * (index + 1)] + 1;
        });
        SYNC();
    }
    printf("%d %d\n", values[0], values[64]);
}

SCENARIO(system_calls) {
    char* beside = partly_in_flight() + 64;
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    strcpy(beside, "message");
    REQUIRE(write(ends[0], beside, 8) == 8 && read(ends[1], beside + 8, 8) == 8);
    REQUIRE(send(ends[0], beside + 8, 8, 0) == 8 && recv(ends[1], beside + 16, 8, 0) == 8);
    iovec out{beside + 16, 8}, in{beside + 24, 8};
    REQUIRE(writev(ends[0], &out, 1) == 8 && readv(ends[1], &in, 1) == 8);
    const int file = fileno(tmpfile());
    REQUIRE(pwrite(file, beside + 24, 8, 0) == 8 && pread(file, beside + 32, 8, 0) == 8);
    REQUIRE(read(-1, beside, 8) == -1 && errno == EBADF);
    puts(beside + 32);
    SYNC();
}

SCENARIO(many_scattered_parts) {
    char* beside = partly_in_flight() + 64;
    iovec parts[40];
    for (int i = 0; i < 40; i++) parts[i] = {beside + 8 * i, 8};
    printf("%zd\n", readv(open("/dev/zero", O_RDONLY), parts, 40));
    SYNC();
}

SCENARIO(asynchronous_io) {
    aiocb request{};
    request.aio_fildes = open("/dev/zero", O_RDONLY);
    request.aio_buf = partly_in_flight() + 64;
    request.aio_nbytes = 100;
    const aiocb* awaited = &request;
    REQUIRE(aio_read(&request) == 0 && aio_suspend(&awaited, 1, nullptr) == 0);
    printf("%zd\n", aio_return(&request));
    SYNC();
}

SCENARIO(list_of_requests) {
    auto* request = new (partly_in_flight() + 64) aiocb{};
    request->aio_fildes = open("/dev/zero", O_RDONLY);
    request->aio_lio_opcode = LIO_READ;
    request->aio_buf = request + 1;
    request->aio_nbytes = 100;
    aiocb* const list[] = {nullptr, request};
    REQUIRE(lio_listio(LIO_WAIT, list, 2, nullptr) == 0);
    printf("%zd\n", aio_return(request));
    SYNC();
}

SCENARIO(random_bytes) {
    char* beside = partly_in_flight() + 64;
    printf("%d\n", getentropy(beside, 100));
#if __GLIBC_PREREQ(2, 36)
    arc4random_buf(beside, 100);
#endif
    SYNC();
}

SCENARIO(message_queue) {
    auto* message = reinterpret_cast<long*>(partly_in_flight() + 64);
    message[0] = 1, message[1] = 42;
    const int queue = msgget(IPC_PRIVATE, 0600);
    const int sent = msgsnd(queue, message, 8, 0);
    const ssize_t received = msgrcv(queue, message + 2, 8, 0, IPC_NOWAIT);
    msgctl(queue, IPC_RMID, nullptr);
    printf("%d %zd %ld\n", sent, received, message[3]);
    SYNC();
}

SCENARIO(buffer_of_a_stream) {
    FILE* file = tmpfile();
    setbuffer(file, partly_in_flight() + 64, 1024);
    fputc('x', file);
    printf("%d\n", fclose(file));
    SYNC();
}

// Past the size of its buffer, stdio hands the program's own memory to the kernel.
SCENARIO(large_stdio) {
    constexpr size_t LENGTH = 3 * PAGE;
    char* memory = pinned<char>(4 * PAGE);
    char* text = static_cast<char*>(memset(memory + PAGE - 40, 'x', LENGTH));
    const CUdeviceptr source = on_device(64);
    auto guarded = [&](auto use) {
        FILE* file = tmpfile();
        COPY_ASYNC(memory, source, 64, nullptr);
        use(file);
        SYNC();
        printf("%ld %d\n", ftell(file), ferror(file));
    };
    guarded([&](FILE* file) { fwrite(text, 1, LENGTH, file); });
    guarded([&](FILE* file) { fputs(text, file); });
    guarded([&](FILE* file) { fputs_unlocked(text, file); });
    guarded([&](FILE* file) { fprintf(file, "%.*s", int(LENGTH), text); });
    guarded([&](FILE* file) { printf("%d ", dprintf(fileno(file), "%s", text)); });
    guarded(
        [&](FILE* file) { REQUIRE(ftruncate(fileno(file), LENGTH) == 0 && fread(text, 1, LENGTH, file) == LENGTH); });
}

// Waiting for one of these hands its address to the kernel.
SCENARIO(locks) {
    struct Shared {
        char results[64];
        sem_t semaphore;
        pthread_mutex_t mutex;
    };
    auto* shared = pinned<Shared>(sizeof(Shared));
    sem_init(&shared->semaphore, 0, 0);
    pthread_mutex_init(&shared->mutex, nullptr);
    const CUdeviceptr source = on_device(64);
    COPY_ASYNC(shared->results, source, 64, nullptr);
    const timespec long_ago{1, 0};
    REQUIRE(sem_timedwait(&shared->semaphore, &long_ago) == -1 && errno == ETIMEDOUT);
    pthread_mutex_lock(&shared->mutex);
    std::thread([&] { printf("%s\n", strerror(pthread_mutex_timedlock(&shared->mutex, &long_ago))); }).join();
    SYNC();
}

// Any look-up of a symbol by the shim would free this message.
SCENARIO(loader_error_message) {
    REQUIRE(!dlopen("libmissing.so", RTLD_NOW));
    dprintf(1, "%s\n", dlerror());
}

SCENARIO(cancelled_in_a_system_call) {
    static int ends[2];
    REQUIRE(pipe(ends) == 0);
    pthread_t thread;
    void* result;
    pthread_create(
        &thread, nullptr, [](void* into) { return read(ends[0], into, 1) ? into : nullptr; }, partly_in_flight() + 64);
    REQUIRE(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
    SYNC();
    printf("%d\n", result == PTHREAD_CANCELED);
}

// The GPU can upload what the CPU may not read. A machine without protection keys uploads it as it is.
SCENARIO(upload_under_a_protection_key) {
    constexpr size_t SIZE = 1 << 20;
    const CUdeviceptr device = on_device(SIZE);
    char* const registered = plain_pages(SIZE);
    CU(cuMemHostRegister(registered, SIZE, 0));
    for (char* host : {registered, pinned<char>(SIZE)}) {
        REQUIRE(pkey_mprotect(host, SIZE, PROT_READ | PROT_WRITE, pkey_alloc(0, PKEY_DISABLE_ACCESS)) == 0);
        COPY_ASYNC(device, host, SIZE, nullptr);
        SYNC();
    }
    puts("uploaded");
}

SCENARIO(freed_while_guarded) {
    char* memory = partly_in_flight();
    CU(cuMemFreeHost(memory));
    char* again = static_cast<char*>(mmap(memory, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    SYNC();
    printf("%d\n", ++again[0]);
}

SCENARIO(unregistered_while_guarded) {
    char* memory = plain_pages(PAGE);
    CU(cuMemHostRegister(memory, PAGE, 0));
    const CUdeviceptr source = on_device(64);
    COPY_ASYNC(memory, source, 64, nullptr);
    CU(cuMemHostUnregister(memory));
    struct stat* status = reinterpret_cast<struct stat*>(memory + 512);
    printf("%d %d\n", stat("/", status), memory[0]);
}

SCENARIO(context_destroyed_while_guarded) {
    char* memory = plain_pages(PAGE);
    CU(cuMemHostRegister(memory, PAGE, 0));
    const CUdeviceptr source = on_device(64);
    COPY_ASYNC(memory, source, 64, nullptr);
    CU(cuCtxDestroy(context));
    printf("%d\n", memory[0]);
}

// Pages that the heap or a stack shares with registered memory must stay open.
SCENARIO(registered_heap_and_stack) {
    char on_stack[3 * PAGE];
    char* on_heap = static_cast<char*>(malloc(3 * PAGE));
    auto* status = static_cast<struct stat*>(malloc(sizeof(struct stat)));
    const CUdeviceptr source = on_device(3 * PAGE);
    for (char* memory : {+on_stack, on_heap}) {
        CU(cuMemHostRegister(memory, 3 * PAGE, 0));
        COPY_ASYNC(memory, source, 3 * PAGE, nullptr);
        REQUIRE(stat("/", status) == 0);
        SYNC();
        CU(cuMemHostUnregister(memory));
        printf("%d\n", memory[PAGE]);
    }
}

// Registered memory is often unmapped without being unregistered, and code may be loaded in its place.
static void (*loaded_later)();
SCENARIO_BEFORE_CUDA(address_reused_for_code) {
    atexit([] { loaded_later(), puts("ran"); });
    start_cuda();
    char* memory = plain_pages(PAGE);
    CU(cuMemHostRegister(memory, PAGE, 0));
    const CUdeviceptr source = on_device(64);
    COPY_ASYNC(memory, source, 64, nullptr);
    SYNC();
    const int file = memfd_create("code", 0);
    REQUIRE(write(file, "\xc3", 1) == 1);  // ret
    REQUIRE(mmap(memory, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file, 0) == memory);
    loaded_later = reinterpret_cast<void (*)()>(memory);
}
