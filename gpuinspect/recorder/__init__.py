"""The native recorder: its C++ sources, and the two libraries that are built from them."""

from pathlib import Path

RECORDER = Path(__file__).with_name("libgpuinspect_recorder.so")
SHIM = Path(__file__).with_name("libgpuinspect_shim.so")
