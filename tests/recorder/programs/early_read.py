"""Reads a result too early, through ctypes. Runs on every Python whose stacks the recorder can read."""

import ctypes
import faulthandler
import sys
import threading

if "faulthandler-first" in sys.argv:
    faulthandler.enable()
cuda = ctypes.CDLL("libcuda.so.1")
context, host, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
cuda.cuInit(0)
cuda.cuCtxCreate_v4(ctypes.byref(context), None, 0, 0)
if "faulthandler-last" in sys.argv:
    faulthandler.enable()
cuda.cuMemHostAlloc(ctypes.byref(host), ctypes.c_size_t(4), 2)
cuda.cuModuleGetFunction(ctypes.byref(kernel), None, b"fill")


def launch():
    values = [host, ctypes.c_int(42), ctypes.c_int(1)]
    arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
    cuda.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, None, arguments, None)  # @python launch


def größe():
    yield ctypes.c_int.from_address(host.value).value  # @python read


def work():
    cuda.cuCtxSetCurrent(context)
    launch()
    print(*größe(), flush=True)
    cuda.cuCtxSynchronize()


thread = threading.Thread(target=work)
thread.start()
thread.join()
if "crash" in sys.argv:
    ctypes.string_at(0)
