"""Reads a download too early, through ctypes, while another thread runs Python."""

import ctypes
import faulthandler
import threading
import time

faulthandler.enable()  # which gives the guard's handler a small stack
cuda = ctypes.CDLL("libcuda.so.1")


def tick():
    while True:
        time.sleep(0.001)


def main():
    context, host, device, size = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t(4096)
    cuda.cuInit(0)
    cuda.cuCtxCreate_v4(ctypes.byref(context), None, 0, 0)
    cuda.cuMemHostAlloc(ctypes.byref(host), size, 0)
    cuda.cuMemAlloc_v2(ctypes.byref(device), size)
    cuda.cuMemsetD8_v2(device, 7, size)
    cuda.cuMemcpyAsync(host, device, size, None)
    label, result = "first batch", ctypes.c_int.from_address(host.value)
    seen = result.value  # @download read
    cuda.cuCtxSynchronize()
    print(label, "saw", seen)


threading.Thread(target=tick, name="ticker", daemon=True).start()
main()
