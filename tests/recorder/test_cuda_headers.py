"""Which of several sets of CUDA's headers the recorder is built with."""

import pytest

from gpuinspect import build


@pytest.mark.skipif(bool(build.obstacle()), reason="needs g++")
def test_headers_that_lack_cuda_13s_calls_are_passed_over(tmp_path, monkeypatch):
    for root, declared in ("old", "cuCtxSynchronize_params"), ("new", "cuCtxSynchronize_v2_params"):
        (tmp_path / root / "include/crt").mkdir(parents=True)
        for header in build.NEEDED_HEADERS:
            (tmp_path / root / "include" / header).write_text(f"struct {declared} {{}};\n")
    monkeypatch.setattr(build, "_cuda_roots", lambda: [tmp_path / "absent", tmp_path / "old", tmp_path / "new"])
    assert build.cuda_include_folders() == [tmp_path / "new/include"]
