"""Graph replays that were timed as a whole, in the work chart and the exports."""

import csv
import json

from graph_runs import REPLAY_NANOSECONDS, timed_decoder

from gpuinspect.report.charts.drawing import Text
from gpuinspect.report.charts.time_axis import TimeAxis
from gpuinspect.report.charts.work import work_chart
from gpuinspect.report.export.chrome_trace import chrome_trace
from gpuinspect.report.export.csv_table import spreadsheet
from gpuinspect.suppressions import Verdict

NO_FINDINGS = Verdict([], [])


def test_the_work_chart_has_a_row_of_replays_and_says_what_they_ran():
    chart = work_chart(run := timed_decoder("whole"), TimeAxis(0, run.duration), [])
    texts = [shape.text for shape in chart.drawing.shapes if isinstance(shape, Text)]
    assert texts[1:3] == ["replay", "5"] and "copy" not in texts
    assert "15 kernels and 10 copies (10 KiB)" in chart.caption


def test_perfetto_gets_a_slice_and_one_call_for_each_replay():
    events = json.loads(b"".join(chrome_trace(timed_decoder("whole"), NO_FINDINGS)))["traceEvents"]
    replays = [event for event in events if event.get("cat") == "graph_replay"]
    found = [
        (each["name"], each["dur"] * 1000, each["args"]["kernels"], each["args"]["copied bytes"]) for each in replays
    ]
    assert found == [("graph of 3 kernels and 2 copies", REPLAY_NANOSECONDS, 3, 2048)] * 5
    assert [event["name"] for event in events if event["name"].startswith("cudaGraph")] == ["cudaGraphLaunch"] * 5
    assert [event["ts"] for event in events if event["ph"] == "f"] == [replay["ts"] for replay in replays]


def test_the_spreadsheet_has_each_copy_of_each_replay_without_times():
    text = b"".join(spreadsheet(timed_decoder("whole"), NO_FINDINGS)).decode("utf-8-sig")
    copies = [row for row in csv.DictReader(text.splitlines()) if row["type"] == "transfer"]
    assert [row["direction"] for row in copies] == ["host-to-device", "device-to-host"] * 5
    assert {(row["bytes"], row["start_ns"], row["call"]) for row in copies} == {("1024", "", "cudaGraphLaunch")}
