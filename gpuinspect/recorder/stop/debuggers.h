// Lets gdb or pdb at a stopped program.
#pragma once

#include <ucontext.h>

#include "channel.h"

namespace gpuinspect::stop::debuggers {

// Replies with the address of an int that gdb sets once it has attached, and of a function that is then called.
void await_gdb(const Channel& channel);
bool gdb_has_attached();
void hand_over_to_gdb();
// From then on gdb has SIGTRAP to itself, so the guard cannot step over an access. The process stops no more.
bool is_under_gdb();
void show_crash_to_gdb();  // which passes every SIGSEGV on

// Replies when the user has left it.
void run_pdb(const Channel& channel, const ucontext_t* interrupted);
bool is_pdb_running();

}  // namespace gpuinspect::stop::debuggers
