"""For a replay that uses a pool block which has gone since the capture: whether the node really uses it."""

from __future__ import annotations

from gpuinspect.analysis.kernel_code.knowledge import TOUCHES, KernelUse
from gpuinspect.analysis.model import Buffer, Work
from gpuinspect.trace.events import TensorRole

_DESCRIPTOR_ALIGNMENT = 64  # a tensor map begins with its tensor's address


def is_real_pointer(work: Work, parameter: int, address: int, block: Buffer, use: KernelUse) -> bool:
    """A struct's unset members may hold the address of any array that was ever in use."""
    if not work.launch:
        return True
    if use.is_known:
        is_declared = work.launch.signature.parameters[parameter].is_pointer
        return use.does(TOUCHES) or (use.may(TOUCHES) and (is_declared or address == block.address))
    own = work.launch.signature.parameters[parameter]
    if own.is_exact and not own.is_large:
        return own.is_pointer or address == block.address
    offsets = [offset for (index, offset), word in work.launch.words.items() if (index, word) == (parameter, address)]
    is_in_descriptor = any(offset % _DESCRIPTOR_ALIGNMENT == 0 for offset in offsets)
    return address == block.address and (is_in_descriptor or block.role is TensorRole.PARAMETERS)
