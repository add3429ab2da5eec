#include "channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>

namespace gpuinspect::stop {
namespace {

constexpr int POLL_MILLISECONDS = 50;

char private_folder[PATH_MAX];

}  // namespace

bool Channel::locate(const char* file_in_folder) {
    const char* slash = strrchr(file_in_folder, '/');
    if (!slash || slash - file_in_folder >= PATH_MAX) return false;
    memcpy(private_folder, file_in_folder, slash - file_in_folder);
    return true;
}

const char* Channel::folder() { return private_folder; }

Channel::Channel() {
    // The folder's own path may be too long for an address.
    const int opened = open(private_folder, O_PATH | O_CLOEXEC);
    if (opened < 0) return;
    sockaddr_un address{AF_UNIX, {}};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/checkpoints", opened);
    socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const bool failed = socket_ >= 0 && connect(socket_, reinterpret_cast<sockaddr*>(&address), sizeof address);
    const int reason = errno;
    if (failed) close(socket_), socket_ = -1;
    close(opened);
    errno = reason;
}

Channel::~Channel() {
    if (!is_open()) return;
    shutdown(socket_, SHUT_RDWR);  // a child may have inherited it
    close(socket_);
}

bool Channel::receive(Command& command, bool (*is_over)()) const {
    for (pollfd waiting{socket_, POLLIN, 0}; !is_over();)
        if (poll(&waiting, 1, POLL_MILLISECONDS) > 0)
            return recv(socket_, &command, sizeof command, MSG_WAITALL) == sizeof command;
    return false;
}

void Channel::send_all(const void* bytes, size_t size) const {
    for (size_t done = 0; done < size;) {
        const ssize_t sent = send(socket_, static_cast<const char*>(bytes) + done, size - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) return;
        if (sent > 0) done += sent;
    }
}

// Each begins with its size, which is negative for a refusal.
void Channel::reply(const void* bytes, size_t size) const {
    send_all(&size, sizeof size);
    send_all(bytes, size);
}

void Channel::refuse(const char* reason) const {
    const int64_t size = -int64_t(strlen(reason));
    send_all(&size, sizeof size);
    send_all(reason, -size);
}

}  // namespace gpuinspect::stop
