#include "cubins.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "core/spool.h"

namespace gpuinspect {
namespace {

// With CUDA_MODULE_LOADING=EAGER a framework loads most of a gigabyte, and the spools need the room more.
constexpr uint64_t MOST_BYTES = 512 << 20, LEAST_ROOM_LEFT = 1 << 30;

bool has_room(const char* folder, uint64_t size) {
    static std::atomic<uint64_t> written;
    struct statvfs disk;
    rlimit limit;
    return !statvfs(folder, &disk) && disk.f_bavail * disk.f_frsize > LEAST_ROOM_LEFT + size &&
           !getrlimit(RLIMIT_FSIZE, &limit) && size < limit.rlim_cur && (written += size) < MOST_BYTES;
}

bool write_file(const std::string& path, std::string_view bytes) {
    const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return false;
    for (ssize_t done = 0; !bytes.empty() && (done = write(file, bytes.data(), bytes.size())) > 0;)
        bytes.remove_prefix(done);
    close(file);
    return bytes.empty();
}

}  // namespace

void keep_cubin(std::string_view cubin) {
    const char* const folder = getenv("GPUINSPECT_SPOOL");
    if (!folder || cubin.empty()) return;
    // By content, so that ranks share them.
    const std::string path = folder + ("/code/" + std::to_string(std::hash<std::string_view>()(cubin))) + ".cubin";
    if (!access(path.c_str(), F_OK)) return;
    const std::string unfinished = path + "." + std::to_string(getpid()) + "-" + std::to_string(spool::now());
    if (has_room(folder, cubin.size()) && write_file(unfinished, cubin) && !rename(unfinished.c_str(), path.c_str()))
        return;
    unlink(unfinished.c_str());
    // A kernel that is missing might be taken for another of the same name.
    write_file(folder + std::string("/code/incomplete"), {});
}

}  // namespace gpuinspect
