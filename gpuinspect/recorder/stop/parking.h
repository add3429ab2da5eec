// Holds the program's other threads while one has stopped, in a signal handler that first takes their stacks.
#pragma once

#include <ucontext.h>

#include "channel.h"

namespace gpuinspect::stop::parking {

// A thread that is inside a CUDA call goes on to the call's end, since it may hold the driver's locks.
void hold_others(const ucontext_t* interrupted);
void send_stacks(const Channel& channel);  // the holding thread's first
void release();
bool is_holding();
// Gives the calling thread's stack, if it is wanted. For one that waits where no signal reaches it.
void report(const ucontext_t* interrupted);

// A held thread may have a lock that the stopped one needs. So if one of these lives too long, the others go on.
class Busy {
  public:
    Busy();
    ~Busy();
};

}  // namespace gpuinspect::stop::parking
