"""Failures that answer a question, and those that come of a second context."""

from dataclasses import replace

import pytest
from synthetic import PAGEABLE, Program, lines, verdicts

from gpuinspect.analysis.offline import analyze
from gpuinspect.trace.events import LEGACY_STREAM, Op
from gpuinspect.trace.findings import MOST_FINDINGS

EVENT, OTHER_EVENT, STREAM = 0x100, 0x200, 0x300


@pytest.mark.parametrize(
    ("op", "api", "result", "severity"),
    [
        (Op.OTHER_CALL, "cudaHostGetFlags", 1, "note"),
        (Op.ALIAS, "cudaHostGetDevicePointer", 1, "note"),
        (Op.OTHER_CALL, "cudaFuncSetAttribute", 1, "note"),
        (Op.SET_DEVICE, "cudaGetDeviceProperties", 101, "note"),
        (Op.OTHER_CALL, "cudaMemPrefetchAsync", 101, "note"),
        (Op.OTHER_CALL, "cudaMemPrefetchAsync", 1, "error"),
        (Op.OTHER_CALL, "cudaGetSymbolAddress", 13, "error"),
        (Op.OTHER_CALL, "cudaStreamQuery", 400, "error"),
        (Op.SET_DEVICE, "cudaSetDevice", 101, "error"),
    ],
)
def test_a_call_that_asks_by_failing_is_a_note(op, api, result, severity):
    program = Program()
    program.call(op, api, result=result, address=PAGEABLE, source=PAGEABLE)
    assert [finding.severity for finding in program.analyzed().findings] == [severity]


@pytest.fixture
def switched():
    """A stream and an event of context 1, and then context 2 is current."""
    program = Program()
    program.create_stream(STREAM, line=1)
    program.call(Op.EVENT_RESET, "cudaEventCreate", handle=EVENT, line=2)
    program.create_context(2, device=1)
    program.call(Op.CONTEXT_SET, "cudaSetDevice", handle=2, context=2, line=3)
    program.call(Op.EVENT_RESET, "cudaEventCreate", handle=OTHER_EVENT, context=2, line=4)
    return program


@pytest.mark.parametrize(
    ("op", "fields", "rule", "story"),
    [
        (Op.LAUNCH, {"stream": STREAM}, "wrong-context", [10, 3, 1]),
        (Op.EVENT_RECORD, {"stream": LEGACY_STREAM, "handle": EVENT}, "wrong-context", [10, 2, 3]),
        (Op.EVENT_RECORD, {"stream": STREAM, "handle": OTHER_EVENT}, "wrong-context", [10, 4, 3, 1]),
        (Op.SYNC_EVENT, {"source": EVENT, "handle": OTHER_EVENT}, "wrong-context", [10, 2, 4, 3]),
        (Op.EVENT_RECORD, {"stream": STREAM, "handle": EVENT}, "failed-call", [10]),
        (Op.SYNC_EVENT, {"source": EVENT, "handle": EVENT}, "failed-call", [10]),
    ],
)
def test_another_contexts_handle_is_traced_to_its_creation_and_the_switch(switched, op, fields, rule, story):
    switched.call(op, result=400, context=2, line=10, **fields)
    switched.call(Op.CONTEXT_SET, "cudaSetDevice", handle=1)
    switched.call(Op.EVENT_RESET, "cudaEventCreate", handle=OTHER_EVENT)
    recording = switched.analyzed()
    assert [(finding.rule, lines(recording, finding)) for finding in recording.findings] == [(rule, story)]


def test_an_events_creation_is_remembered_after_many_others(switched):
    for _ in range(150):
        switched.call(Op.EVENT_RESET, "cudaEventCreate", handle=OTHER_EVENT, context=2, line=4)
    switched.call(Op.EVENT_RECORD, stream=LEGACY_STREAM, handle=EVENT, result=400, context=2, line=10)
    recorded = switched.recorded()
    [events] = recorded.chunks["events"]
    one_by_one = [events.slice(row, 1) for row in range(events.num_rows)]
    recording = analyze(replace(recorded, chunks={**recorded.chunks, "events": one_by_one}))
    assert [lines(recording, finding) for finding in recording.findings] == [[10, 2, 3]]


@pytest.mark.parametrize(("result", "kept"), [(801, MOST_FINDINGS + 1), (999, MOST_FINDINGS + 2)])
def test_no_number_of_notes_or_other_errors_crowds_out_an_error(result, kept):
    program = Program()
    for _ in range(MOST_FINDINGS + 1):
        program.call(Op.OTHER_CALL, result=result)
    program.call(Op.OTHER_CALL, result=999, line=10)
    found = verdicts(program.analyzed())
    assert (("error", "failed-call", 10) in found, len(found)) == (True, kept)
