import gzip
import pickle

import pytest
from foreign import FIXTURES, live_at_end, opened, pytorch_totals, snapshot

from gpuinspect.errors import TraceError
from gpuinspect.opening import open_trace, refresh_trace
from gpuinspect.trace.query.totals import summarize

WHOLE = ["snapshot", "snapshot_expandable_oom"]
ALL = [*WHOLE, "snapshot_late"]


def figures(recording):
    return summarize(recording), live_at_end(recording.allocations), live_at_end(recording.blocks)


@pytest.mark.parametrize("name", ALL)
def test_totals_are_pytorchs_own(name):
    recording, totals = open_trace(FIXTURES / f"{name}.pickle"), pytorch_totals(name)
    summary, reserved, allocated = figures(recording)
    assert recording.complete
    assert reserved == totals["reserved_bytes.all.current"]
    assert allocated == totals["allocated_bytes.all.current"]
    assert live_at_end(recording.blocks, "requested") == totals["requested_bytes.all.current"]
    assert summary.peak_bytes["device"] == totals["reserved_bytes.all.peak"]
    assert summary.peak_block_bytes == {"PyTorch": totals["allocated_bytes.all.peak"]}
    assert sum(finding.count for finding in recording.findings) == totals["num_ooms"]
    assert any("mid-run" in gap for gap in recording.gaps) == (name not in WHOLE)


@pytest.mark.parametrize("name", WHOLE)
def test_freed_blocks_get_the_size_that_the_allocator_gave_them(name):
    recording, totals = open_trace(FIXTURES / f"{name}.pickle"), pytorch_totals(name)
    assert len(recording.blocks["id"]) == totals["allocation.all.allocated"]
    assert recording.blocks["size"].sum() == totals["allocated_bytes.all.allocated"]
    assert recording.blocks["requested"].sum() == totals["requested_bytes.all.allocated"]
    assert recording.allocations["size"].sum() == totals["reserved_bytes.all.allocated"]


@pytest.mark.parametrize("name", ALL)
def test_each_block_begins_in_its_segment(name):
    recording = open_trace(FIXTURES / f"{name}.pickle")
    blocks = recording.blocks
    segments = {key: column[blocks["segment"] - 1] for key, column in recording.allocations.items()}
    assert (segments["address"] <= blocks["address"]).all()
    assert (blocks["address"] < segments["address"] + segments["size"]).all()
    assert (segments["start"] <= blocks["start"]).all()


@pytest.mark.parametrize("name", WHOLE)
def test_a_history_may_begin_at_any_entry(name, tmp_path):
    state = snapshot(name)
    history, (_, *final) = state["device_traces"][0], figures(open_trace(FIXTURES / f"{name}.pickle"))
    for first in range(0, len(history) + 1, 3):
        recording = opened(tmp_path, pickle.dumps({**state, "device_traces": [history[first:]]}))
        summary, *found = figures(recording)
        assert (found, recording.complete) == (final, True)
        assert summary.peak_block_bytes["PyTorch"] <= pytorch_totals(name)["allocated_bytes.all.peak"]


def test_annotations_do_not_stretch_the_timeline_back_beyond_the_history():
    recording, history = open_trace(FIXTURES / "snapshot_late.pickle"), snapshot("snapshot_late")["device_traces"][0]
    assert recording.manifest.started_ns == (history[0]["time_us"] - 1) * 1000
    assert recording.count("ranges") == 1


def test_a_history_that_stops_early_is_named_and_the_final_state_wins(tmp_path):
    state = snapshot()
    del state["device_traces"][0][40:]
    recording = opened(tmp_path, pickle.dumps(state))
    assert "does not lead to" in recording.interruptions[0]
    assert figures(recording)[1:] == figures(open_trace(FIXTURES / "snapshot.pickle"))[1:]


def test_running_out_of_memory_names_the_line_and_the_holders():
    recording = open_trace(FIXTURES / "snapshot_expandable_oom.pickle")
    (finding,) = recording.findings
    assert (finding.rule, finding.message) == ("out-of-memory", "an allocation of 900 MiB ran out of memory")
    assert recording.catalog.location(finding.places[0].stack).function == "snapshot_expandable_oom"
    assert finding.places[1].label == "210 MiB from here is live"
    assert "set_per_process_memory_fraction" in finding.cause


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_protocols_and_gzip_give_the_same(protocol, tmp_path):
    data = pickle.dumps({**snapshot(), "note": "long " * 20_000}, protocol)
    assert figures(opened(tmp_path, gzip.compress(data))) == figures(open_trace(FIXTURES / "snapshot.pickle"))


def test_the_older_layout_without_times_or_block_addresses(tmp_path):
    state = snapshot()
    for entry in state["device_traces"][0]:
        del entry["time_us"]
    for block in (block for segment in state["segments"] for block in segment["blocks"]):
        past = {"addr": block.pop("address"), "frames": block.pop("frames"), "real_size": block.pop("requested_size")}
        block["history"] = [past]
    recording = opened(tmp_path, pickle.dumps({key: state[key] for key in ("segments", "device_traces")}))
    assert summarize(recording).peak_block_bytes["PyTorch"] == pytorch_totals("snapshot")["allocated_bytes.all.peak"]
    assert any("have no time" in gap for gap in recording.gaps)


def test_a_bare_list_of_segments_has_totals_and_no_checks(tmp_path):
    recording = opened(tmp_path, pickle.dumps(snapshot()["segments"]))
    assert summarize(recording).peak_bytes["device"] == pytorch_totals("snapshot")["reserved_bytes.all.current"]
    assert recording.manifest.why_no("checks").startswith("nothing")
    assert any("no history" in gap for gap in recording.gaps)


@pytest.mark.parametrize("pending", ["active_pending_free", "active_awaiting_free"])
def test_a_block_that_waits_for_another_stream_is_no_longer_allocated(pending, tmp_path):
    segments = snapshot()["segments"]
    block = next(b for segment in segments for b in segment["blocks"] if b["state"] == "active_allocated")
    block["state"] = pending
    expected = pytorch_totals("snapshot")["allocated_bytes.all.current"] - block["size"]
    assert live_at_end(opened(tmp_path, pickle.dumps(segments)).blocks) == expected


def test_bad_and_unknown_records_are_counted(tmp_path):
    state = snapshot()
    state["segments"][0]["total_size"] += 512
    state["device_traces"][0] += [{"action": "teleport"}, {"action": "alloc", "addr": 512, "size": -1}]
    recording = opened(tmp_path, pickle.dumps(state))
    for words in ("1 malformed segment record", "1 malformed history record", "1 history entries have an action"):
        assert any(words in gap for gap in recording.gaps)
    assert not recording.complete


def test_ranks_merge_but_kinds_do_not():
    paths = [FIXTURES / f"{name}.pickle" for name in WHOLE]
    recording = open_trace(*paths)
    assert [process.label for process in recording.processes.values()] == [path.name for path in paths]
    assert live_at_end(recording.blocks) == sum(pytorch_totals(name)["allocated_bytes.all.current"] for name in WHOLE)
    with pytest.raises(TraceError, match="cannot be merged"):
        open_trace(paths[0], FIXTURES / "profile.json.gz")


def test_an_import_survives_being_saved_as_a_trace(tmp_path):
    source = FIXTURES / "snapshot_expandable_oom.pickle"
    refresh_trace(source, tmp_path / "saved.gputrace")
    saved, imported = open_trace(tmp_path / "saved.gputrace"), open_trace(source)
    assert (figures(saved), saved.findings, saved.gaps) == (figures(imported), imported.findings, imported.gaps)


UNWINDER = [
    ("torch::unwind::unwind()", "??", 0),
    ("torch::CapturedTraceback::gather(bool, bool, bool)", "??", 0),
    ("gather_with_cpp()", "??", 0),
    ("c10::cuda::CUDACachingAllocator::Native::DeviceCachingAllocator::malloc(int)", "CUDACachingAllocator.cpp", 0),
    ("at::detail::empty_cuda(c10::ArrayRef<long>)", "??", 0),
    ("at::native::addmm(at::Tensor const&)", "??", 0),
]
THREAD_START = [("std::thread::_M_run()", "/build/thread.cc", 82), ("clone3", "clone3.S", 81), ("", "<invalid>", 0)]
STACKS = {
    "train:7": [*UNWINDER, ("_PyEval_Vector", "/src/Python/ceval.c", 9), ("main", "/opt/app/train", 7), *THREAD_START],
    "torch::autograd::generated::AddmmBackward0::apply": [
        *UNWINDER,
        ("torch::autograd::generated::AddmmBackward0::apply(std::vector<at::Tensor>&&)", "??", 0),
        *THREAD_START,
    ],
    "at::native::addmm": [*UNWINDER, *THREAD_START],
    "net.py:12": [
        ("einsum", r"C:\Users\ada\env\Lib\site-packages\torch\functional.py", 385),
        ("inner", r"C:\Python312\Lib\contextlib.py", 81),
        ("forward", r"D:\work\lib\models\net.py", 12),
    ],
}


@pytest.mark.parametrize("place", STACKS)
def test_native_and_windows_frames_lead_to_the_users_line(place, tmp_path):
    state, frames = snapshot(), [dict(zip(("name", "filename", "line"), frame, strict=True)) for frame in STACKS[place]]
    for entry in state["device_traces"][0]:
        entry["frames"] = frames
    recording = opened(tmp_path, pickle.dumps(state))
    freed = recording.blocks["stack"][recording.blocks["end"] >= 0]
    assert set(map(recording.catalog.place, freed.tolist())) == {place}
