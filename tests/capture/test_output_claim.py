"""A new trace replaces nothing but an empty file, or a trace that is finished."""

import os
import subprocess
import sys
import zipfile

import pytest

from gpuinspect.capture.output_claim import check_output
from gpuinspect.capture.trace_file import TraceFile
from gpuinspect.errors import GpuInspectError
from gpuinspect.samples import SAMPLES
from gpuinspect.trace.header import Ending, Manifest

GPUINSPECT = [sys.executable, "-m", "gpuinspect"]


@pytest.mark.usefixtures("on_stand_in")
@pytest.mark.parametrize("command", ["record", "run"])
def test_the_script_is_not_overwritten(tmp_path, command):
    (script := tmp_path / "train.py").write_text("print('ran')\n")
    run = subprocess.run([*GPUINSPECT, command, "-o", script, script], capture_output=True, text=True)
    assert (run.returncode, run.stdout, script.read_text()) == (2, "", "print('ran')\n")
    assert "is no trace" in run.stderr


def test_neither_another_archive_nor_what_a_link_points_to_is_replaced(tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "extension.zip", "w") as file:
        file.writestr("manifest.json", '{"name": "another"}')
    (link := tmp_path / "run.gputrace").symlink_to(archive)
    before = archive.read_bytes(), archive.stat().st_mode
    for path in archive, link:
        with pytest.raises(GpuInspectError, match="is no trace"):
            TraceFile(path)
    assert (archive.read_bytes(), archive.stat().st_mode) == before


@pytest.mark.parametrize("size", [0, 5000, None], ids=["empty", "cut", "whole"])
def test_a_trace_may_be_replaced_and_asking_changes_nothing(tmp_path, size):
    (path := tmp_path / "old").write_bytes(data := SAMPLES[0].trace.read_bytes()[:size])
    check_output(path)
    check_output(tmp_path / "new")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], data)


def test_a_trace_is_held_from_before_it_begins_until_after_it_is_compacted(tmp_path):
    trace = TraceFile(path := tmp_path / "run.gputrace")
    with path.open("rb") as first:
        for step in (lambda: None, lambda: trace.begin(Manifest()), lambda: trace._start_rewrite(0)):
            step()
            with pytest.raises(GpuInspectError, match="another recording"):
                TraceFile(path)
        trace.finish(Ending())
        assert path.stat().st_ino != os.fstat(first.fileno()).st_ino
    with pytest.raises(GpuInspectError, match="another recording"):
        TraceFile(path)
    trace.close()
    check_output(path)


@pytest.mark.usefixtures("on_stand_in")
def test_a_second_recording_is_refused_and_the_first_keeps_its_verdict(stand_in, start_recording, marks_of, tmp_path):
    first = start_recording(stand_in.program("races"), "live", tmp_path / "finish", options=["--error-exitcode", "9"])
    first.wait_for("waiting")
    second = subprocess.run([*GPUINSPECT, "record", "-o", first.trace, "echo", "ran"], capture_output=True, text=True)
    assert (second.returncode, second.stdout) == (2, "")
    assert "%r" in second.stderr
    (tmp_path / "finish").touch()
    run = first.finish()
    assert (run.exit_code, marks_of(*run.problems)) == (9, ["early_read"])


@pytest.mark.usefixtures("on_stand_in")
def test_the_programs_own_output_is_no_place_for_the_trace(tmp_path):
    with (log := tmp_path / "log").open("w") as output:
        command = [*GPUINSPECT, "record", "-o", log, "echo", "ran"]
        run = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    assert (run.returncode, log.read_text()) == (2, "")
    assert "the program's output goes there" in run.stderr
