"""Selecting a replay shows its nodes, the lines that captured them, and the buffers that it depends on."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
import pytest
from pane_helpers import RECORDINGS, cell_point, cells, click_link, click_span, show_tab
from synthetic import PAGEABLE
from test_graph_replays import FORMS, STREAM, GraphProgram, decoder

from gpuinspect.opening import open_trace
from gpuinspect.trace.events import Flag, Op
from gpuinspect.trace.file.reader import read_trace
from gpuinspect.trace.file.writer import chunks_in_order, write_compact
from gpuinspect_ui.model.lanes import Activity
from gpuinspect_ui.model.query import Query, Subject
from gpuinspect_ui.model.snapshot import take_snapshot

FREED, LIVE = "Already freed at this replay", "Buffers that it depends on"


class CapturingProgram(GraphProgram):
    def __init__(self, form="whole"):
        super().__init__(form)
        self.segment = self.allocate(1 << 20)

    def block(self, offset, **fields):
        address = self.segment + offset
        self.call(Op.BLOCK_ALLOCATE, "pool", address=address, size=1024, handle=1024, **fields)
        return address

    def release(self, address):
        self.call(Op.BLOCK_FREE, "pool", address=address)

    def capture(self, add_nodes):
        """The captured calls stay on record, and so does whatever else happens meanwhile."""
        self.call(Op.CAPTURE_BEGIN, "cudaStreamBeginCapture", stream=STREAM)
        super().capture(add_nodes)
        for event in self.steps:
            if event["op"] in (Op.LAUNCH, Op.COPY):
                self.rows["events"].append({**event, "flags": event["flags"] | Flag.VOID | Flag.CAPTURED})
            elif event["op"] in (Op.BLOCK_ALLOCATE, Op.BLOCK_FREE, Op.HOST_CAPTURE):
                self.rows["events"].append(event)
        self.steps = [step for step in self.steps if step["op"] < Op.BLOCK_ALLOCATE]
        for seq, event in enumerate(self.rows["events"], 1):
            event["seq"] = seq
        self.call(Op.CAPTURE_END, "cudaStreamEndCapture", stream=STREAM)

    def replay(self):
        """All the events of one call have its times."""
        first = len(self.rows["events"])
        super().replay()
        for event in self.rows["events"][first:]:
            event.update(start=self.time, end=self.time + 500)
        self.synchronize()


def rebound_input(form="whole", kernel="layer"):
    """Buffer 2 is the input, 3 the weights and 4 an intermediate. Between two replays, 5 takes the input's place."""
    program = CapturingProgram(form)
    data, weights = program.block(0), program.block(1024)

    def add_nodes():
        hidden = program.block(2048, flags=Flag.NODE)
        program.copy(hidden, data, stream=STREAM, line=20)
        program.launch(kernel, hidden, weights, stream=STREAM, line=21)
        program.release(hidden)

    program.capture(add_nodes)
    program.replay()
    program.release(data)
    program.block(0)
    program.replay()
    return program.analyzed()


def many_layers(lines):
    program = CapturingProgram()
    weights = [program.block(1024 * layer) for layer in range(200)]

    def add_nodes():
        for layer, own in enumerate(weights):
            for name in ("gemm", "add"):
                program.launch(name, own, stream=STREAM, line=100 + layer % lines)

    program.capture(add_nodes)
    program.replay()
    return program.analyzed()


def replay_story(run, which=-1, kind="event"):
    events = run.columns("events", "op", "flags", "start")
    rows = np.flatnonzero(
        (events["flags"] & (Flag.NODE | Flag.VOID) == Flag.NODE) & np.isin(events["op"], (Op.LAUNCH, Op.GRAPH_LAUNCH))
    )
    return take_snapshot(run, Query(subject=Subject(kind, int(rows[which])))).story


def linked(story):
    sections = story.sections + story.later_sections
    return {
        own.heading: [link.target.id for link in own.links if link.target]
        for own in sections
        if own.heading and own.links
    }


def nodes(run, story):
    return [(step.label, run.catalog.location(step.stack).line) for step in story.steps[1:]]


@pytest.fixture
def open_run(user, tmp_path):
    def open_it(run):
        write_compact(path := tmp_path / "graph.gputrace", run.manifest, chunks_in_order(run), run.ending)
        return user.open(path)

    return open_it


@pytest.mark.parametrize("form", FORMS)
def test_a_block_counts_as_freed_only_in_the_replays_after_its_free(form):
    run = rebound_input(form)
    first, second = replay_story(run, 0), replay_story(run)
    assert (linked(first), linked(second)) == ({LIVE: [2, 3]}, {FREED: [2, 5], "Other buffers that it depends on": [3]})
    assert nodes(run, second) == [("D→D copy (1 KiB)", 20), ("layer", 21)]
    assert second.facts["Depends on"] == "2 buffers, 2 KiB, 1 already freed"
    assert second.facts["Its own"].startswith("1 intermediate")
    assert "no record of a capture" not in second.footnote


def test_a_replay_leads_to_a_nodes_line_and_to_the_freed_buffer(user, open_run):
    workspace = open_run(run := rebound_input(kernel="<b>layer</b>"))
    sheet = workspace.details.sheet
    click_span(user, Activity.GRAPH_REPLAY, "graph replay")
    assert FREED not in sheet.toPlainText() and "<b>layer</b>\nmain.cu:21" in sheet.toPlainText()
    click_link(user, sheet, "main.cu:21")
    user.wait(lambda: workspace.selection.chosen_frame(workspace.details.snapshot).line == 21)

    workspace.selection.pick(Subject("work", int(run.work["id"][-1])))
    user.wait(lambda: FREED in sheet.toPlainText())
    assert "its memory is now buffer #5" in sheet.toPlainText()
    click_link(user, sheet, "buffer #2")
    user.wait(lambda: workspace.details.topic.text() == "buffer")
    assert "graph of 1 kernel and 1 copy reads it, after it was freed" in sheet.toPlainText()


def test_a_timed_node_leads_to_its_graph(user):
    workspace = user.open(RECORDINGS / "graph_replayed_after_free.bug.gputrace")
    click_span(user, Activity.KERNEL, "kernel")
    assert "was put into the graph here\ngraph_replayed_after_free.cu:" in workspace.details.sheet.toPlainText()
    click_link(user, workspace.details.sheet, "graph replay")
    user.wait(lambda: workspace.details.topic.text() == "graph replay")
    assert "graph of 1 kernel" in workspace.details.sheet.toPlainText()


@pytest.mark.parametrize("form", FORMS)
def test_a_finding_in_a_replay_leads_to_the_graph(user, open_run, form):
    program = CapturingProgram(form)
    data = program.allocate()
    program.capture(lambda: program.launch("layer", data, stream=STREAM))
    program.free(data)
    program.replay()
    details = open_run(program.analyzed()).details
    click_link(user, details.sheet, "Show the graph")
    user.wait(lambda: FREED in details.sheet.toPlainText())


def test_a_buffers_life_has_its_own_heading_and_unbroken_times(user, open_run):
    workspace = open_run(rebound_input())
    workspace.selection.pick(Subject("buffer", 2))
    user.wait(lambda: workspace.details.topic.text() == "buffer")
    sheet = workspace.details.sheet
    life = sheet.toPlainText().split("Life, with the times when work was queued")[1]
    assert "allocated by" in life and "Stack of entry 1" in life
    assert "\xa0ms" in sheet.document().toRawText()


def test_a_graph_launch_in_the_table_of_events_shows_the_graph(user, open_run):
    workspace = open_run(rebound_input())
    show_tab(user, "Events", "events")
    pane = workspace.events
    row = max(row for row, name in enumerate(cells(pane, "Name")) if name == "cudaGraphLaunch")
    pane.view.scrollTo(pane.model.index(row, 0))
    user.click(pane.view.viewport(), cell_point(pane.view, row))
    user.wait(lambda: FREED in workspace.details.sheet.toPlainText())
    assert workspace.details.topic.text() == "graph replay"


def test_hundreds_of_nodes_are_grouped_until_all_are_asked_for(user, open_run):
    workspace = open_run(many_layers(lines=1))
    sheet = workspace.details.sheet
    click_span(user, Activity.GRAPH_REPLAY, "graph replay")
    assert all(text in sheet.toPlainText() for text in ("200 × gemm\nmain.cu:100", "200 × add", "188 smaller"))
    click_link(user, sheet, "List every node and buffer")
    user.wait(lambda: sheet.toPlainText().count("gemm") == 200)
    assert sheet.toPlainText().count("uses buffer #") == 200


def test_many_lines_get_one_row_each_and_then_a_count():
    story = replay_story(run := many_layers(lines=40))
    assert nodes(run, story)[0] == ("5 × gemm, 5 × add", 100)
    assert story.gap == (30, "100 more nodes")


def test_freed_pageable_memory_is_named_by_its_address():
    program = CapturingProgram()
    data = program.allocate()

    def add_nodes():
        program.copy(data, PAGEABLE, stream=STREAM)
        program.launch("layer", data, stream=STREAM)
        program.call(Op.HOST_CAPTURE, "", address=PAGEABLE, size=1024)

    program.capture(add_nodes)
    program.replay()
    program.call(Op.HOST_FREE, "free", address=PAGEABLE, size=1024)
    program.replay()
    run = program.analyzed()
    assert FREED not in linked(replay_story(run, 0))
    [link] = replay_story(run).sections[0].links
    assert link.before.startswith(f"reads 1 KiB of pageable memory at {PAGEABLE:#x}; freed at")


def test_a_stray_word_in_a_struct_is_no_cause_for_alarm():
    program = CapturingProgram()
    stray = program.block(0)
    program.capture(lambda: program.launch("layer", stray + 8, stream=STREAM, declared="Params", width=40))
    program.release(stray)
    program.replay()
    [heading] = linked(replay_story(program.analyzed()))
    assert "perhaps never used" in heading


def test_an_older_trace_says_what_it_lacks_and_accuses_no_intermediate():
    story = replay_story(open_trace(RECORDINGS / "clean_torch_replay_decode.ok.gputrace"))
    assert FREED not in linked(story) and LIVE in linked(story)
    assert "no record of a capture" in replay_story(decoder("whole").analyzed()).footnote


def test_a_replay_whose_definition_was_dropped_still_has_its_nodes():
    run = rebound_input()
    events = run.table("events")
    kept = events.filter(pc.field("start") >= int(run.work["start"][-1]))
    story = replay_story(run := replace(run, chunks={**run.chunks, "events": [kept]}, memo={}))
    assert nodes(run, story) == [("copy (1 KiB)", 20), ("layer", 21)]
    assert linked(story) == {LIVE: [3]} and "no longer has this graph's definition" in story.footnote


def test_observations_of_handles_and_host_memory_are_no_calls():
    program = CapturingProgram()
    program.call(Op.DESTROYED_HANDLE, "cudaEventRecord", handle=0x1234, value=1)
    program.call(Op.HOST_FREE, "free", address=PAGEABLE, size=8)
    program.call(Op.HANDLE_DESTROY, "cudaEventDestroy", handle=0x1234, value=1)
    timeline = take_snapshot(run := program.analyzed(), Query()).timeline
    rows = [row for lane in timeline.lanes if lane.thread for spans in lane.layers for row in spans.rows]
    names = {run.catalog.name(timeline.call_names[row]) for row in rows}
    assert names & {"cudaEventRecord", "free", "cudaEventDestroy"} == {"cudaEventDestroy"}


def test_the_life_of_a_buffer_ends_with_the_replay_that_still_has_its_address():
    run = open_trace(RECORDINGS / "graph_replayed_after_free.bug.gputrace")
    buffer = run.findings[0].buffer
    steps = take_snapshot(run, Query(subject=Subject("buffer", buffer), buffer=buffer)).story.steps
    assert [step.label for step in steps[-2:]] == ["freed", "accumulate still has its address"]


def test_a_free_block_of_a_compiled_graphs_pool_is_its_own():
    program = CapturingProgram()
    data = program.block(0, stack=program.stack(("/site-packages/torch/_inductor/cudagraph_trees.py", 1)))
    program.capture(lambda: program.launch("layer", data, stream=STREAM))
    program.release(data)
    program.replay()
    story = replay_story(program.analyzed())
    assert linked(story) == {} and story.facts["Its own"].startswith("1 intermediate")


def test_a_real_pytorch_graph_lists_the_input_that_was_freed(user, open_run):
    details = open_run(read_trace(RECORDINGS / "torch_graph_input_rebound.bug.gputrace")).details
    click_link(user, details.sheet, "Show the graph")
    user.wait(lambda: FREED in details.sheet.toPlainText())
    assert "#6" in details.sheet.toPlainText().partition(FREED)[2]


def test_a_nodes_freed_argument_is_its_buffer_and_not_the_segment():
    recording = open_trace(RECORDINGS / "torch_graph_input_rebound.bug.gputrace")
    (finding,) = recording.findings
    freed = f"#{finding.buffer} (freed)"
    story = take_snapshot(recording, Query(subject=Subject("work", finding.places[0].work))).story
    assert freed in story.facts["Arguments"] and "+" not in story.facts["Arguments"]
    assert (story.sections[0].heading, len(story.sections[0].links)) == (FREED, 1)

    table = take_snapshot(recording, Query(search="CUDAFunctorOnSelf_add", wanted=frozenset({"events"}))).events
    table.arguments.load(table.rows.tolist())
    marked = [table.text(row, "Kind") for row in range(len(table.rows)) if freed in table.text(row, "Arguments")]
    assert marked == ["kernel"] * 3  # one for each replay
