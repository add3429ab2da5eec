// The recorder's life in one process: start, fork and exit.
#pragma once

namespace gpuinspect::process {

// False if nothing can be recorded. Safe to call more than once.
bool start();
// A forked child has no spool until it calls CUDA, and most never do.
void ensure_spool();
bool is_forked_child();
// Kept until CUDA starts, if it has not yet. Null only writes what was kept.
void write_gap_when_recording(const char* text);
// Lifts the guard for good and says why nothing more is recorded.
void give_up(const char* reason);

}  // namespace gpuinspect::process
