"""Finds kernels in the cubins that the recorder dumps, and analyses each one once."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from pathlib import Path

from gpuinspect.analysis.kernel_code.facts import KernelFacts
from gpuinspect.analysis.kernel_code.sass.elf import KernelImage, function_names, read_kernel
from gpuinspect.analysis.kernel_code.sass.flow import build_flow
from gpuinspect.analysis.kernel_code.sass.limits import Deadline, Unanalysable
from gpuinspect.analysis.kernel_code.sass.nvdisasm import NoDisassembler, disassemble
from gpuinspect.analysis.kernel_code.sass.paths import certain_accesses
from gpuinspect.analysis.kernel_code.sass.taint import possible_uses

__all__ = ["CubinFolder", "NoDisassembler"]

_SECONDS_FOR_A_NAME = 8.0
_MOST_VARIANTS = 4
_MOST_COPIES = 64
_GIVING_UP = (Unanalysable, LookupError, ValueError)  # the last two for operands of a form never seen


def _analyse(image: KernelImage, deadline: Deadline) -> KernelFacts:
    flow = build_flow(image, disassemble(image, deadline), deadline)
    uses, synchronizes = possible_uses(image, flow, deadline)
    try:
        return KernelFacts(uses, synchronizes, certain_accesses(image, flow, deadline))
    except _GIVING_UP:
        return KernelFacts(uses, synchronizes)


class CubinFolder:
    """Any thread may ask. Files may be added at any time, but never change."""

    def __init__(self, folder: Path, seconds_for_a_name: float = _SECONDS_FOR_A_NAME) -> None:
        self._folder = folder
        self._seconds_for_a_name = seconds_for_a_name
        self._lock = threading.Lock()
        self._indexed: set[str] = set()
        self._files: dict[int, list[str]] = defaultdict(list)  # by a name's hash, as the names take many megabytes
        self._name_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._answers: dict[tuple[str, int], KernelFacts | None] = {}  # by name and number of files that have it
        self._by_code: dict[bytes, KernelFacts] = {}

    def facts_of(self, mangled_name: str) -> KernelFacts | None:
        """None if the kernel is not here, or cannot be analysed. Raises NoDisassembler."""
        with self._lock:
            self._index_new_files()
            files = tuple(self._files.get(hash(mangled_name.encode(errors="replace")), ()))
            name_lock = self._name_locks[mangled_name]
        with name_lock:
            key = mangled_name, len(files)
            if key not in self._answers:
                try:
                    self._answers[key] = self._common_facts(mangled_name, files)
                except _GIVING_UP:
                    self._answers[key] = None
            return self._answers[key]

    def _index_new_files(self) -> None:
        try:
            present = {file for file in os.listdir(self._folder) if file.endswith(".cubin")}
        except OSError:
            return
        for file in sorted(present - self._indexed):
            self._indexed.add(file)
            for name in function_names(self._folder / file):
                self._files[hash(name)].append(file)

    def _common_facts(self, name: str, files: tuple[str, ...]) -> KernelFacts | None:
        if not 0 < len(files) <= _MOST_COPIES:
            return None
        deadline = Deadline(self._seconds_for_a_name)
        variants: dict[bytes, KernelImage] = {}
        for file in files:
            deadline.check()
            image = read_kernel(self._folder / file, name)
            variants[image.digest()] = image
            if len(variants) > _MOST_VARIANTS:
                return None
        for digest, image in variants.items():
            if digest not in self._by_code:
                self._by_code[digest] = _analyse(image, deadline)
        return KernelFacts.common_to([self._by_code[digest] for digest in variants])
