"""Findings that the user has asked not to see again. They are set aside and counted, never dropped."""

from __future__ import annotations

import codecs
import contextlib
import difflib
import glob
import json
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from gpuinspect.errors import GpuInspectError

if TYPE_CHECKING:
    from gpuinspect.trace.catalog import Frame
    from gpuinspect.trace.findings import Finding
    from gpuinspect.trace.recording import Recording

_KEYS = ("rule", "file", "function", "reason")


@dataclass(frozen=True)
class Suppression:
    """Matches a finding if every given pattern does. File and function must match one frame of its stack."""

    rule: str = "*"
    file: str = ""
    function: str = ""
    reason: str = ""

    def matches(self, finding: Finding, frames: Sequence[Frame]) -> bool:
        anywhere = not (self.file or self.function)
        return fnmatchcase(finding.rule, self.rule) and (anywhere or any(map(self._matches_frame, frames)))

    def as_toml(self) -> str:
        # A JSON string is a TOML string, but for the delete character.
        values = {key: json.dumps(getattr(self, key), ensure_ascii=False).replace("\x7f", "\\u007f") for key in _KEYS}
        lines = [f"{key} = {value}\n" for key, value in values.items() if getattr(self, key) or key == "reason"]
        return "".join(["[[suppress]]\n", *lines])

    def _matches_frame(self, frame: Frame) -> bool:
        file = self.file.replace("\\", "/").removeprefix("./")
        paths = [path for path in (frame.file, frame.module) if path]
        in_file = any(fnmatchcase(path, pattern) for path in paths for pattern in (file, f"*/{file}"))
        names = (frame.function, frame.function.partition("(")[0])
        in_function = any(name == self.function or fnmatchcase(name, self.function) for name in names)
        return (not self.file or in_file) and (not self.function or in_function)


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    suppressed: list[Finding]

    def count(self, severity: str) -> int:
        return sum(finding.severity == severity for finding in self.findings)


def apply_suppressions(recording: Recording, suppressions: Sequence[Suppression]) -> Verdict:
    """Before merging, since another process may have reached the same line by a stack that is not suppressed."""
    from gpuinspect.analysis.suite_leaks import findings_with_leaks, merged_with_leaks

    def is_suppressed(finding: Finding) -> bool:
        frames = recording.catalog.frames(finding.places[0].stack)
        return any(suppression.matches(finding, frames) for suppression in suppressions)

    def those(suppressed: bool) -> list[Finding]:
        parts = ([own for own in part if is_suppressed(own) == suppressed] for part in findings_with_leaks(recording))
        return merged_with_leaks(recording, *parts)

    return Verdict(those(suppressed=False), those(suppressed=True))


def suppression_for(recording: Recording, finding: Finding) -> Suppression:
    """As narrow as it can be without a line number, which the next edit would change."""
    frame = recording.catalog.location(finding.places[0].stack)
    if not frame:
        return Suppression(finding.rule)
    file, function = PurePosixPath(frame.file or frame.module).name, frame.function.partition("(")[0].strip()
    return Suppression(finding.rule, glob.escape(file), glob.escape(function))


def parse_suppressions(text: str, file: Path) -> list[Suppression]:
    """`file` only names the text in errors."""
    return _entries(file, _settings(file, _parse_toml(text, file), is_ours=True))


def load_suppressions(files: Sequence[Path] = (), project_folder: Path | None = None) -> list[Suppression]:
    """From the given files, and from the nearest pyproject.toml at or above the project folder."""
    found: list[Suppression] = []
    for file in files:
        settings = _settings(file, _parse_toml(read_text(file), file), is_ours=True)
        if not settings:
            raise GpuInspectError(f"{file} has no [[suppress]] table; write `suppress = []` in it if that is meant")
        found += _entries(file, settings)
    if project := _project_file(project_folder):
        found += _entries(project, _settings(project, _parse_toml(read_text(project), project), is_ours=False))
    return found


def _project_file(folder: Path | None) -> Path | None:
    """None unless it mentions us: somebody else's broken pyproject.toml is no reason to stop."""
    with contextlib.suppress(OSError):  # the current folder may be gone, too
        folder = (folder or Path.cwd()).absolute()
        for parent in (folder, *folder.parents):
            if (path := parent / "pyproject.toml").is_file():
                return path if b"gpuinspect" in path.read_bytes() else None
    return None


def read_text(file: Path) -> str:
    try:
        data = file.read_bytes()
    except OSError as error:
        raise GpuInspectError(f"cannot read {file}: {error.strerror}") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise GpuInspectError(f"{file} is not UTF-8 text") from None


def _parse_toml(text: str, file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise GpuInspectError(f"{file} is not valid TOML: {error}") from None


def _settings(file: Path, document: dict[str, Any], is_ours: bool) -> dict[str, Any]:
    """[tool.gpuinspect], or else the top level of a file that is all ours."""
    tools = document.get("tool")
    settings = tools.get("gpuinspect") if isinstance(tools, dict) else None
    if settings is None:
        settings = document if is_ours else {}
    if not isinstance(settings, dict) or set(settings) - {"suppress"}:
        unknown = min(set(settings) - {"suppress"}) if isinstance(settings, dict) else "gpuinspect"
        raise GpuInspectError(f"{file}: unknown setting {unknown!r}; each suppression is a [[suppress]] table")
    return settings


def _entries(file: Path, settings: dict[str, Any]) -> list[Suppression]:
    entries = settings.get("suppress", [])
    entries = entries if isinstance(entries, list) else [entries]
    return [_parse(f"{file}, suppression {number}", entry) for number, entry in enumerate(entries, 1)]


def _parse(where: str, entry: object) -> Suppression:
    from gpuinspect.analysis.rules import RULE_NAMES  # only now, since the window starts without the analysis

    if not isinstance(entry, dict):
        raise GpuInspectError(f'{where}: expected a table such as {{ rule = "leak" }}')
    for key, value in entry.items():
        if key not in _KEYS:
            raise GpuInspectError(f"{where}: unknown key {key!r}; the keys are {', '.join(_KEYS)}")
        if not isinstance(value, str) or not (value.strip() or key == "reason"):
            raise GpuInspectError(f"{where}: {key} must be a string that is not empty")
    if not set(entry) - {"reason"}:
        raise GpuInspectError(f"{where}: give a rule, a file or a function")
    suppression = Suppression(**{key: value.strip() for key, value in entry.items()})
    if not any(fnmatchcase(name, suppression.rule) for name in RULE_NAMES):
        close = difflib.get_close_matches(suppression.rule.lower(), RULE_NAMES, 1)
        raise GpuInspectError(
            f"{where}: no rule is named {suppression.rule!r}" + (f"; try {close[0]!r}" if close else "")
        )
    return suppression
