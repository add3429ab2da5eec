// Threads of the recorder's own.
#pragma once

#include <pthread.h>
#include <signal.h>

#include <system_error>
#include <thread>

namespace gpuinspect {

// Not joinable if it could not be started. The program's signals never land on it.
inline std::thread start_background_thread(void (*run)()) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    std::thread thread;
    try {
        thread = std::thread(run);
        pthread_setname_np(thread.native_handle(), "gpuinspect");
    } catch (const std::system_error&) {
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return thread;
}

}  // namespace gpuinspect
