"""Whose code is this? One table, keyed on the module that holds the code: a shared library, or a Python file."""

from __future__ import annotations

import re
from enum import Flag, auto
from functools import lru_cache
from typing import NamedTuple

from gpuinspect.trace.catalog import Frame


class Role(Flag):
    NONE = 0
    TOOL = auto()  # gpuinspect's own, which stacks leave out
    CUDA = auto()
    DRIVER = auto()
    INSTALLED = auto()  # not the user's to change
    CACHES = auto()  # it keeps memory for itself, which is no leak
    OWN_KERNELS = auto()  # they take liberties with padding and temporaries that the user's may not
    OWN_BUFFERS = auto()  # its kernels and threads share them by arrangements that cannot be seen from outside


class Library(NamedTuple):
    """Each is a regular expression. The last three are for code that is compiled into another module."""

    roles: Role
    module: str = ""
    source: str = ""
    function: str = ""
    kernel: str = ""


def _named(names: str) -> str:
    return rf"/lib({names})[^/]*$"


_SYSTEM_FOLDERS = (
    r"/(site|dist)-packages/|/lib(64)?/python\d|^(/usr)?/lib(32|64|exec)?/|^/usr/(local/)?include/|^/opt/nvidia/"
    r"|/cuda(-[\d.]+)?/(bin|lib|lib64|include|targets|extras)/|/include/(c\+\+|cccl|crt|thrust|cub|cuda)/"
)
LIBRARIES = (
    Library(Role.TOOL, r"/lib(gpuinspect_\w+|cupti|sanitizer-public)\.so|/gpuinspect/python_hooks/"),
    Library(Role.CUDA | Role.DRIVER, r"/libcuda\.so"),
    Library(
        Role.CUDA,
        r"/libcuda(rt)?(-\w+)?\.so",
        source=r"\.cudafe1\.stub\.c$|/(cuda_runtime|device_functions|host_runtime)\.h$",
        function=r"^(libcudart_static_|__cudart|cudart::|__cuda[A-Z]|__nv_|__sti____cuda)|__(wrapper__)?device_stub_",
    ),
    Library(Role.INSTALLED, _SYSTEM_FOLDERS, source=_SYSTEM_FOLDERS),
    Library(Role.INSTALLED, r"/libpython\d|/bin/python[\d.]*$|^<frozen |^linux-vdso"),
    Library(Role.INSTALLED, r"/lib(c|m|pthread|stdc\+\+|gcc_s|gomp|ffi|mpi\w*|nccl)\.so"),
    Library(Role.INSTALLED, r"/libcu(blas|dnn|fft|rand|solver|sparse)\w*\.so"),
    Library(
        Role.CACHES | Role.OWN_KERNELS | Role.OWN_BUFFERS,
        _named("nccl|nvshmem|cu(blas|dnn|fft|rand|solver|sparse|tensor|file)"),
        kernel=r"\b(cutlass|cub)::|cublas|cudnn|nccl|gemm|gemv|splitK|nvjet|xmma",
    ),
    Library(
        Role.CACHES | Role.OWN_KERNELS,
        _named("torch"),
        kernel=r"\b(at|at_cuda_detail|c10|flash|pytorch_flash)::|^fmha_",
    ),
    Library(Role.CACHES, _named("c10|rmm|tensorflow|mpi|uc[ptsm]")),
    Library(Role.CACHES, r"/cupy/cuda/(pinned_)?memory|/(numba|numba_cuda|jaxlib|jax_plugins)/"),
    Library(Role.CACHES, function=r"Caching\w*Allocator|pool_memory_resource", source="pool_memory_resource"),
)


@lru_cache(1 << 16)
def _roles(part: str, text: str) -> Role:
    roles = Role.NONE
    for library in LIBRARIES:
        if (pattern := getattr(library, part)) and re.search(pattern, text):
            roles |= library.roles
    return roles


def roles_of_module(path: str) -> Role:
    return _roles("module", path)


def roles_of_frame(frame: Frame) -> Role:
    """A Python frame has no module but its file."""
    compiled_in = _roles("source", frame.file) | _roles("function", frame.function)
    return roles_of_module(frame.module or frame.file) | compiled_in


def roles_of_kernel(name: str) -> Role:
    return _roles("kernel", name)
