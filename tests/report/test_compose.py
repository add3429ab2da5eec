"""What a report says and draws, on real recordings."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from altered import crowded, sample, with_output, with_tables
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuinspect.importers.failures import describe_checks
from gpuinspect.opening import open_trace
from gpuinspect.report.charts.drawing import Boxes, Polygon, Text, room_for
from gpuinspect.report.charts.memory import whole_mebibytes
from gpuinspect.report.charts.time_axis import RIGHT, TimeAxis
from gpuinspect.report.compose import DOCUMENT, ONE_PAGE, compose
from gpuinspect.report.formats.as_text import render_text
from gpuinspect.report.model import Chart, Code, Paragraph, Story
from gpuinspect.report.privacy.public_copy import Privacy
from gpuinspect.samples import SAMPLES
from gpuinspect.suppressions import Suppression, apply_suppressions
from gpuinspect.trace.events import Op
from gpuinspect.trace.header import Ending, Manifest
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import Direction

RECORDINGS = Path(__file__).parents[1] / "recordings"


def report_of(recording, limits=DOCUMENT, suppressions=()):
    return compose(recording, apply_suppressions(recording, suppressions), Privacy(), limits)


def items(report, kind):
    return [item for section in report.sections for item in section.items if isinstance(item, kind)]


def shapes(report, title, kind):
    [chart] = [chart for chart in items(report, Chart) if chart.title == title]
    return [shape for shape in chart.drawing.shapes if isinstance(shape, kind)]


def horizontal_extent(text):
    width = room_for(text.text)
    left = text.x - width * {"start": 0, "middle": 0.5, "end": 1}[text.anchor]
    return left, left + width


@pytest.mark.parametrize(
    "path", [*(each.trace for each in SAMPLES), *sorted(RECORDINGS.glob("*.bug.*"))[::4]], ids=lambda path: path.stem
)
def test_every_finding_is_told_and_no_label_is_clipped_or_covered(path):
    recording = open_trace(path)
    report = report_of(recording)
    told = items(report, Story)
    assert [story.rule for story in told] == [finding.rule for finding in recording.findings]
    for story, finding in zip(told, recording.findings, strict=True):
        source = recording.catalog.source_line(recording.catalog.location(finding.places[0].stack)).strip()
        assert "".join(line.text.strip() for line in story.steps[0].source.lines if line.marked) == source
        assert (len(story.steps), story.closing[-1].label) == (len(finding.places), "Fix")
    for chart in items(report, Chart):
        labels = [(text, *horizontal_extent(text)) for text in chart.drawing.shapes if isinstance(text, Text)]
        for index, (text, left, right) in enumerate(labels):
            assert 0 <= left <= right <= chart.drawing.width and 9 <= text.baseline <= chart.drawing.height - 3, text
            neighbours = [label for label in labels[:index] if abs(label[0].baseline - text.baseline) < 12]
            assert not [other for other, start, end in neighbours if start < right and left < end], text


def test_the_stamp_names_the_versions():
    recording = sample("pipeline")
    stamp = report_of(replace(recording, manifest=replace(recording.manifest, gpuinspect="0.0.1"))).stamp
    assert f"NVIDIA H200 · driver {recording.manifest.driver} · CUDA 13.0 · gpuinspect " in stamp
    assert "(recorded by 0.0.1)" in stamp


def test_a_copy_of_microseconds_shows_in_a_run_of_seconds():
    recording = sample("torch_training")
    work = recording.work
    downloads = np.flatnonzero((work["op"] == Op.COPY) & (work["direction"] == Direction.DEVICE_TO_HOST))
    assert (work["gpu_end"] - work["gpu_start"])[downloads].max() < 20_000 < recording.duration / 100_000
    [bars] = [
        shape.boxes
        for shape in shapes(report_of(recording), "Kernels and transfers", Boxes)
        if shape.colour == "orange"
    ]
    axis = TimeAxis.of(recording)
    assert [left for left, *_ in bars] == [axis.x(time) for time in work["gpu_start"][downloads]]
    assert min(width for _, _, width, _ in bars) >= 2


def test_a_peak_briefer_than_a_pixel_is_drawn_at_its_full_height():
    recording = sample("thread_context_destroyed_on_exit")
    recording = replace(recording, ending=replace(recording.ending, duration=3600 * 10**9))
    area, arrow = shapes(report_of(recording), "Memory over time", Polygon)
    top = [x for x, y in area.points if y == max(y for _, y in arrow.points)]
    assert max(top) - min(top) >= 2


def test_the_parts_of_nvidia_smi_add_up_as_printed():
    labels = [text.text for text in shapes(report_of(sample("torch_training")), "Why does nvidia-smi say more?", Text)]
    *parts, total = (int(label[:-4].replace(",", "")) for label in labels if label[0].isdigit())
    assert (len(parts), sum(parts)) == (4, total)


@settings(derandomize=True, database=None)
@given(st.lists(st.integers(0, 1 << 37), min_size=1, max_size=5))
def test_rounded_parts_keep_their_sum(sizes):
    rounded = whole_mebibytes(dict(enumerate(sizes)))
    assert sum(rounded.values()) == round(sum(sizes) / 2**20)
    assert all(abs(rounded[index] - size / 2**20) < 1 for index, size in enumerate(sizes))


@pytest.mark.parametrize("limits", [ONE_PAGE, DOCUMENT])
def test_a_flood_of_findings_is_counted_and_hides_no_rule(limits):
    report = report_of(crowded(sample("pipeline"), 2000), limits)
    told = items(report, Story)
    assert (report.conclusion, len(told)) == ("The program ran to its end. Found 2,000 errors.", limits.stories)
    assert {story.rule for story in told} == {"unsynchronized-host-read", "out-of-bounds"}
    assert items(report, Paragraph)[0].text.startswith(f"{2000 - limits.stories:,} of the 2,000 findings are left out")


def test_long_output_shows_its_end_as_a_terminal_would():
    report = report_of(
        with_output(sample("pipeline"), "line\n" * 100_000, "\x1b[1m10%\r100%\x1b[0m\r\nbell\x07"), ONE_PAGE
    )
    assert [line.text for line in items(report, Code)[-1].lines[-3:]] == ["line", "100%", r"bell\x07"]
    assert items(report, Paragraph)[-1].text == "Only the last 10 lines are shown."


def test_suppressed_findings_are_counted():
    report = report_of(sample("pipeline"), suppressions=[Suppression("out-of-bounds")])
    assert report.conclusion.endswith("Found 1 error (1 suppressed).") and len(items(report, Story)) == 1


def test_only_a_whole_and_successful_run_is_green():
    clean = sample("clean_pointer_passed_between_threads")
    failed = report_of(sample("managed_threads"))
    assert (report_of(clean).tone, report_of(clean.until(clean.duration - 1)).tone, failed.tone) == (
        "ok",
        "text",
        "error",
    )
    assert failed.title == "managed_threads.py:step" and failed.outcome.endswith("1 of 4 managed threads failed.")


def test_a_deep_run_warns_about_its_times():
    recording = sample("pipeline")
    report = report_of(replace(recording, manifest=replace(recording.manifest, deep=True)))
    assert sum("not representative" in gap for gap in report.gaps) == 1


def test_what_an_imported_file_lacks_is_unknown_and_not_zero():
    lacks = ["kernels: it has only memory", "transfers: it has only memory", f"checks: {describe_checks([])}"]
    recording = replace(sample("clean_pointer_passed_between_threads"), manifest=Manifest(source="a file", lacks=lacks))
    report = report_of(recording)
    assert [fact.label for fact in report.facts if fact.value == "unknown"] == ["Kernels", "Transfers"]
    assert report.conclusion.endswith("Nothing was checked.") and "driver unknown" in report.stamp
    assert report.gaps[-1].startswith("Nothing could be checked")
    assert "kernels unknown, transfers unknown" in render_text(recording, apply_suppressions(recording, []))


def test_a_run_without_cuda_has_no_figures():
    report = report_of(Recording(Manifest(["true"]), {}, Ending()))
    assert report.conclusion == "The program ran to its end. Nothing was checked."
    assert {fact.value for fact in report.facts} == {"unknown"}


def test_streams_beyond_the_limit_share_a_lane_and_no_work_is_lost():
    recording = sample("pipeline")
    work = recording.table("work")
    spread = pa.array(np.arange(work.num_rows) % 30 + 1, pa.uint32())
    report = report_of(
        with_tables(recording, work=work.set_column(work.column_names.index("stream"), "stream", spread))
    )
    labels = shapes(report, "Kernels and transfers", Text)
    assert "23 other" in [text.text for text in labels]
    assert sum(int(text.text.split()[0]) for text in labels if text.x == RIGHT + 8) == work.num_rows
