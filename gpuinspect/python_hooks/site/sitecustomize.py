"""Found through PYTHONPATH by every Python that the recorded program starts. Installs the hooks, then steps aside.

Any version of Python may run this file, so it keeps to old syntax.
"""

import os
import sys


def _install_hooks(folder):  # type: (str) -> None
    package = type(sys)("_gpuinspect_hooks")
    package.__path__ = [os.path.dirname(folder)]
    sys.modules[package.__name__] = package
    __import__("_gpuinspect_hooks.hooks", fromlist=["install"]).install()


def _run_the_hidden_sitecustomize(folder):  # type: (str) -> None
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_folder = os.path.dirname(os.path.abspath(__file__))
try:
    if sys.hexversion >= 0x030A0000:
        _install_hooks(_folder)
finally:
    _run_the_hidden_sitecustomize(_folder)
