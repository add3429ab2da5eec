// A system call on a guarded page fails with EFAULT instead of trapping. These wrappers record the access and
// keep the pages open for as long as the call lasts.
#include <aio.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mqueue.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "wrapping.h"

// Buffers that a call is about to fill are only passed on by address.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"

namespace gpuinspect::shim {
namespace {

constexpr bool READS = false, FILLS = true;

// Closed by hand rather than by a destructor, which would need the C++ runtime when a thread is cancelled.
struct OpenBuffers {
    static constexpr int MOST = 8;
    Hold holds[MOST];
    int count = 0;

    void add(const void* buffer, size_t size, bool written, const char* call) {
        if (!hooks || !size) return;
        const int saved_errno = errno;
        if (count == MOST)
            hooks->abandon(buffer, size);
        else
            count += hooks->open_buffer(buffer, size, written, call, &holds[count]);
        errno = saved_errno;
    }
    void add(const iovec* parts, size_t length, bool written, const char* call) {
        if (!hooks || !parts || length > IOV_MAX) return;
        for (size_t i = 0; i < length; i++) add(parts[i].iov_base, parts[i].iov_len, written, call);
    }
    void add(const msghdr* message, size_t, bool written, const char* call) {
        if (hooks && message) add(message->msg_iov, message->msg_iovlen, written, call);
    }
    void add(const mmsghdr* messages, size_t length, bool written, const char* call) {
        for (size_t i = 0; hooks && messages && i < length; i++) add(&messages[i].msg_hdr, 1, written, call);
    }
    void close() {
        const int saved_errno = errno;
        while (count) hooks->close_buffer(&holds[--count]);
        errno = saved_errno;
    }
};

void abandon(const volatile void* buffer, size_t size) {
    if (hooks) hooks->abandon(const_cast<const void*>(buffer), size);
}

// libc's own threads, which block every signal, also write to the requests themselves.
template <typename Request>
void abandon_requests(Request* const* requests, int count) {
    for (int i = 0; hooks && i < count; i++) {
        if (!requests[i]) continue;
        abandon(requests[i], sizeof(Request));
        abandon(requests[i]->aio_buf, requests[i]->aio_nbytes);
    }
}

}  // namespace
}  // namespace gpuinspect::shim

using namespace gpuinspect::shim;

#define WRAP(Result, name, direction, buffer, size, parameters, arguments) \
    EXPORT Result name parameters {                                        \
        OpenBuffers buffers;                                               \
        buffers.add(buffer, size, direction, #name);                       \
        const Result result = CALL_NEXT(name, arguments);                  \
        buffers.close();                                                   \
        return result;                                                     \
    }

#undef fread_unlocked
#undef fwrite_unlocked

// clang-format off
WRAP(ssize_t, read, FILLS, b, n, (int f, void* b, size_t n), (f, b, n))
WRAP(ssize_t, __read_chk, FILLS, b, n, (int f, void* b, size_t n, size_t room), (f, b, n, room))
WRAP(ssize_t, pread, FILLS, b, n, (int f, void* b, size_t n, off_t at), (f, b, n, at))
WRAP(ssize_t, pread64, FILLS, b, n, (int f, void* b, size_t n, off_t at), (f, b, n, at))
WRAP(ssize_t, __pread_chk, FILLS, b, n, (int f, void* b, size_t n, off_t at, size_t room), (f, b, n, at, room))
WRAP(ssize_t, __pread64_chk, FILLS, b, n, (int f, void* b, size_t n, off_t at, size_t room), (f, b, n, at, room))
WRAP(ssize_t, readv, FILLS, v, n, (int f, const iovec* v, int n), (f, v, n))
WRAP(ssize_t, preadv, FILLS, v, n, (int f, const iovec* v, int n, off_t at), (f, v, n, at))
WRAP(ssize_t, preadv64, FILLS, v, n, (int f, const iovec* v, int n, off_t at), (f, v, n, at))
WRAP(ssize_t, preadv2, FILLS, v, n, (int f, const iovec* v, int n, off_t at, int o), (f, v, n, at, o))
WRAP(ssize_t, preadv64v2, FILLS, v, n, (int f, const iovec* v, int n, off_t at, int o), (f, v, n, at, o))
WRAP(ssize_t, recv, FILLS, b, n, (int f, void* b, size_t n, int o), (f, b, n, o))
WRAP(ssize_t, __recv_chk, FILLS, b, n, (int f, void* b, size_t n, size_t room, int o), (f, b, n, room, o))
WRAP(ssize_t, recvfrom, FILLS, b, n, (int f, void* b, size_t n, int o, sockaddr* a, socklen_t* l), (f, b, n, o, a, l))
WRAP(ssize_t, __recvfrom_chk, FILLS, b, n, (int f, void* b, size_t n, size_t room, int o, sockaddr* a, socklen_t* l), (f, b, n, room, o, a, l))
WRAP(ssize_t, recvmsg, FILLS, m, 1, (int f, msghdr* m, int o), (f, m, o))
WRAP(int, recvmmsg, FILLS, m, n, (int f, mmsghdr* m, unsigned n, int o, timespec* t), (f, m, n, o, t))
WRAP(ssize_t, getrandom, FILLS, b, n, (void* b, size_t n, unsigned o), (b, n, o))
WRAP(int, getentropy, FILLS, b, n, (void* b, size_t n), (b, n))
WRAP(ssize_t, mq_receive, FILLS, b, n, (mqd_t q, char* b, size_t n, unsigned* p), (q, b, n, p))
WRAP(ssize_t, mq_timedreceive, FILLS, b, n, (mqd_t q, char* b, size_t n, unsigned* p, const timespec* t), (q, b, n, p, t))
WRAP(ssize_t, msgrcv, FILLS, b, sizeof(long) + n, (int q, void* b, size_t n, long type, int o), (q, b, n, type, o))
WRAP(ssize_t, process_vm_readv, FILLS, v, n, (pid_t p, const iovec* v, unsigned long n, const iovec* r, unsigned long m, unsigned long o) noexcept, (p, v, n, r, m, o))
WRAP(size_t, fread, FILLS, b, s * n, (void* b, size_t s, size_t n, FILE* f), (b, s, n, f))
WRAP(size_t, fread_unlocked, FILLS, b, s * n, (void* b, size_t s, size_t n, FILE* f), (b, s, n, f))
WRAP(size_t, __fread_chk, FILLS, b, s * n, (void* b, size_t room, size_t s, size_t n, FILE* f), (b, room, s, n, f))
WRAP(size_t, __fread_unlocked_chk, FILLS, b, s * n, (void* b, size_t room, size_t s, size_t n, FILE* f), (b, room, s, n, f))

WRAP(ssize_t, write, READS, b, n, (int f, const void* b, size_t n), (f, b, n))
WRAP(ssize_t, pwrite, READS, b, n, (int f, const void* b, size_t n, off_t at), (f, b, n, at))
WRAP(ssize_t, pwrite64, READS, b, n, (int f, const void* b, size_t n, off_t at), (f, b, n, at))
WRAP(ssize_t, writev, READS, v, n, (int f, const iovec* v, int n), (f, v, n))
WRAP(ssize_t, pwritev, READS, v, n, (int f, const iovec* v, int n, off_t at), (f, v, n, at))
WRAP(ssize_t, pwritev64, READS, v, n, (int f, const iovec* v, int n, off_t at), (f, v, n, at))
WRAP(ssize_t, pwritev2, READS, v, n, (int f, const iovec* v, int n, off_t at, int o), (f, v, n, at, o))
WRAP(ssize_t, pwritev64v2, READS, v, n, (int f, const iovec* v, int n, off_t at, int o), (f, v, n, at, o))
WRAP(ssize_t, vmsplice, READS, v, n, (int f, const iovec* v, size_t n, unsigned o), (f, v, n, o))
WRAP(ssize_t, send, READS, b, n, (int f, const void* b, size_t n, int o), (f, b, n, o))
WRAP(ssize_t, sendto, READS, b, n, (int f, const void* b, size_t n, int o, const sockaddr* a, socklen_t l), (f, b, n, o, a, l))
WRAP(ssize_t, sendmsg, READS, m, 1, (int f, const msghdr* m, int o), (f, m, o))
WRAP(int, sendmmsg, READS, m, n, (int f, mmsghdr* m, unsigned n, int o), (f, m, n, o))
WRAP(int, mq_send, READS, b, n, (mqd_t q, const char* b, size_t n, unsigned p), (q, b, n, p))
WRAP(int, mq_timedsend, READS, b, n, (mqd_t q, const char* b, size_t n, unsigned p, const timespec* t), (q, b, n, p, t))
WRAP(int, msgsnd, READS, b, sizeof(long) + n, (int q, const void* b, size_t n, int o), (q, b, n, o))
WRAP(ssize_t, process_vm_writev, READS, v, n, (pid_t p, const iovec* v, unsigned long n, const iovec* r, unsigned long m, unsigned long o) noexcept, (p, v, n, r, m, o))
WRAP(size_t, fwrite, READS, b, s * n, (const void* b, size_t s, size_t n, FILE* f), (b, s, n, f))
WRAP(size_t, fwrite_unlocked, READS, b, s * n, (const void* b, size_t s, size_t n, FILE* f), (b, s, n, f))
WRAP(int, fputs, READS, t, hooks ? strlen(t) : 0, (const char* t, FILE* f), (t, f))
WRAP(int, fputs_unlocked, READS, t, hooks ? strlen(t) : 0, (const char* t, FILE* f), (t, f))
WRAP(int, puts, READS, t, hooks ? strlen(t) : 0, (const char* t), (t))

// These reach the memory later, from inside libc.
#define WRAP_AND_ABANDON(Result, name, abandoning, parameters, arguments) \
    EXPORT Result name parameters noexcept {                          \
        abandoning;                                                   \
        return NEXT(name) arguments;                                  \
    }

WRAP_AND_ABANDON(int, aio_read, abandon_requests(&r, 1), (aiocb* r), (r))
WRAP_AND_ABANDON(int, aio_read64, abandon_requests(&r, 1), (aiocb64* r), (r))
WRAP_AND_ABANDON(int, aio_write, abandon_requests(&r, 1), (aiocb* r), (r))
WRAP_AND_ABANDON(int, aio_write64, abandon_requests(&r, 1), (aiocb64* r), (r))
WRAP_AND_ABANDON(int, setvbuf, abandon(b, n), (FILE* f, char* b, int mode, size_t n), (f, b, mode, n))
WRAP_AND_ABANDON(void, setbuffer, abandon(b, n), (FILE* f, char* b, size_t n), (f, b, n))
WRAP_AND_ABANDON(void, setbuf, abandon(b, BUFSIZ), (FILE* f, char* b), (f, b))
// clang-format on

EXPORT int lio_listio(int mode, aiocb* const requests[], int count, sigevent* event) noexcept {
    abandon_requests(requests, count);
    return NEXT_VERSION(lio_listio, "GLIBC_2.4")(mode, requests, count, event);
}

EXPORT int lio_listio64(int mode, aiocb64* const requests[], int count, sigevent* event) noexcept {
    abandon_requests(requests, count);
    return NEXT_VERSION(lio_listio64, "GLIBC_2.4")(mode, requests, count, event);
}

// It has no way to fail, so it must work where libc lacks it.
EXPORT void arc4random_buf(void* buffer, size_t size) noexcept {
    OpenBuffers buffers;
    buffers.add(buffer, size, FILLS, "arc4random_buf");
    if (const auto next = NEXT(arc4random_buf))
        next(buffer, size);
    else
        for (size_t done = 0; done < size;) {
            const long got = syscall(SYS_getrandom, static_cast<char*>(buffer) + done, size - done, 0);
            if (got < 0 && errno != EINTR) __builtin_trap();
            done += got < 0 ? 0 : got;
        }
    buffers.close();
}

// The memory gets a protection of the program's own.
// Allocators call this while dlsym itself allocates, so it goes straight to the kernel.
EXPORT int mprotect(void* address, size_t size, int protection) noexcept {
    abandon(address, size);
    return syscall(SYS_mprotect, address, size, protection);
}

EXPORT int pkey_mprotect(void* address, size_t size, int protection, int key) noexcept {
    if (key == -1) return mprotect(address, size, protection);  // as libc does, for kernels without keys
    abandon(address, size);
    return syscall(SYS_pkey_mprotect, address, size, protection, key);
}
