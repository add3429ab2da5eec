"""See what a CUDA program does with memory, and why it goes wrong.

The public Python API is what `__all__` names. Everything else may change between releases.
"""

from __future__ import annotations

from gpuinspect.errors import GpuInspectError
from gpuinspect.version import VERSION as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuinspect.api import Trace, open_trace

__all__ = ["GpuInspectError", "Trace", "__version__", "open_trace"]


def __getattr__(name: str) -> object:
    # On first use, so that the command line starts without numpy and pyarrow.
    if name in ("Trace", "open_trace"):
        from gpuinspect import api

        return getattr(api, name)
    raise AttributeError(f"module 'gpuinspect' has no attribute {name!r}")
