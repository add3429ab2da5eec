"""See what a CUDA program does with memory, and why it goes wrong.

The public Python API is what `__all__` names. Everything else may change between releases; the command line, the JSON
report and the trace format are the stable ways in.
"""

from gpuinspect.version import VERSION as __version__

__all__ = ["__version__"]
