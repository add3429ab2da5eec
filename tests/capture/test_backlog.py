"""An analysis that falls behind, on real recordings."""

from collections import defaultdict
from dataclasses import replace

import pyarrow as pa
import pytest

from gpuinspect.analysis import analyze
from gpuinspect.capture import backlog
from gpuinspect.samples import SAMPLES, find_sample
from gpuinspect.trace.file.reader import read_trace
from gpuinspect.trace.query.totals import summarize
from gpuinspect.trace.schema import TABLES


class Trace:
    def __init__(self):
        self.chunks = defaultdict(list)

    def append(self, name, table):
        self.chunks[name].append(table)

    def keep_small(self):
        pass


def fall_behind(whole):
    """Everything is queued, a minute before any of it is looked at."""
    trace, clock = Trace(), [0]
    waiting = backlog.Backlog(trace, lambda: clock[0])
    for name in (name for name, spec in TABLES.items() if not spec.derived):
        for offset in range(0, whole.count(name), 500):
            trace.append(name, whole.table(name).slice(offset, 500))
            waiting.add(name, trace.chunks[name][-1])
    for process in whole.catalog.processes:
        waiting.end_process(process)
    clock[0] = 60 * 10**9
    return waiting, lambda: replace(whole, chunks=dict(trace.chunks), memo={})


def test_it_says_that_it_is_behind_and_then_finds_the_same():
    whole = analyze(read_trace(find_sample("pipeline").trace))
    waiting, so_far = fall_behind(whole)
    waiting.work(0)
    assert so_far().findings == []
    assert [gap for gap in so_far().gaps if "not caught up" in gap]
    waiting.finish(quietly=True)
    assert (so_far().findings, so_far().gaps) == (whole.findings, whole.gaps)


def test_events_that_pile_up_go_in_together_and_keep_their_order(monkeypatch):
    whole = read_trace(find_sample("torch_training").trace)
    seen, add = [], backlog.Analyzer.add
    monkeypatch.setattr(backlog, "_MOST_JOINED", 2000)
    monkeypatch.setattr(backlog.Analyzer, "add", lambda *call: (seen.append(call[1:]), add(*call)))
    fall_behind(whole)[0].finish(quietly=True)
    batches = [table for name, table in seen if name == "events"]
    assert [batch.num_rows for batch in batches] == [2000, 2000, whole.count("events") - 4000]
    assert pa.concat_tables(batches).equals(whole.table("events"))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_skimming_keeps_the_totals_names_the_gap_and_invents_nothing(sample, monkeypatch):
    monkeypatch.setattr(backlog, "SKIM_ABOVE", 0)
    whole = read_trace(sample.trace)
    waiting, so_far = fall_behind(whole)
    waiting.finish(quietly=True)
    assert summarize(so_far()) == summarize(whole)
    assert {finding.rule for finding in so_far().findings} <= {finding.rule for finding in whole.findings}
    assert any("outran" in gap for gap in so_far().gaps) != whole.manifest.deep  # its footprints are never passed over
