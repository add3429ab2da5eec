"""The rules, one to a file."""

from gpuinspect.analysis.rule import Rule
from gpuinspect.analysis.rules.cuda_after_fork import CudaAfterFork
from gpuinspect.analysis.rules.dead_context import DeadContext
from gpuinspect.analysis.rules.double_free import DoubleFree
from gpuinspect.analysis.rules.failed_call import FailedCall
from gpuinspect.analysis.rules.host_access_to_device_memory import HostAccessToDeviceMemory
from gpuinspect.analysis.rules.invalid_device import InvalidDevice
from gpuinspect.analysis.rules.invalid_free import InvalidFree
from gpuinspect.analysis.rules.invalid_pointer import InvalidPointer
from gpuinspect.analysis.rules.kernel_fault import KernelFault
from gpuinspect.analysis.rules.late_device_flags import LateDeviceFlags
from gpuinspect.analysis.rules.leak import Leak
from gpuinspect.analysis.rules.null_out_parameter import NullOutParameter
from gpuinspect.analysis.rules.out_of_bounds import OutOfBounds
from gpuinspect.analysis.rules.out_of_memory import OutOfMemory
from gpuinspect.analysis.rules.pageable_async_copy import PageableAsyncCopy
from gpuinspect.analysis.rules.stray_context import StrayContext
from gpuinspect.analysis.rules.stream_race import StreamRace
from gpuinspect.analysis.rules.uninitialized_read import UninitializedRead
from gpuinspect.analysis.rules.unsynchronized_host_read import UnsynchronizedHostRead
from gpuinspect.analysis.rules.unsynchronized_host_write import UnsynchronizedHostWrite
from gpuinspect.analysis.rules.use_after_free import UseAfterFree
from gpuinspect.analysis.rules.wrong_context import WrongContext
from gpuinspect.analysis.rules.wrong_copy_direction import WrongCopyDirection

# A failed call or a crash goes to the first rule that can explain it, so the specific ones come first.
RULES: tuple[type[Rule], ...] = (
    CudaAfterFork,
    UseAfterFree,
    DeadContext,
    KernelFault,
    HostAccessToDeviceMemory,
    NullOutParameter,
    InvalidDevice,
    OutOfMemory,
    LateDeviceFlags,
    WrongContext,
    DoubleFree,
    InvalidFree,
    WrongCopyDirection,
    OutOfBounds,
    InvalidPointer,
    FailedCall,
    UnsynchronizedHostWrite,
    UnsynchronizedHostRead,
    StreamRace,
    UninitializedRead,
    Leak,
    StrayContext,
    PageableAsyncCopy,
)
RULE_NAMES = tuple(sorted(rule.name for rule in RULES))
