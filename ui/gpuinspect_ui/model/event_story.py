"""What the details say about a call or a host access, and about the arguments of a kernel."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpuinspect.trace.events import Flag, Op
from gpuinspect.trace.query.event_list.arguments import read_arguments
from gpuinspect.trace.query.event_list.origins import NO_ORIGIN, EventReader, origins_of_work
from gpuinspect.trace.query.event_list.pointers import Pointers, find_pointees
from gpuinspect.trace.recording import Recording
from gpuinspect_ui.model.buffers import Buffers
from gpuinspect_ui.model.details import Story, call_story
from gpuinspect_ui.model.event_arguments import LinkedArguments
from gpuinspect_ui.model.lanes import Timeline
from gpuinspect_ui.model.query import Subject
from gpuinspect_ui.model.scenes import work_row

_MOST_LINKS = 30


def _arguments(recording: Recording, origin: int, is_call: bool, process: int, time: int) -> LinkedArguments:
    distinct, numbers = read_arguments(EventReader(recording), np.array([origin]), np.array([is_call]))
    arguments = distinct[numbers[0]]
    return LinkedArguments(arguments, find_pointees(recording, [Pointers(process, time, arguments.addresses)])[0])


def with_launch_facts(recording: Recording, story: Story | None) -> Story | None:
    """The story of some work."""
    if not story or (row := work_row(recording, story.work)) is None or recording.work["op"][row] != Op.LAUNCH:
        return story
    work, origin = recording.work_at(row), int(origins_of_work(recording, np.array([row]))[0])
    facts = _arguments(recording, origin, False, work["process"], work["start"]).facts
    last = {name: fact for name, fact in story.facts.items() if name == "Full name"}  # which can fill the pane
    return replace(story, facts={name: fact for name, fact in story.facts.items() if name not in last} | facts | last)


def event_story(recording: Recording, buffers: Buffers, timeline: Timeline, row: int) -> Story | None:
    events = recording.written("events")
    if not (story := call_story(recording, replace(timeline, calls=events), row)):
        return None
    event = {
        name: int(values[0]) for name, values in events.peek(["process", "op", "flags", "start"], row, row + 1).items()
    }
    linked = _arguments(
        recording, NO_ORIGIN if recording.manifest.source else row, True, event["process"], event["start"]
    )
    pointed = dict.fromkeys(pointee.buffer for pointee in linked.pointees.values())
    links = [("", buffers.phrase(buffer), Subject("buffer", buffer)) for buffer in pointed][:_MOST_LINKS]
    if event["op"] == Op.HOST_ACCESS:
        verb = "write" if event["flags"] & Flag.WRITE else "read"
        step = replace(story.steps[0], label=f"the host {verb}s here")
        facts = {"Address": hex(linked.arguments.addresses[0])} if linked.arguments.addresses else {}
        return Story("host access", f"host {verb}", facts, [step], None, "Buffer", links, extent=story.extent)
    heading = "Queued, and its buffers" if story.links and links else "Buffers" if links else story.heading
    return replace(story, facts=story.facts | linked.facts, heading=heading, links=story.links + links)
