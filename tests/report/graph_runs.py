"""Synthetic runs whose graph replays have their times on the GPU."""

from dataclasses import replace

from test_graph_replays import BRANCH, STREAM, GraphProgram, decoder

from gpuinspect.trace.events import Op, Origin
from gpuinspect.trace.schema import from_columns

REPLAY_NANOSECONDS = 900


def _with_times(program):
    run = program.analyzed()
    work = run.columns("work", "process", "correlation", "op", "start")
    times = from_columns(
        "gpu_times", {**work, "start": work["start"] + 300, "end": work["start"] + 300 + REPLAY_NANOSECONDS}
    )
    return replace(run, chunks={**run.chunks, "gpu_times": [times]}, memo={})


def timed_decoder(form):
    """Five replays of an upload, three kernels and a download. The last event destroys the graph."""
    program = decoder(form)
    program.call(Op.GRAPH_DESTROY, api="cudaGraphExecDestroy", handle=1)
    return _with_times(program)


def racing_branch():
    """The host reads what a node on a branch downloads, without waiting for the replay."""
    program = GraphProgram("whole")
    data, other, staging = program.allocate(), program.allocate(), program.allocate(origin=Origin.PINNED)

    def add_nodes():
        program.launch("other", other, stream=STREAM)
        program.copy(staging, data, stream=BRANCH)

    program.capture(add_nodes, branches=True)
    program.replay()
    program.touch(staging)
    program.synchronize()
    return _with_times(program)
