"""The window on a trace of which only a part was kept."""

from pathlib import Path

from gpuinspect.capture.kept_part import KeptPart
from gpuinspect.capture.launch.bounds import parse_bound
from gpuinspect.trace.file.writer import chunks_in_order, write_compact
from gpuinspect_ui.dialogs.launch.form import LaunchForm


def kept(recording, path, first, last):
    part = KeptPart(parse_bound(first), parse_bound(last), Path("nowhere"), 0).apply(recording, 10**6)
    write_compact(path, part.manifest, chunks_in_order(part), part.ending, part.dropped)
    return part


def test_it_opens_on_the_kept_part_and_hatches_the_rest(user, pipeline, tmp_path, monkeypatch):
    first, last = kept(pipeline, path := tmp_path / "part.gputrace", "step:10", "step:14").kept
    view = user.open(path).timeline.view
    time = view.scale().time
    assert time.start < last and time.end > first and time.span < 2 * (last - first)
    hatched = view.grab().toImage()
    monkeypatch.setattr(type(pipeline), "holes", [])
    assert view.grab().toImage() != hatched


def test_the_launch_form_passes_the_bounds_on():
    request = LaunchForm(program="true", keep_from="step 3", keep_until="range:cell 7").request()
    form = LaunchForm.of_request(request)
    assert (form.keep_from, form.keep_until) == ("step:3", "range:cell 7")
