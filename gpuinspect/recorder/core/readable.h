#pragma once

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

namespace gpuinspect {

// Reads ordinary memory that may not be there. Safe in signal handlers.
inline bool read_if_mapped(uint64_t address, void* out, size_t size) {
    const int saved_errno = errno;
    const iovec local{out, size}, remote{reinterpret_cast<void*>(address), size};
    const bool read = syscall(SYS_process_vm_readv, getpid(), &local, 1, &remote, 1, 0) > 0;
    errno = saved_errno;
    return read;
}

}  // namespace gpuinspect
