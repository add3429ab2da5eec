"""What the recorder writes for a graph's replays."""

from collections import Counter

import pytest

from gpuinspect.trace.events import Flag, Op
from gpuinspect.trace.file.reader import read_trace


def operations(recording):
    events = recording.columns("events", "op", "flags")
    return Counter(map(Op, events["op"][events["flags"] & Flag.ENTRY == 0]))


@pytest.mark.parametrize(
    ("nodes", "wish", "timed_alone"), [(3, "", True), (100, "", False), (3, "whole", False), (100, "nodes", True)]
)
def test_a_replay_is_one_event_whose_nodes_are_counted_and_guarded(
    stand_in, record, marks_of, nodes, wish, timed_alone
):
    run = record(stand_in.program("graphs"), "early_read", nodes, GPUINSPECT_GRAPH_TIMES=wish)
    assert (run.stdout, marks_of(*run.problems), run.report["gaps"]) == ("0\n", ["early_read"], [])
    assert run.report["summary"]["kernels"] == 50 * nodes
    recording = read_trace(run.trace)
    counts = operations(recording)
    assert [counts[op] for op in (Op.GRAPH_DEFINE, Op.LAUNCH, Op.GRAPH_LAUNCH, Op.GRAPH_DESTROY)] == [1, nodes, 50, 1]
    timed = Counter(recording.work["op"][recording.work["gpu_end"] > 0].tolist())
    assert (timed[Op.LAUNCH], timed[Op.GRAPH_LAUNCH]) == ((50 * nodes, 0) if timed_alone else (0, 50))


def test_a_changed_graph_is_described_and_guarded_anew(stand_in, record, marks_of):
    run = record(stand_in.program("graphs"), "changed_node", 40)
    assert (marks_of(*run.problems), run.report["summary"]["kernels"]) == (["changed_read"], 160)
    recording = read_trace(run.trace)
    assert (operations(recording)[Op.GRAPH_DEFINE], (recording.columns("graphs")["end"] > 0).tolist()) == (
        2,
        [True, False],
    )
