import gzip
import json

import pytest
from foreign import FIXTURES, live_at_end, opened, profile_text, pytorch_totals

from gpuinspect.opening import open_trace
from gpuinspect.report.tables import TABLE_BUILDERS
from gpuinspect.trace.query.totals import summarize

TEXT = profile_text()


@pytest.fixture(scope="module")
def reference():
    return open_trace(FIXTURES / "profile.json.gz")


def rows(recording, table):
    return TABLE_BUILDERS[table](recording).to_pylist()


def events(trace, category):
    return [event for event in trace["traceEvents"] if event.get("cat") == category]


@pytest.mark.parametrize("name", ["profile", "profile_with_stack"])
def test_totals_are_pytorchs_own(name):
    recording, totals = open_trace(FIXTURES / f"{name}.json.gz"), pytorch_totals(name)
    summary = summarize(recording)
    assert recording.complete
    assert summary.transfers == totals["copies"]
    assert summary.kernels + profile_text(name).count('"Device Type": 1') == totals["kernels_and_memory_events"]
    assert summary.peak_bytes["device"] == totals["reserved_bytes.all.peak"]
    assert summary.peak_block_bytes["PyTorch"] == totals["allocated_bytes.all.peak"]
    assert live_at_end(recording.blocks) == totals["allocated_bytes.all.current"]


def test_work_is_joined_to_its_call_and_keeps_its_length(reference):
    copies = rows(reference, "transfers")
    first = copies[0]
    assert (first["direction"], first["source_kind"], first["bytes"]) == ("host-to-device", "pinned", 1 << 20)
    assert (first["call"], first["thread"], first["stream"]) == ("cudaMemcpyAsync", "main", "stream 7")
    lengths = [round(event["dur"] * 1000) for event in events(json.loads(TEXT), "gpu_memcpy")]
    assert [copy["end_ns"] - copy["start_ns"] for copy in copies] == lengths
    assert {kernel["thread"] for kernel in rows(reference, "kernels")} == {"main", "pt_autograd_0"}
    assert [found["name"] for found in rows(reference, "ranges")] == ["step"] * 3
    assert not reference.work["unfinished"].any()


def test_stacks_point_at_the_users_function():
    copies = rows(open_trace(FIXTURES / "profile_with_stack.json.gz"), "transfers")
    assert {(copy["file"], copy["function"]) for copy in copies} == {("make_fixtures.py", "train")}


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: " " * 200_000 + text,
        lambda text: json.dumps(json.loads(text), indent="\t", sort_keys=True),
        lambda text: json.dumps(json.loads(text), separators=(",", ":")),
        lambda text: json.dumps(json.loads(text, parse_int=float)),
        lambda text: json.dumps(json.loads(text, parse_int=str, parse_float=str)),
        lambda text: json.dumps({"padding": "x" * 300_000, **json.loads(text)}),
        lambda text: json.dumps(json.loads(text)["traceEvents"][::-1]),
        lambda text: gzip.compress(text[:999].encode()) + gzip.compress(text[999:].encode()) + bytes(9),
        lambda text: text.replace('"aten::sum"', '"aten::\x01sum"'),
        lambda text: text.encode().replace(b'"aten::sum"', b'"aten::\xffsum"'),
        lambda text: text.replace('"aten::sum"', r'"C:\Users\x.py(3): f"'),
        lambda text: text.replace('"aten::sum"', '"{"device": "cpu"}(12): run"'),
        lambda text: text.replace('"queued": 0', '"queued": N/A'),
    ],
)
def test_spellings_and_the_profilers_own_mistakes_give_the_same(respell, reference, tmp_path):
    data = respell(TEXT)
    recording = opened(tmp_path, data)
    assert data != TEXT
    assert (summarize(recording), recording.complete) == (summarize(reference), True)


def test_the_layout_of_2021(reference, tmp_path):
    trace = json.loads(TEXT)
    older = {"kernel": "Kernel", "gpu_memcpy": "Memcpy", "cuda_runtime": "Runtime", "cpu_op": "Operator"}
    for event in trace["traceEvents"]:
        if event["name"] == "[memory]":
            del event["cat"]
            event["args"] = {key: event["args"][key] for key in ("Device Type", "Device Id", "Bytes")}
        elif event.get("cat") in older:
            event["cat"] = older[event["cat"]]
            event["tid"] = f"stream {event['tid']}" if "stream" in event["args"] else str(event["tid"])
            event["args"]["Call stack"] = (
                "/lib/python3.7/site-packages/torch/nn/x.py(5): forward;train.py(44): <module>"
            )
    recording = opened(tmp_path, json.dumps(trace))
    now, then = summarize(reference), summarize(recording)
    assert (then.kernels, then.transferred_bytes, then.threads) == (now.kernels, now.transferred_bytes, now.threads)
    assert {(copy["file"], copy["line"]) for copy in rows(recording, "transfers")} == {("train.py", 44)}
    assert 0 < then.peak_block_bytes["PyTorch"] <= now.peak_block_bytes["PyTorch"]
    assert any("matched to blocks by size" in gap for gap in recording.gaps)


def test_peer_copies_unmeasured_kernels_and_missing_sizes(reference, tmp_path):
    trace = json.loads(TEXT)
    peer, unsized = events(trace, "gpu_memcpy")[:2]
    peer["name"], peer["args"]["inContext"] = "Memcpy PtoP (Device -> Device)", peer["args"].pop("context")
    del peer["args"]["device"], unsized["args"]["bytes"], unsized["args"]["context"]
    events(trace, "kernel")[0].update(ts=0, dur=0)
    recording = opened(tmp_path, json.dumps(trace))
    assert (len(recording.contexts), recording.duration) == (1, reference.duration)
    assert rows(recording, "transfers")[0]["direction"] == "device-to-device"
    assert [kernel["end_ns"] for kernel in rows(recording, "kernels")].count(None) == 1
    assert any("have no size" in gap for gap in recording.gaps)


def test_a_failed_allocation_is_a_finding(tmp_path):
    trace = json.loads(TEXT)
    last = max((e for e in events(trace, "cpu_instant_event") if e["args"]["Device Type"] == 1), key=lambda e: e["ts"])
    trace["traceEvents"].append({**last, "name": "[OutOfMemory]", "args": {**last["args"], "Bytes": 50 << 20}})
    (finding,) = opened(tmp_path, json.dumps(trace)).findings
    assert finding.message == "an allocation of 50 MiB ran out of memory"
    assert "expandable_segments" in finding.fix


def test_ranks_keep_their_own_calls_and_clocks(reference, tmp_path):
    paths = [tmp_path / f"rank{rank}.json" for rank in range(2)]
    for rank, path in enumerate(paths):
        trace = json.loads(TEXT) | {"distributedInfo": {"rank": rank}}
        trace["baseTimeNanoseconds"] += rank * 10**9
        path.write_text(json.dumps(trace))
    copies, own = rows(open_trace(*paths), "transfers"), rows(reference, "transfers")
    expected = [(rank, copy["call_ns"] + rank * 10**9) for rank in range(2) for copy in own]
    assert [(copy["rank"], copy["call_ns"]) for copy in copies] == expected


def test_what_the_trace_lacks_is_said(tmp_path):
    trace = json.loads(TEXT)
    recording = opened(tmp_path, json.dumps({**trace, "traceEvents": events(trace, "cpu_op"), "schemaVersion": 2}))
    assert "profile_memory=True" in recording.manifest.why_no("allocations")
    assert "ProfilerActivity.CUDA" in recording.manifest.why_no("kernels")
    assert "newer" in recording.interruptions[0]


def test_one_damaged_event_costs_only_itself(reference, tmp_path):
    recording = opened(tmp_path, TEXT.replace('"cat": "kernel",', '"cat" "kernel",', 1))
    assert summarize(recording).kernels == summarize(reference).kernels - 1
    assert "not valid JSON in 1 place" in recording.interruptions[0]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_trace_opens_in_part(pack, reference, tmp_path):
    data = pack(TEXT.encode())
    recording = opened(tmp_path, data[: len(data) * 9 // 10])
    assert 0 < recording.count("work") < reference.count("work")
    assert "cut short" in recording.interruptions[0]
