"""Opens a line of source in the user's editor."""

from __future__ import annotations

import os
import shlex
import shutil
from pathlib import Path

from PySide6.QtCore import QProcess

from gpuinspect.errors import GpuInspectError

_AT_LINE = "+{line} {file}"
# Editors with a window of their own, in order of preference, and how each is told the line.
_EDITORS = {
    **dict.fromkeys(["code", "codium", "cursor"], "--goto {file}:{line}"),
    **dict.fromkeys(["zed", "subl"], "{file}:{line}"),
    **dict.fromkeys(["clion", "pycharm", "kate"], "--line {line} {file}"),
    "qtcreator": "-client {file}:{line}",
    **dict.fromkeys(["gvim", "emacs", "gedit", "gnome-text-editor", "geany", "xed", "pluma"], _AT_LINE),
}
_NEED_A_TERMINAL = {"vi", "vim", "nvim", "nano", "pico", "micro", "hx", "helix", "kak", "joe", "mcedit", "ed", "editor"}


def editor_command(file: Path, line: int) -> list[str]:
    """The editor that VISUAL or EDITOR names, unless it needs a terminal; otherwise one that is installed."""
    for choice in filter(None, [os.environ.get("VISUAL"), os.environ.get("EDITOR"), *_EDITORS]):
        try:
            program, *options = shlex.split(choice)
        except ValueError:
            continue
        if Path(program).stem not in _NEED_A_TERMINAL and (found := shutil.which(program)):
            words = _EDITORS.get(Path(program).stem, _AT_LINE).split()
            return [found, *options, *(word.format(file=file, line=line) for word in words)]
    raise GpuInspectError("No editor with a window was found. Name one in the VISUAL environment variable.")


def open_in_editor(file: str, line: int, folder: str, recorded: str) -> str:
    """Returns a caution, if the line is no longer what was `recorded`. `folder` is where the program ran."""
    path = Path(folder, file).absolute()  # so that no name from a trace can pass for an option
    if not os.path.isfile(path):
        raise GpuInspectError(f"{path} is not on this machine.")
    program, *arguments = editor_command(path, line)
    process = QProcess()
    process.setProgram(program)
    process.setArguments(arguments)
    if not process.startDetached():
        raise GpuInspectError(f"{program} could not be started.")
    try:
        with path.open(errors="replace") as source:
            present = source.read(1 << 22).split("\n")[line - 1 : line]
    except OSError:
        return ""
    unchanged = not recorded or (present and present[0].strip().startswith(recorded.strip()))
    return "" if unchanged else "The file has changed since the recording, so the line may have moved."
