"""What the program printed, much as a terminal would leave it."""

from __future__ import annotations

import re

from gpuinspect.trace.recording import Recording

_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f]")
_OVERWRITTEN = re.compile(r"^[^\n]*\r(?=[^\r\n])", re.MULTILINE)
_OUTPUT_LINES, _OUTPUT_COLUMNS = 5000, 20_000
_CUT = "… [the rest of this line is only in the trace]"


def output_until(recording: Recording, moment: int | None) -> str:
    if moment is None:
        return readable_output(recording.output)
    texts = recording.table("output")["text"].filter(recording.columns("output", "time")["time"] <= moment).to_pylist()
    return readable_output("".join(text or "" for text in texts))


def readable_output(output: str) -> str:
    """Its end, with no escape codes, and progress bars redrawn."""
    earlier, *lines = output.rsplit("\n", _OUTPUT_LINES)
    lines.insert(0, "[earlier lines are only in the trace]" if "\n" in earlier else earlier)
    shown = (_TERMINAL_CODES.sub("", _OVERWRITTEN.sub("", line)) for line in lines)
    return "\n".join(line if len(line) <= _OUTPUT_COLUMNS else line[:_OUTPUT_COLUMNS] + _CUT for line in shown)
