"""A graph replay that is one row of work shows as one span, and counts as all its nodes."""

from dataclasses import replace

import pytest
from graph_runs import REPLAY_NANOSECONDS, racing_branch, timed_decoder
from pane_helpers import RECORDINGS, cells, click_span, show_tab

from gpuinspect.opening import open_trace
from gpuinspect.trace.file.writer import chunks_in_order, write_compact
from gpuinspect_ui.model.lanes import Activity
from gpuinspect_ui.model.query import Subject
from gpuinspect_ui.model.snapshot import Query, take_snapshot
from gpuinspect_ui.model.spans import span_title


@pytest.fixture
def open_run(user, tmp_path):
    def open_it(run):
        write_compact(path := tmp_path / "graph.gputrace", run.manifest, chunks_in_order(run), run.ending)
        return user.open(path)

    return open_it


def test_a_replay_is_one_span_with_its_nodes_in_the_details_and_the_transfers(user, open_run):
    workspace = open_run(timed_decoder("whole"))
    [[replays]] = [lane.layers for lane in workspace.timeline.view.lanes if lane.stream]
    assert (replays.activity, (replays.ends - replays.starts).tolist()) == (
        Activity.GRAPH_REPLAY,
        [REPLAY_NANOSECONDS] * 5,
    )
    assert "graph replay" in workspace.timeline.legend.entries

    click_span(user, Activity.GRAPH_REPLAY, "graph replay")
    text = workspace.details.sheet.toPlainText()
    for part in (
        "graph of 3 kernels and 2 copies",
        "layer2\nmain.cu:23",
        "D→H copy (1 KiB)\nmain.cu:25",
        "reads and writes buffer #1",
        "reads and writes buffer #2",
    ):
        assert part in text

    show_tab(user, "Transfers", "transfers")
    assert cells(workspace.transfers, "Direction") == ["H→D", "D→H"] * 5
    assert set(cells(workspace.transfers, "Duration")) == {"unknown"}
    assert workspace.transfers.summary.text() == "10 copies, 10 KiB"


def test_whole_replays_count_as_those_that_are_timed_node_by_node():
    runs = [timed_decoder(form) for form in ("whole", "nodes timed")]
    query = Query(stretch=(0, runs[0].duration), subject=Subject("stretch"), buffer=1, wanted=frozenset({"contexts"}))
    whole, timed = (take_snapshot(run, query) for run in runs)
    assert whole.story.facts == timed.story.facts and whole.story.facts["Kernels"] == "15 queued"
    grids = [{key: (cell.touched, cell.queued) for key, cell in each.contexts.cells.items()} for each in (whole, timed)]
    assert grids[0] == grids[1] == {(1, 1): (2, 25)}

    life = take_snapshot(runs[0], replace(query, subject=Subject("buffer", 1)), (), whole)
    assert life.story.facts["Used by"] == "5 graph replays"
    assert [step.label for step in life.story.steps[1:]] == ["graph of 3 kernels and 2 copies reads and writes it"] * 5


def test_a_graphs_definition_and_destruction_are_no_calls():
    timeline = take_snapshot(run := timed_decoder("whole"), Query()).timeline
    calls = [row for lane in timeline.lanes if lane.thread for spans in lane.layers for row in spans.rows]
    assert [run.catalog.name(timeline.call_names[row]) for row in calls].count("cudaGraphLaunch") == 5
    assert run.count("events") - 1 not in calls


def test_a_finding_about_a_node_on_a_branch_is_marked_on_its_replay(open_run):
    workspace = open_run(run := racing_branch())
    view, places = workspace.timeline.view, [place for place in run.findings[0].places if place.work]
    assert any(place.stream not in workspace.timeline.snapshot.timeline.stream_lanes for place in places)
    for place in places:
        lane, time = view.overlays().locate(place)
        assert (view.lanes[lane].layers[0].activity, time) == (Activity.GRAPH_REPLAY, run.work["gpu_start"][-1])


@pytest.mark.parametrize(
    ("name", "replays", "title"),
    [
        ("clean_torch_replay_decode.ok", 100, "graph of 56 kernels"),
        ("replay_read_before_sync.bug", 30, "graph of 81 kernels, 2 copies and 1 memset"),
        ("clean_replay_of_changing_graphs.ok", 60, "graph of 1 kernel and 1 copy"),
    ],
)
def test_each_real_replay_is_one_call_and_one_span_and_all_copies_are_listed(name, replays, title):
    run = open_trace(RECORDINGS / f"{name}.gputrace")
    snapshot = take_snapshot(run, Query(wanted=frozenset({"transfers"})))
    timeline = snapshot.timeline
    layers = [spans for lane in timeline.lanes for spans in lane.layers]
    titles = [span_title(run, timeline, spans, index) for spans in layers for index in range(len(spans.rows))]
    graphs = [text for text in titles if text.startswith("graph of")]
    assert (titles.count("cudaGraphLaunch"), len(graphs), graphs[-1]) == (replays, replays, title)
    assert snapshot.transfers.count == snapshot.summary.transfers
