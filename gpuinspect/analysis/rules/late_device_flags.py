from gpuinspect.analysis.explain.story_builder import either_api
from gpuinspect.analysis.rule import Rule
from gpuinspect.trace import cuda_errors
from gpuinspect.trace.events import Event, Flag, Op

_FLAGS = {
    0x01: "cudaDeviceScheduleSpin",
    0x02: "cudaDeviceScheduleYield",
    0x04: "cudaDeviceScheduleBlockingSync",
    0x08: "cudaDeviceMapHost",
    0x10: "cudaDeviceLmemResizeToMax",
    0x80: "cudaDeviceSyncMemops",
}


def _named(flags: int) -> str:
    return " | ".join(name for bit, name in _FLAGS.items() if flags & bit) or "the device's flags"


def _cause(event: Event) -> str:
    """The runtime leaves cudaDeviceMapHost out of what it gives the driver, so the event may lack it."""
    error = f"{either_api(event, *cuda_errors.SET_ON_ACTIVE_PROCESS_NAMES)} ({cuda_errors.SET_ON_ACTIVE_PROCESS})"
    if event.result:
        return (
            f"This version of CUDA refuses that with {error}, so no flag is set. If cudaDeviceMapHost is among them, "
            "mapped memory may get no device pointer."
        )
    return (
        "This version of CUDA accepts that, and maps host memory with or without cudaDeviceMapHost. Older ones refuse "
        f"the call with {error} and set no flag, so mapped memory may get no device pointer there."
    )


class LateDeviceFlags(Rule):
    """Device flags were set after the context was already in use.

    Current versions of CUDA accept that, so it is a note. Older ones refuse the call with
    `cudaErrorSetOnActiveProcess` (708), and the program then runs without the flags. Without `cudaDeviceMapHost`,
    mapped memory has no device pointer there, and results stay 0. A refused call is an error.
    """

    name = "late-device-flags"
    precedence = 90
    faulty = """
        cudaMalloc(&input, bytes);
        cudaSetDeviceFlags(cudaDeviceMapHost);
    """
    fixed = """
        cudaSetDeviceFlags(cudaDeviceMapHost);
        cudaMalloc(&input, bytes);
    """

    def on_device_flags(self, event: Event) -> None:
        self._check(event)

    def explain_failure(self, event: Event) -> bool:
        return (
            event.op == Op.SET_DEVICE_FLAGS and event.result == cuda_errors.SET_ON_ACTIVE_PROCESS and self._check(event)
        )

    def _check(self, event: Event) -> bool:
        for context in self.state.contexts.values():
            made, use = context.created, context.first_use
            if not made or not made.flags & Flag.PRIMARY or context.destroyed or context.device != event.handle:
                continue
            if not (use := use or (made if event.result else None)):
                continue
            return self.report(
                "error" if event.result else "note",
                "device flags were set after the context was in use",
                [
                    self.tell.failure(event, f"sets {_named(event.value)}"),
                    self.tell.step(use, f"{self.tell.api(use)} has already used {context.label} here"),
                ],
                _cause(event),
                f"call {self.tell.api(event)} before {self.tell.line(use)}",
            )
        return False
