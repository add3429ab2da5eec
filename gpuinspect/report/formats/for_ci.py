"""What JUnit and SARIF share: paths as a checkout has them, and a finding in full."""

from __future__ import annotations

import posixpath
from pathlib import PurePosixPath

from gpuinspect.report.formats.as_text import finding_lines
from gpuinspect.trace.findings import Finding
from gpuinspect.trace.query.suite import cases_of
from gpuinspect.trace.recording import Recording
from gpuinspect.wording import printable


def in_run_folder(recording: Recording, file: str) -> str | None:
    """Relative to the folder in which the program ran, if it lies there."""
    if not file or file.startswith("<"):
        return None
    folder = PurePosixPath(recording.manifest.directory)
    path = PurePosixPath(posixpath.normpath(folder / file))
    relative = path.relative_to(folder) if path.is_relative_to(folder) else None
    return str(relative) if relative and not relative.is_absolute() and ".." not in relative.parts else None


def line_of(recording: Recording, stack: int, finding: Finding | None = None) -> tuple[str, int] | None:
    """The innermost line of the user's in the run's folder, or else the finding's test, or else a line elsewhere."""
    catalog = recording.catalog
    own = [(frame.file, frame.line or 0) for frame in catalog.frames(stack) if frame.owner == "user"]
    own += [(case.file, case.line) for case in cases_of(recording, finding)] if finding else []
    location = catalog.location(stack)
    elsewhere = (location.file, location.line) if location and location.file and location.line else None
    return next(((path, line) for file, line in own if line and (path := in_run_folder(recording, file))), elsewhere)


def in_full(recording: Recording, finding: Finding) -> str:
    return "\n".join(map(printable, finding_lines(recording, finding)))
