"""JUnit and SARIF for runs that have no tests."""

from dataclasses import replace

import pytest
from altered import run_with_an_argument, with_findings

from gpuinspect.report.formats.as_junit import render_junit
from gpuinspect.report.formats.as_sarif import render_sarif
from gpuinspect.report.formats.for_ci import in_run_folder
from gpuinspect.samples import SAMPLES
from gpuinspect.suppressions import apply_suppressions


def test_the_suffix_chooses_the_format(command, tmp_path, valid_junit, valid_sarif):
    for name, check in {"a.xml": valid_junit, "a.sarif": valid_sarif, "a.sarif.json": valid_sarif}.items():
        assert command("report", SAMPLES[1].trace, "-o", tmp_path / name) == (0, "")
        assert check((tmp_path / name).read_text())


@pytest.mark.parametrize("style", ["junit", "sarif"])
def test_a_part_of_the_run_is_refused(command, style):
    code, printed = command("report", SAMPLES[1].trace, "--format", style, "--from", "1ms")
    assert code == 2 and "covers the whole run" in printed


def test_text_stays_text(valid_junit, valid_sarif):
    recording = run_with_an_argument()
    message = "]]></failure>&amp;\x00\x1b[0m\ufffe\ud800 größe"
    recording = with_findings(recording, [replace(recording.findings[0], message=message)])
    verdict = apply_suppressions(recording, [])
    case, run = valid_junit(render_junit(recording, verdict)).values()
    assert case[0].get("message").endswith("]]></failure>&amp;\\x00\\x1b[0m\\ufffe\\ud800 größe")
    assert run.find("error") is not None or recording.ending.exit_code == 0
    assert valid_sarif(render_sarif(recording, verdict))["results"][0]["message"]["text"].startswith("]]></failure>")


def test_a_cut_trace_does_not_pass(valid_junit, valid_sarif):
    recording = replace(with_findings(run_with_an_argument(), []), ending=None)
    verdict = apply_suppressions(recording, [])
    [run] = valid_junit(render_junit(recording, verdict)).values()
    assert "incomplete" in run.find("error").get("message")
    assert [result["ruleId"] for result in valid_sarif(render_sarif(recording, verdict))["results"]] == [
        "run-not-passed"
    ]


def test_paths_are_relative_only_inside_the_runs_folder():
    recording = run_with_an_argument()
    recording = replace(recording, manifest=replace(recording.manifest, directory="/job/repo"))
    files = "/job/repo/src/a.cu", "src/../b.cu", "/job/repo2/a.cu", "../a.cu", "<string>"
    assert [in_run_folder(recording, file) for file in files] == ["src/a.cu", "b.cu", None, None, None]
