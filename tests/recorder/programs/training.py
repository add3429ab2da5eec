"""`training.py STEPS [crash]`: a loop of four launches and one buffer a step, with an early read in its first step.

Steps 20 to 22 lie between the profiler's calls, and all steps from 10 on in the range "late".
"""

import ctypes
import sys
import time

from _gpuinspect_hooks import ranges

cuda = ctypes.CDLL("libcuda.so.1")
context, host, kernel, lasting, buffer = (ctypes.c_void_p() for _ in range(5))
cuda.cuInit(0)
cuda.cuCtxCreate_v4(ctypes.byref(context), None, 0, 0)
cuda.cuMemHostAlloc(ctypes.byref(host), ctypes.c_size_t(4), 2)
cuda.cuMemAlloc_v2(ctypes.byref(lasting), ctypes.c_size_t(4096))
cuda.cuModuleGetFunction(ctypes.byref(kernel), None, b"fill")


def launch(pointer):
    values = [pointer, ctypes.c_int(42), ctypes.c_int(1)]
    arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
    cuda.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, None, arguments, None)


steps = int(sys.argv[1])
for step in range(1, steps + 1):
    if step == 10:
        late = ranges.begin("late")
    if step == 20:
        cuda.cuProfilerStart()
    cuda.cuMemAlloc_v2(ctypes.byref(buffer), ctypes.c_size_t(1 << 20 if step == steps - 1 else 1024))
    launch(buffer)
    launch(buffer)
    launch(buffer)
    launch(host)
    if step == 1:
        ctypes.c_int.from_address(host.value).value  # noqa: B018  @early read
    cuda.cuCtxSynchronize()
    cuda.cuMemFree_v2(buffer)
    if step == 22:
        cuda.cuProfilerStop()
    if step % 100 == 0:
        time.sleep(0.15)  # for the collector to drop some while the run goes on
ranges.end(late)
cuda.cuMemFree_v2(lasting)
cuda.cuMemFreeHost(host)
if "crash" in sys.argv:
    ctypes.string_at(0)
