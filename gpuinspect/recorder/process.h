// The recorder's life in one process: start, fork and exit.
#pragma once

namespace gpuinspect::process {

// False if nothing can be recorded. Safe to call more than once.
bool start();
// A forked child has no spool until it calls CUDA, and most never do.
void ensure_spool();
bool is_forked_child();
// Lifts the guard for good and says why nothing more is recorded.
void give_up(const char* reason);

}  // namespace gpuinspect::process
