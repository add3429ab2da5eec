"""Words for one span of the timeline."""

from __future__ import annotations

from gpuinspect.trace.events import Op
from gpuinspect.trace.recording import NO_TIME, Recording
from gpuinspect.trace.schema import Direction, Kind
from gpuinspect.wording import format_bytes, format_duration
from gpuinspect_ui.model.lanes import Activity, Spans, Timeline


def span_title(recording: Recording, timeline: Timeline, spans: Spans, index: int) -> str:
    catalog, work, row = recording.catalog, recording.work, spans.rows[index]
    if spans.activity == Activity.OPEN_CALL:
        return catalog.name(recording.open_calls[row].api)
    if spans.activity > Activity.OPEN_CALL:
        return catalog.name(int(timeline.calls["api"][row]))
    size = format_bytes(int(work["size"][row]))
    match work["op"][row]:
        case Op.LAUNCH:
            return catalog.kernel(int(work["kernel"][row])).short_name
        case Op.COPY:
            return f"{Direction(work['direction'][row]).label or 'copy'} {size}"
        case Op.MEMSET:
            return f"memset {size}"
    return "host function"


def span_details(recording: Recording, timeline: Timeline, spans: Spans, index: int) -> list[str]:
    catalog, row = recording.catalog, spans.rows[index]
    duration = int(spans.ends[index] - spans.starts[index])
    timing = f"{format_duration(duration)}, at {format_duration(int(spans.starts[index]))}"
    if spans.activity == Activity.OPEN_CALL:
        call = recording.open_calls[row]
        return [f"has not returned after {timing}", f"waits for {call.waits_for}", catalog.place(call.stack)]
    if spans.activity > Activity.OPEN_CALL:
        failure = [f"failed with error {timeline.calls['result'][row]}"] * (spans.activity == Activity.FAILED_CALL)
        return [*failure, timing, catalog.place(int(timeline.calls["stack"][row]))]
    work = {name: int(values[row]) for name, values in recording.work.items()}
    if work["unfinished"]:
        timing = f"not seen to finish; queued at {format_duration(work['start'])}"
    elif work["gpu_end"] == NO_TIME:
        timing = f"queued at {format_duration(work['start'])}; the GPU reported no time for it"
    elif work["op"] == Op.COPY and duration:
        timing += f", {format_bytes(work['size'] * 1e9 / duration)}/s"
    ends = {Op.COPY: ("source", "destination"), Op.MEMSET: ("destination",)}.get(Op(work["op"]), ())
    memory = " → ".join(_memory(work[end], Kind(work[f"{end}_kind"])) for end in ends)
    caller = f"{catalog.name(work['api'])} on {catalog.thread(work['thread']).phrase}"
    return [line for line in (timing, memory, caller, catalog.place(work["stack"])) if line]


def span_buffer(recording: Recording, spans: Spans, index: int) -> int:
    """The buffer that a copy or memset is about, or 0."""
    if spans.activity >= Activity.OPEN_CALL:
        return 0
    return int(recording.work["destination"][spans.rows[index]] or recording.work["source"][spans.rows[index]])


def _memory(buffer: int, kind: Kind) -> str:
    return f"buffer #{buffer} ({kind.label})" if buffer else f"{kind.label} memory"
