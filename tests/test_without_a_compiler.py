"""The viewer alone: it opens, imports and merges, and shows the findings that traces were saved with."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import gpuinspect
from gpuinspect.analysis import ANALYSIS_VERSION, core
from gpuinspect.analysis.offline import STORED_FINDINGS, analyze
from gpuinspect.opening import open_trace, refresh_trace
from gpuinspect.samples import find_sample
from gpuinspect.trace.file.reader import read_trace
from gpuinspect.trace.file.writer import chunks_in_order, write_compact

ROOT = Path(__file__).parents[1]
PATHS = [find_sample(name).trace for name in ("torch_training", "pipeline", "managed_threads", "mpi_halo")]


@pytest.fixture
def remove_core(monkeypatch, tmp_path):
    return lambda: monkeypatch.setattr(core, "LIBRARY", tmp_path / "absent.so")


def test_a_merge_shows_the_stored_findings_with_their_new_numbers_and_says_so(remove_core, tmp_path):
    paths = [tmp_path / path.name for path in PATHS]
    for path, copy in zip(PATHS, paths, strict=True):
        refresh_trace(path, copy)
    analysed = gpuinspect.open_trace(*paths)
    remove_core()
    stored = gpuinspect.open_trace(*paths)
    assert (stored.findings, stored.gaps) == (analysed.findings, [*analysed.gaps, STORED_FINDINGS])
    assert stored.report["remarks"] == analysed.report["remarks"]
    for name in ("kernels", "transfers", "ranges"):
        assert stored.table(name) == analysed.table(name)
    for name in (
        "allocations",
        "blocks",
    ):  # only an analysis ends one trace's memory when the next one's process starts
        assert stored.table(name).drop_columns("end_ns") == analysed.table(name).drop_columns("end_ns")


def test_an_older_analysis_is_kept_until_there_is_a_core_to_replace_it(remove_core, monkeypatch, tmp_path):
    whole, older, copy = read_trace(PATHS[1]), tmp_path / "older.gputrace", tmp_path / "copy.gputrace"
    manifest = replace(whole.manifest, analysis_version=ANALYSIS_VERSION - 1)
    write_compact(older, manifest, chunks_in_order(whole), whole.ending)
    remove_core()
    refresh_trace(older, copy)
    assert (open_trace(copy).findings, open_trace(copy).gaps) == (whole.findings, [STORED_FINDINGS])
    monkeypatch.undo()
    assert (open_trace(copy).findings, open_trace(copy).gaps) == (analyze(whole).findings, [])


def test_the_package_builds_and_works_with_no_compiler(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("gpuinspect", "ui", "assets"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    install = ["-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, *install], env={**os.environ, "CXX": "no-such-compiler"}, check=True)
    assert list(site.rglob("*.so")) == []

    def run(*words):
        command, environment = [sys.executable, "-m", "gpuinspect", *words], {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)

    snapshot = ROOT / "tests/importers/fixtures/snapshot_expandable_oom.pickle"
    refresh_trace(PATHS[1], current := tmp_path / "current.gputrace")
    reports = [
        json.loads(run("report", *files, "--format", "json").stdout) for files in ([current], PATHS[:2], [snapshot])
    ]
    assert [len(report["findings"]) for report in reports] == [2, 3, 1]
    assert [STORED_FINDINGS in report["gaps"] for report in reports] == [False, True, False]
    assert "install g++" in run("record", "-o", "run.gputrace", "--", "true").stderr
