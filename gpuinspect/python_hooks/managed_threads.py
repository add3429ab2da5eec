"""Calls one function of a file on several named threads.

Started as: managed_threads.py FILE FUNCTION COUNT [ARG ...]
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import inspect
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Callable


def _load(path: str, name: str) -> Callable[..., object]:
    stem = os.path.splitext(os.path.basename(path))[0]
    spec = importlib.util.spec_from_file_location(stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(stem, module)
    spec.loader.exec_module(module)
    function: Callable[..., object] | None = getattr(module, name, None)
    if not callable(function):
        print(f"gpuinspect: {path} has no function named {name}", file=sys.stderr)
        sys.exit(2)
    return function


def _takes_index(function: Callable[..., object]) -> bool:
    """Only a parameter without a default gets it: `step(size=1024)` means a size."""
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:
        pass
    return False


def main(path: str, name: str, count: str, *arguments: str) -> int:
    recorder = runpy.run_path(os.path.join(os.path.dirname(__file__), "recorder.py"))
    set_state = recorder["function"]("set_thread_state", "c_char_p")
    sys.argv[:], sys.path[0] = [path, *arguments], os.path.dirname(os.path.abspath(path))
    function = _load(path, name)
    # The recorder starts with the driver. This makes no context, and lets every thread show from its first moment.
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuInit(0)
    failures = []

    def work(index: int) -> None:
        set_state(b"running\n")
        try:
            function(index) if _takes_index(function) else function()
        except BaseException as error:
            if not (isinstance(error, SystemExit) and not error.code):
                below_us = error.__traceback__ and error.__traceback__.tb_next
                text = "".join(traceback.format_exception(type(error), error, below_us))
                failures.append(index)
                set_state(recorder["encoded"](f"failed\n{text[-8000:]}"))
                print(f"Thread {name}-{index} failed:\n{text}", end="", file=sys.stderr)
                return
        set_state(b"finished\n")

    threads = [threading.Thread(target=work, args=(i,), name=f"{name}-{i}", daemon=True) for i in range(int(count))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
