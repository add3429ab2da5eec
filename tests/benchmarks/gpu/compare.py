"""What recording costs, beside the plain program and other tools. Needs a GPU, nvcc, CuPy and PyTorch.

    python tests/benchmarks/gpu/compare.py [WORKLOAD ...] [--tools TOOL ...] [--rounds N]

A workload is started once under each tool. After a round to warm up, they take turns, and the median counts.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuinspect import open_trace

HERE = Path(__file__).resolve().parent
USUAL = ("plain", "gpuinspect", "compute-sanitizer")
# Steps in a round, steps under a tool that patches kernels, and the tools.
WORKLOADS = {
    "training": (20, 2, (*USUAL, "without-roles", "deep", "torch.profiler", "memory-history")),
    "saxpy": (1000, 50, (*USUAL, "deep")),
    "tiled": (1000, 5, (*USUAL, "deep")),
    "launches": (100_000, 4000, USUAL),
    "launches-8": (100_000, 4000, USUAL),
    "cupy": (20_000, 2000, USUAL),
    "copies-1": (2000, 2000, USUAL),
    "copies-64": (30, 30, USUAL),
}
# Under --deep-first these run as one round, so that the checked steps and the start count too.
WHOLE_LOOPS = {"training": 300, "saxpy": 2000}


def start(workload, tool, folder):
    count = WORKLOADS[workload][tool in ("deep", "compute-sanitizer")]
    count = WHOLE_LOOPS[workload] if tool == "deep-first" else count
    program = [sys.executable, HERE / "frameworks.py"] if workload in ("training", "cupy") else [folder / "native"]
    record = [sys.executable, "-m", "gpuinspect", "record", "-o", folder / f"{workload}.{tool}.gputrace"]
    wrappers = {"gpuinspect": [*record, "--"], "deep": [*record, "--deep", "--"], "compute-sanitizer": [tool]}
    wrappers["deep-first"] = [*record, "--deep-first", "3", "--"]
    wrappers["without-roles"] = wrappers["gpuinspect"]
    command = [*wrappers.get(tool, []), *program, workload, str(count), tool]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True, bufsize=1)


def one_round(process):
    print(file=process.stdin)
    return next(float(line.split()[1]) for line in process.stdout if line.startswith("step "))


def describe_trace(path):
    trace = open_trace(path)
    loud = sum(finding["severity"] != "note" for finding in trace.findings)
    return f"{trace.summary['kernels']:,} kernels, {'whole' if trace.complete else 'NOT WHOLE'}, {loud} loud findings"


def compare(workload, processes, rounds, folder):
    times = {tool: [] for tool in processes}
    for _ in range(1 + rounds):
        for tool, process in processes.items():
            times[tool].append(times[tool][0] if tool == "deep-first" and times[tool] else one_round(process))
    for process in processes.values():
        process.stdin.close()
    medians = {tool: statistics.median(taken[1:]) for tool, taken in times.items()}
    for tool, median in medians.items():
        processes[tool].wait()
        trace = folder / f"{workload}.{tool}.gputrace"
        spread = f"{min(times[tool][1:]) * 1e6:,.1f} to {max(times[tool][1:]) * 1e6:,.1f}"
        figures = f"{median * 1e6:12,.1f} µs {median / medians['plain']:6.2f}x  ({spread})"
        print(f"{workload:<11}{tool:<18}{figures}  {describe_trace(trace) if trace.exists() else ''}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--tools", nargs="+", help="beside the plain program; all by default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder for the traces")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["nvcc", "-arch=native", "-O2", "-g", HERE / "native.cu", "-o", folder / "native"], check=True)
        for workload in options.workloads:
            known = [*WORKLOADS[workload][2], *["deep-first"] * (workload in WHOLE_LOOPS)]
            tools = [tool for tool in known if tool in ("plain", *(options.tools or [tool]))]
            compare(workload, {tool: start(workload, tool, folder) for tool in tools}, options.rounds, folder)


if __name__ == "__main__":
    main()
