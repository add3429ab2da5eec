// Puts the helper kernels around each launch, and takes in what they report.
#pragma once

#include "cuda/decode/call.h"
#include "modules.h"

namespace gpuinspect::deep::launches {

void before(Call& call, CUcontext context);
void after(Call& call, int result);

// Between those two, the driver announces each kernel of the call.
bool is_expected();
// The patch's user data. Null if this kernel is not watched.
const void* attach(CUcontext context, CUgraphNode node, std::shared_ptr<const KernelCode> code);
void detach();  // the latest

void end_context(CUcontext context);
bool is_own_work();

}  // namespace gpuinspect::deep::launches
