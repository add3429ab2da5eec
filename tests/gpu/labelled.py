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
FOLDERS = [ROOT / "tests/gpu/programs", ROOT / "assets/examples"]
RECORDINGS = ROOT / "tests/recordings"
LABEL = re.compile(r"EXPECT: ([\w|-]+)( \(deep\))?")


@dataclass(frozen=True)
class Case:
    source: Path
    variant: str
    rules: tuple[str, ...] = ()
    line: int = 0

    @property
    def name(self):
        return f"{self.source.stem}.{self.variant}"

    @property
    def recording(self):
        return RECORDINGS / f"{self.name}.gputrace"


def cases():
    found = []
    for source in sorted(path for folder in FOLDERS for path in folder.iterdir() if path.suffix in (".cu", ".py")):
        lines = source.read_text().splitlines()
        labels = [(number, match) for number, text in enumerate(lines, 1) if (match := LABEL.search(text))]
        if labels or source.name.startswith("clean_"):
            found.append(Case(source, "ok"))
        for number, match in labels[:1]:
            if not match[2]:
                found.append(Case(source, "bug", tuple(match[1].split("|")), number))
    return found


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
    # Legal in today's CUDA, so a note is the right answer.
    loud = [f for f in report["findings"] if f["severity"] != "note" or f["rule"] == "late-device-flags"]
    found = {(f["rule"], Path(f["location"]["file"] or "?").name, f["location"]["line"]) for f in loud}
    if case.variant == "ok":
        assert (found, report["exit_code"], report["complete"]) == (set(), 0, True)
        assert report["summary"]["contexts"] > 0
    else:
        assert found
        assert found <= {(rule, case.source.name, case.line) for rule in case.rules}
