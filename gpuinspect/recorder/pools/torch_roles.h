// What PyTorch is doing as it allocates and frees. gpuinspect/python_hooks/torch_tensors.py is the other half.
//
// Hooks on modules or optimizers would change what torch.compile and the fast paths do. So the running module is read
// from the Python frames, and Python is asked for names now and then, in a pending call: the census.
#pragma once

#include "core/records.h"

namespace gpuinspect::torch_roles {

void add_phase_and_module(Record& block);
void request_census();

}  // namespace gpuinspect::torch_roles
