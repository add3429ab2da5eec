"""Frees by the host that do not wait for the GPU."""

import pytest
from synthetic import Program, verdicts

from gpuinspect.trace.events import Origin


@pytest.mark.parametrize("origin", [Origin.STREAM_ORDERED, Origin.VIRTUAL])
@pytest.mark.parametrize(
    ("use", "severity"),
    [("copy", "error"), ("kernel", "warning"), ("word in a struct", None), ("awaited", None), ("library's", None)],
)
def test_a_free_that_does_not_wait_must_follow_a_wait(origin, use, severity):
    program = Program()
    stream, other = program.create_stream(0x100), program.allocate()
    by_library = {"stack": program.stack("/env/libc10_cuda.so")} if use == "library's" else {}
    address = program.allocate(origin=origin, **by_library)
    if use == "copy":
        program.copy(address, other, stream=stream)
    elif use == "word in a struct":
        program.launch("fill", address, stream=stream, declared="Arguments", width=32)
    else:
        program.launch("fill", address, stream=stream)
    if use == "awaited":
        program.synchronize()
    program.free(address, value=origin if origin == Origin.VIRTUAL else Origin.DEVICE, size=1024, line=10)
    assert verdicts(program.analyzed()) == [(severity, "use-after-free", 10)] * bool(severity)
