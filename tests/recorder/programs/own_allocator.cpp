// An allocator with one lock, which it holds while it maps and unmaps.
#include <pthread.h>

#include <thread>

#include "scenario.h"

extern "C" void* __libc_malloc(size_t);
extern "C" void __libc_free(void*);

constexpr size_t LARGE = 3 << 20;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
void* large;

extern "C" void* malloc(size_t size) {
    pthread_mutex_lock(&lock);
    void* memory = size == LARGE ? large = plain_pages(size) : __libc_malloc(size);
    pthread_mutex_unlock(&lock);
    return memory;
}

extern "C" void free(void* memory) {
    pthread_mutex_lock(&lock);
    if (memory && memory == large)
        munmap(memory, LARGE), large = nullptr;
    else
        __libc_free(memory);
    pthread_mutex_unlock(&lock);
}

void* registered() {
    alarm(20);
    void* memory = malloc(LARGE);
    CU(cuMemHostRegister(memory, LARGE, 0));
    return memory;
}

SCENARIO(freed_while_registered) { free(registered()); }

SCENARIO(freed_after_its_context) {
    void* memory = registered();
    CU(cuCtxDestroy(context));
    free(memory);
}

SCENARIO(new_thread_frees_other_memory) {
    void* memory = registered();
    std::thread([] { free(malloc(LARGE)); }).join();
    CU(cuMemHostUnregister(memory));
}
