// One conversation with the collector, over a Unix socket in the spool's folder. It ends if the collector does.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gpuinspect::stop {

// capture/stopping/held_process.py mirrors these.
enum class Question : uint32_t { WHICH_OCCURRENCE, REACHED, ANY_FINDING };
enum class Verb : uint64_t { CONTINUE, HOLD_THREADS, READ, AWAIT_GDB, RUN_PDB };
struct Command {
    Verb verb;
    uint64_t first, second;
};

class Channel {
  public:
    static bool locate(const char* file_in_folder);
    static const char* folder();

    Channel();  // sets errno if it fails
    ~Channel();
    Channel(const Channel&) = delete;

    bool is_open() const { return socket_ >= 0; }
    int descriptor() const { return socket_; }
    // False if the collector is gone, or `is_over` comes true.
    bool receive(Command& command, bool (*is_over)()) const;
    void reply(const void* bytes, size_t size) const;
    void refuse(const char* reason) const;

  private:
    void send_all(const void* bytes, size_t size) const;

    int socket_ = -1;
};

}  // namespace gpuinspect::stop
