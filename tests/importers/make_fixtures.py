"""Makes the files in fixtures/ by running PyTorch on a GPU: python make_fixtures.py OUTDIR

Each file comes with PyTorch's own figures for it, which the importers' tests compare against.
"""

import gzip
import json
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

MIB = 1 << 20
HERE = str(Path(__file__).resolve().parent)
TOTALS = [
    f"{quantity}.all.{moment}"
    for quantity in ("reserved_bytes", "allocated_bytes", "requested_bytes", "allocation")
    for moment in ("current", "peak", "allocated")
] + ["segment.all.current", "segment.all.allocated", "num_ooms"]


def neutral(text: str) -> str:
    """The text without this machine's folders."""
    if "/site-packages/" in text:
        return "/venv/lib/site-packages/" + text.rpartition("/site-packages/")[2]
    return text.replace(HERE, "/project").replace(sys.base_prefix + "/lib", "/usr/lib")


def train(torch: Any, steps: int) -> list[Any]:
    weights = torch.ones(256, 1024, device="cuda", requires_grad=True)
    kept = []
    for step in range(steps):
        with torch.profiler.record_function("step"):
            batch = torch.ones(256, 1024).pin_memory().to("cuda", non_blocking=True)
            scratch = torch.zeros((12 + 10 * step) * MIB + 100, dtype=torch.uint8, device="cuda")
            loss = (weights * batch).relu().sum()
            loss.backward()
            kept.append(batch.clone())
            loss.item()
            del scratch
    return kept


def dump_snapshot(torch: Any, path: Path) -> None:
    torch.cuda.synchronize()
    stats = torch.cuda.memory_stats()
    state = torch.cuda.memory._snapshot()
    owners = [*state["segments"], *state["device_traces"][0]]
    owners += [block for segment in state["segments"] for block in segment["blocks"]]
    for owner in owners:
        for frame in owner.get("frames", []):
            frame["filename"] = sys.intern(neutral(frame["filename"]))
    path.with_suffix(".pickle").write_bytes(pickle.dumps(state))
    path.with_suffix(".totals.json").write_text(json.dumps({key: stats[key] for key in TOTALS}, indent=1) + "\n")


def snapshot(torch: Any, path: Path) -> None:
    torch.cuda.memory._record_memory_history(stacks="python")
    kept = train(torch, 3)
    torch.cuda.empty_cache()
    kept += train(torch, 1)
    dump_snapshot(torch, path)


def snapshot_late(torch: Any, path: Path) -> None:
    """A history that has lost its beginning."""
    kept = train(torch, 1)
    torch.cuda.memory._record_memory_history(max_entries=25, stacks="python")
    kept += train(torch, 3)
    dump_snapshot(torch, path)


def snapshot_expandable_oom(torch: Any, path: Path) -> None:
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    capacity = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(400 * MIB / capacity)
    torch.cuda.memory._record_memory_history(stacks="python")
    kept = train(torch, 2)
    large = [torch.empty(70 * MIB, dtype=torch.uint8, device="cuda") for _ in range(4)]
    del large[1]
    torch.cuda.empty_cache()  # leaves a hole in the middle of the segment
    try:
        kept.append(torch.empty(900 * MIB, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        kept.append(torch.empty(30 * MIB, dtype=torch.uint8, device="cuda"))
    dump_snapshot(torch, path)


def profile(torch: Any, path: Path, with_stack: bool = False) -> None:
    kept = train(torch, 1)
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    with torch.profiler.profile(profile_memory=True, with_stack=with_stack) as profiler:
        kept += train(torch, 3)
        torch.cuda.synchronize()
    stats = torch.cuda.memory_stats()
    names = [
        event.name()
        for event in profiler.profiler.kineto_results.events()
        if event.device_type() == torch.autograd.DeviceType.CUDA and not event.is_user_annotation()
    ]
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(f"{folder}/trace.json")
        text = Path(folder, "trace.json").read_text().replace(HERE, "/project")
    text = re.sub(r'("(?:traceName|host_name|trace_id)": *)"[^"]*"', r'\1""', text)
    path.with_suffix(".json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    totals = {
        "copies": sum(name.startswith("Memcpy") for name in names),
        "kernels_and_memory_events": sum(not name.startswith(("Memcpy", "Memset")) for name in names),
        **{key: stats[key] for key in TOTALS},
    }
    path.with_suffix(".totals.json").write_text(json.dumps(totals, indent=1) + "\n")


def profile_with_stack(torch: Any, path: Path) -> None:
    profile(torch, path, with_stack=True)


VARIANTS: dict[str, Callable[[Any, Path], None]] = {
    make.__name__: make for make in (snapshot, snapshot_late, snapshot_expandable_oom, profile, profile_with_stack)
}


def main(folder: str, variant: str = "") -> int:
    Path(folder).mkdir(parents=True, exist_ok=True)
    if variant:
        VARIANTS[variant](__import__("torch"), Path(folder, variant))
        return 0
    # The allocator's settings and history last for a process, so each variant gets its own.
    script = str(Path(__file__).resolve())
    children = [subprocess.Popen([sys.executable, script, folder, name]) for name in VARIANTS]
    return max(abs(child.wait()) for child in children)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
