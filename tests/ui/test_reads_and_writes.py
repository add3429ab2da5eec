"""A buffer's life says what each kernel does with it, where the trace knows."""

import pytest
from pane_helpers import RECORDINGS, click_link, click_span
from synthetic import Program

from gpuinspect.analysis.kernel_code.facts import KernelFacts, Use
from gpuinspect.opening import open_trace
from gpuinspect.trace.file.writer import chunks_in_order, write_compact
from gpuinspect_ui.model.lanes import Activity
from gpuinspect_ui.model.query import Query, Subject
from gpuinspect_ui.model.snapshot import take_snapshot


def launch(program, name, *pointers, code=None):
    """`code` is a use for each parameter, or the very text that the trace has."""
    program.launch(name, *pointers)
    if code is not None:
        facts = code if isinstance(code, str) else KernelFacts(tuple((use,) for use in code)).encode()
        program.rows["kernel_code"].append({"kernel": program.rows["events"][-1]["handle"], "facts": facts})


def life_of(run, buffer=1):
    return take_snapshot(run, Query(subject=Subject("buffer", buffer), buffer=buffer)).story


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ([Use.READ], "may read"),
        ([Use.WRITE], "may write"),
        ([Use.ATOMIC], "may read and write"),
        ([Use.NONE], "ignores"),
        ([Use.VALUE], "ignores"),
        ([Use.UNKNOWN], "is given"),
        (None, "is given"),
        ("", "is given"),
        ("{damaged", "is given"),
    ],
)
def test_a_step_says_no_more_than_the_code_does(code, words):
    program = Program()
    launch(program, "step", program.allocate(), code=code)
    story = life_of(program.analyzed())
    assert story.steps[1].label == f"step {words} it"
    note = story.footnote
    assert ("is unknown" in note, "machine code" in note) == (words == "is given", words != "is given")


def test_each_launch_is_judged_by_the_argument_that_has_the_buffer():
    program = Program()
    one, other = program.allocate(), program.allocate()
    launch(program, "step", one, other, code=[Use.READ, Use.WRITE])
    launch(program, "step", other, one)
    story = life_of(program.analyzed())
    assert [step.label for step in story.steps[1:]] == ["step may read it", "step may write it"]
    assert story.facts["Read by"] == story.facts["Written by"] == "step (perhaps)"


def test_a_kernel_among_the_steps_that_are_left_out_is_still_summed_up():
    program = Program()
    data = program.allocate()
    for step in range(101):
        launch(program, "rare" if step == 50 else "usual", data, code=[Use.WRITE] if step == 50 else None)
    facts = life_of(program.analyzed()).facts
    assert (facts["Written by"], facts["Unknown for"]) == ("rare (perhaps)", "usual")


def test_a_deep_run_has_what_it_measured():
    story = life_of(open_trace(RECORDINGS / "kernels_share_a_halo.bug.deep.gputrace"))
    assert story.facts["Read by"] == story.facts["Written by"] == "smooth"
    assert "machine code" not in story.footnote


def test_a_kernel_leads_to_the_life_of_what_it_ignores(user, tmp_path):
    program = Program()
    used, unused = program.allocate(), program.allocate()
    launch(program, "<i>step</i>", used, unused, code=[Use.READ, Use.NONE])
    launch(program, "other", unused)
    program.synchronize()
    run = program.analyzed()
    write_compact(path := tmp_path / "run.gputrace", run.manifest, chunks_in_order(run), run.ending)
    workspace = user.open(path)
    sheet = workspace.details.sheet
    click_span(user, Activity.KERNEL, "kernel")
    assert "may read buffer #1" in sheet.toPlainText() and "ignores buffer #2" in sheet.toPlainText()
    click_link(user, sheet, "buffer #2")
    user.wait(lambda: workspace.details.topic.text() == "buffer")
    for text in ("Ignored by\n<i>step</i>", "Unknown for\nother", "<i>step</i> ignores it", "other is given it"):
        assert text in sheet.toPlainText()
