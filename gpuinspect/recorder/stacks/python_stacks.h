// Reads the calling thread's Python frames without the GIL: they cannot change while that thread is in here.
#pragma once

#include <cstdint>

namespace gpuinspect::python {

void start();
// Innermost first, each as PYTHON_FRAME | id. Safe in signal handlers.
int frames(uint64_t* out, int room);
bool in_interpreter_loop(uint64_t address);

}  // namespace gpuinspect::python
