"""The labelled programs, and what counts as the right answer for each.

A program holds one fault and its fix, chosen by its argument: `bug` or `ok`. The line that the finding should point at
carries `EXPECT: rule` (`a|b`: either rule; `(deep)`: only visible inside kernels). `clean_*` programs have no fault.
The programs and their labels are model-labelled.
"""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests/gpu/programs"
FOLDERS = [PROGRAMS, ROOT / "assets/examples"]
RECORDINGS = ROOT / "tests/recordings"
LABEL = re.compile(r"EXPECT: ([\w|-]+)( \(deep\))?")
ADVISORY = {"late-device-flags", "partial-copy"}  # legal, so a note is the right answer
ALSO_DEEP = {
    *("clean_chunked_mapped", "clean_graph_fork_join_update", "clean_interleaved_kernels", "clean_managed_halves"),
    *("clean_kernel_heap_and_globals", "clean_kernels_hand_over_by_flag", "clean_persistent_kernel_stop_flag"),
    *("clean_torch_many_operators", "cupy_stale_pointer", "mapped_read_before_sync", "misaligned_vector_store"),
    *("null_argument_between_launches", "torch_side_stream_block_reused"),
    *("clean_graphs_change_in_a_loop", "clean_loop_beside_waiting_kernel", "clean_shared_memory_to_the_last_byte"),
}
# Their deep runs check only the first launches.
DEEP_FIRST = {
    *("clean_loop_beside_waiting_kernel", "graph_made_late_overruns", "last_batch_overruns"),
    *("clean_graphs_change_in_a_loop", "triton_overruns_in_last_step", "wait_dropped_after_warm_up"),
}


@dataclass(frozen=True)
class Case:
    source: Path
    variant: str
    rules: tuple[str, ...] = ()
    line: int = 0
    deep: bool = False

    @property
    def name(self):
        return f"{self.source.stem}.{self.variant}{'.deep' * self.deep}"

    @property
    def options(self):
        return (["--deep-first", "3"] if self.source.stem in DEEP_FIRST else ["--deep"]) * self.deep

    @property
    def recording(self):
        return RECORDINGS / f"{self.name}.gputrace"


def cases(deep=False):
    found = []
    for source in sorted(path for folder in FOLDERS for path in folder.iterdir() if path.suffix in (".cu", ".py")):
        lines = source.read_text().splitlines()
        labels = [(number, match) for number, text in enumerate(lines, 1) if (match := LABEL.search(text))]
        if labels or source.name.startswith("clean_"):
            found.append(Case(source, "ok", deep=deep))
        for number, match in labels[:1]:
            if deep or not match[2]:
                found.append(Case(source, "bug", tuple(match[1].split("|")), number, deep))
    return found


def recorded_cases():
    """Those in `tests/recordings/`: every plain run, and the deep runs in which that makes a difference."""
    return cases() + [
        case for case in cases(deep=True) if "(deep)" in case.source.read_text() or case.source.stem in ALSO_DEEP
    ]


def build(source, folder, flags=("-g", "-lineinfo")):
    """The command that runs the program."""
    if source.suffix == ".py":
        return [sys.executable, str(source)]
    program = folder / source.stem
    if not program.exists():
        subprocess.run(["nvcc", "-arch=native", *flags, source, "-o", program, "-lcuda"], check=True)
    return [str(program)]


def check_report(case, report):
    """A fault is found under its rule on its line, with nothing else loud. A correct run is whole and quiet."""
    advisory = ADVISORY.intersection(case.rules or ADVISORY)
    loud = [f for f in report["findings"] if f["severity"] != "note" or f["rule"] in advisory]
    found = {(f["rule"], Path(f["location"]["file"] or "?").name, f["location"]["line"]) for f in loud}
    if case.variant == "ok":
        assert (found, report["exit_code"], report["complete"]) == (set(), 0, True)
        assert report["summary"]["contexts"] > 0
    else:
        assert found
        assert found <= {(rule, case.source.name, case.line) for rule in case.rules}
