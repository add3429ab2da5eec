"""--keep-from and --keep-until around PyTorch's steps. `GPUINSPECT_SWEEP_RESULTS=FOLDER` keeps the traces."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

from gpuinspect.capture.toolkit.readiness import recording_obstacle

OBSTACLE = recording_obstacle() or (not find_spec("torch") and "needs PyTorch")
pytestmark = pytest.mark.skipif(bool(OBSTACLE), reason=OBSTACLE or "")
STEPS = 300
TRAINING = f"""
import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 8)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
for step in range(1, {STEPS} + 1):
    if step == 200:
        torch.cuda.profiler.start()
    loss = model(torch.randn(32, 64, device="cuda")).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    torch.cuda.synchronize()
    if step == 204:
        torch.cuda.profiler.stop()
print("trained")
"""
OPTIONS = {
    "kept_whole": [],
    # The low cap makes the collector drop events while it still counts steps.
    "kept_steps": ["--keep-from", "step:200", "--keep-until", "step:204", "--max-events", "5000"],
    "kept_profiler": ["--keep-from", "cudaProfilerStart", "--keep-until", "cudaProfilerStop"],
}


def test_five_steps_are_kept_and_all_are_counted(run, tmp_path):
    (script := tmp_path / "training.py").write_text(TRAINING)
    with ThreadPoolExecutor() as threads:  # importing PyTorch takes most of the time
        runs = list(threads.map(lambda name: run(name, script, options=OPTIONS[name]), OPTIONS))
    whole, *parts = (trace for trace, _ in runs)
    for trace in (whole, *parts):
        print(trace.kept, trace.summary, trace.gaps, [trace.table(name).num_rows for name in ("steps", "kernels")])
    assert [output for _, output in runs] == ["trained\n"] * len(runs)

    steps = whole.table("steps").to_pylist()
    calls = whole.table("kernels")["call_ns"].to_pylist()
    expected = sum(steps[199]["start_ns"] <= call < steps[203]["end_ns"] for call in calls)
    assert (whole.kept, len(steps)) == (None, STEPS)
    for part in parts:
        assert part.complete and part.kept["from_reached"] and part.kept["until_reached"]
        assert part.table("kernels").num_rows == pytest.approx(expected, rel=0.1)
        assert part.table("steps").num_rows == STEPS
        assert all(part.summary[key] == whole.summary[key] for key in ("kernels", "blocks", "peak_block_bytes"))
        assert part.report["memory"]["peak"]["allocated_bytes"] == whole.report["memory"]["peak"]["allocated_bytes"]
        assert part.kept["start_seconds"] <= part.report["time"]["start_seconds"] < part.kept["end_seconds"]
        assert part.report["time"]["gpu_busy_fraction"] > 0
