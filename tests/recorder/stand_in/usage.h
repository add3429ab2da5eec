// The bytes in use on each GPU. The driver and NVML, in different processes, share them in the file STAND_IN_USAGE.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

inline std::atomic<long long>& bytes_in_use(int device) {
    static std::atomic<long long> unshared[2];
    static auto* const counts = [] {
        const int file = getenv("STAND_IN_USAGE") ? open(getenv("STAND_IN_USAGE"), O_RDWR | O_CREAT, 0600) : -1;
        if (file < 0 || ftruncate(file, sizeof unshared)) return &unshared[0];
        void* shared = mmap(nullptr, sizeof unshared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        close(file);
        return static_cast<std::atomic<long long>*>(shared);
    }();
    return counts[device];
}
