"""The list of events, its table in the API, and the search, on real recordings of every sort."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from altered import renamed, sample
from foreign import FIXTURES, made_up_nsys_export

import gpuinspect
from gpuinspect.opening import open_trace
from gpuinspect.report.tables import TABLE_BUILDERS
from gpuinspect.samples import find_sample
from gpuinspect.trace.file.truncate import drop_oldest
from gpuinspect.trace.query.event_list.index import index_events
from gpuinspect.trace.query.event_list.lookups import is_among, look_up, rows_where
from gpuinspect.trace.query.event_list.search import EventSearch
from gpuinspect.trace.recording import NO_TIME

RECORDINGS = Path(__file__).parents[1] / "recordings"
VERSION_1 = Path(__file__).parent / "formats" / "version-1.gputrace"
WHOLE_REPLAYS = RECORDINGS / "clean_replay_of_changing_graphs.ok.gputrace"
TIMED_NODES = RECORDINGS / "clean_update_from_reordered_graph.ok.gputrace"
DEEP_REPLAYS = RECORDINGS / "clean_graph_fork_join_update.ok.deep.gputrace"
BATCHES = RECORDINGS / "clean_batch_copy.ok.gputrace"


@pytest.fixture(scope="module")
def pipeline():
    return sample("pipeline")


def events_of(recording, kind=None):
    return [row for row in TABLE_BUILDERS["events"](recording).to_pylist() if kind in (None, row["kind"])]


def found(recording, text):
    """How many of each kind and name."""
    index = index_events(recording)
    sites = map(index.site_at, np.flatnonzero(EventSearch(index).find(text)))
    return Counter((site.kind.label, site.name) for site in sites)


def kinds(matches):
    return {kind for kind, _ in matches}


def test_a_kernel_has_its_shape_arguments_buffers_and_line():
    trace = gpuinspect.open_trace(find_sample("mapped_read_before_sync").trace)
    rows, [buffer] = trace.table("events").to_pylist(), trace.table("allocations").to_pylist()
    [kernel], [access] = ([row for row in rows if row["kind"] == kind] for kind in ("kernel", "host-access"))
    [call] = [row for row in rows if row["name"] == "cudaLaunchKernel"]
    assert [kernel[f"{part}_{axis}"] for part in ("grid", "block") for axis in "xyz"] == [1] * 6
    assert (kernel["shared_bytes"], kernel["arguments"]) == (0, hex(buffer["address"]))
    assert (kernel["name"], kernel["full_name"]) == ("answer", trace.table("kernels")["name"][0].as_py())
    assert kernel["buffers"] == access["buffers"] == [buffer["id"]]
    assert (kernel["call"], kernel["call_ns"], kernel["line"]) == (call["name"], call["start_ns"], call["line"])
    assert (call["result"], call["stream"], call["context"], call["thread"]) == (0, "default stream", 1, "main")
    assert (access["name"], access["duration_ns"]) == ("host read", None)
    assert access["line"] == trace.findings[0]["location"]["line"]
    assert trace.stack(kernel["stack"])[0]["function"]


@pytest.mark.parametrize(
    "path",
    [VERSION_1, TIMED_NODES, DEEP_REPLAYS, BATCHES, *(find_sample(n).trace for n in ("torch_training", "mpi_halo"))],
    ids=lambda path: path.stem,
)
def test_all_work_is_there_with_its_own_arguments(path):
    recording = open_trace(path)
    rows = events_of(recording)
    for kind, table in (("kernel", "kernels"), ("copy", "transfers"), ("range", "ranges")):
        listed = TABLE_BUILDERS[table](recording).to_pylist()
        same = [name for name in ("start_ns", "end_ns", "thread", "stream", "bytes") if listed and name in listed[0]]
        own = [row for row in rows if row["kind"] == kind]
        assert Counter(tuple(map(row.get, same)) for row in own) == Counter(tuple(map(row.get, same)) for row in listed)
    assert all(f"bytes={row['bytes']}" in row["arguments"] for row in rows if row["kind"] == "copy")
    held = {
        int(id_): (int(at), int(size))
        for id_, at, size in zip(*map(recording.holdings.get, ("id", "address", "size")), strict=True)
    }
    for kernel in (row for row in rows if row["kind"] == "kernel"):
        words = [int(word.strip("{},"), 16) for word in (kernel["arguments"] or "").split() if "0x" in word]
        assert kernel["grid_x"] and kernel["block_x"]
        for begin, size in (held[buffer] for buffer in kernel["buffers"] if buffer in held):
            assert ", …}" in kernel["arguments"] or any(begin <= word <= begin + size for word in words)
    starts = [row["start_ns"] or row["call_ns"] for row in rows]
    assert starts == sorted(starts)


@pytest.mark.parametrize(
    ("path", "call", "count"), [(BATCHES, "cudaMemcpyBatchAsync", 2), (DEEP_REPLAYS, "cudaGraphLaunch", 6)]
)
def test_a_call_that_does_several_things_is_one_row(path, call, count):
    assert [row["name"] for row in events_of(open_trace(path), "call")].count(call) == count


def test_a_wait_names_its_stream_and_a_failure_its_error(pipeline):
    waits = [row for row in events_of(pipeline) if row["name"] == "cudaStreamSynchronize"]
    queued = {(row["thread"], row["stream"]) for row in events_of(pipeline) if row["kind"] in ("kernel", "copy")}
    assert {(row["thread"], row["stream"]) for row in waits} <= queued
    failing = sample("null_pointer_copy_unchecked")
    [failed] = [row for row in events_of(failing) if row["result"]]
    assert "null" in failed["arguments"] and found(failing, "error") == {("call", failed["name"]): 1}


def test_a_whole_replay_is_one_row_that_its_nodes_find():
    recording = open_trace(WHOLE_REPLAYS)
    replays = events_of(recording, "graph-replay")
    assert len(replays) == 60 and all(row["buffers"] and row["duration_ns"] for row in replays)
    node = next(kernel for kernel in recording.columns("graph_nodes")["kernel"].tolist() if kernel)
    for text in (recording.catalog.kernel(node).short_name, f"#{replays[0]['buffers'][0]}"):
        assert "graph replay" in kinds(found(recording, text))


def test_other_tools_files(tmp_path):
    profile, export = open_trace(FIXTURES / "profile.json.gz"), open_trace(made_up_nsys_export(tmp_path / "a.sqlite"))
    for recording in (profile, export):
        kernels = events_of(recording, "kernel")
        assert len(kernels) == TABLE_BUILDERS["kernels"](recording).num_rows > 0
        assert len(events_of(recording, "call")) == recording.count("events")
        assert not any(row["arguments"] or row["grid_x"] for row in kernels)
        assert found(recording, "kernel").total() >= len(kernels)
    assert kinds(found(open_trace(FIXTURES / "snapshot.pickle"), "#3")) == {"buffer"}


def test_a_capped_trace_lists_what_it_has_kept(pipeline):
    capped = drop_oldest(pipeline, pipeline.count("events") // 3)

    def recent(recording):
        rows = [row for row in events_of(recording) if (row["call_ns"] or 0) >= capped.dropped.until]
        return [
            (row["name"], row["start_ns"], row["arguments"], row["stream"] or "")
            for row in rows
            if row["kind"] != "call"
        ]

    assert recent(capped) == recent(pipeline) != []
    assert 0 < found(capped, "filter").total() < found(pipeline, "filter").total()


def test_an_empty_recording(pipeline):
    empty = replace(pipeline, chunks={}, memo={})
    assert TABLE_BUILDERS["events"](empty).schema == TABLE_BUILDERS["events"](pipeline).schema
    assert not any(found(empty, text) for text in ("a", "#1", "0x10", "live", "a.py:1"))


def test_words_match_names_frames_and_owners_in_any_case(pipeline):
    assert found(pipeline, "FILTER worker-1") == {("kernel", "filter"): 160}
    assert found(pipeline, "pipeline.cu:107") == {("kernel", "filter"): 320, ("call", "cudaLaunchKernel"): 320}
    assert found(pipeline, "h2d load(") == {("copy", "H→D pinned → device"): 320}
    assert found(pipeline, "cudaLaunchKernel") == {("call", "cudaLaunchKernel"): 380}
    assert found(pipeline, "live").total() == np.count_nonzero(pipeline.allocations["end"] == NO_TIME)


@pytest.mark.parametrize(
    "text", ["pipeline.cu:1", "#0", "#99999", "#" + "9" * 30, "0x0", "0x" + "f" * 16, "0x" + "f" * 17, "#-1", "[", "#٣"]
)
def test_what_matches_nothing(pipeline, text):
    assert not found(pipeline, text)


def test_a_buffer_and_an_address_find_the_buffer_and_its_uses(pipeline):
    [access] = events_of(pipeline, "host-access")
    [number], address = access["buffers"], access["arguments"].removeprefix("address=")
    users = Counter(row["kind"].replace("-", " ") for row in events_of(pipeline) if number in row["buffers"])
    for text in (f"#{number}", address.upper()):
        matches = Counter(kind for kind, _ in found(pipeline, text).elements())
        assert matches.pop("buffer") == 1 and matches.pop("call") and matches == users
    assert kinds(found(pipeline, f"#{number} read")) >= {"host access"}


def test_a_tensor_and_a_gemm_by_another_name():
    assert kinds(found(sample("torch_out_of_memory"), "blocks.3.mlp.0.weight")) == {"buffer"}
    recording = renamed(sample("pipeline"), "filter", "nvjet_tst_128x64")
    assert found(recording, "gemm").total() == 320


def test_look_ups_agree_with_numpy_on_long_arrays():
    ids = np.random.default_rng(0).integers(0, 500, 100_000).astype(np.uint64)
    for table in (np.arange(500) * 3, np.arange(500) % 3 == 0):
        assert np.array_equal(look_up(table, ids.astype(np.int32)), table[ids])
    for wanted in ([], [7], [7, 30], [7, 2**40]):
        assert np.array_equal(is_among(ids, np.array(wanted, np.uint64)), np.isin(ids, wanted))
    assert np.array_equal(rows_where(lambda own: own > 400, ids), np.flatnonzero(ids > 400))
