"""Reads other tools' files as recordings."""

from __future__ import annotations

import contextlib
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpuinspect.errors import TraceError
from gpuinspect.gc_pause import collection_paused
from gpuinspect.importers.assemble import assemble
from gpuinspect.importers.draft import Draft, clean
from gpuinspect.importers.failures import describe_checks
from gpuinspect.importers.formats import Format, Unreadable, is_foreign
from gpuinspect.importers.nsys.export import read_export
from gpuinspect.importers.nsys.sqlite_tables import Tables
from gpuinspect.importers.torch.json_events import ChromeTrace
from gpuinspect.importers.torch.plain_pickle import load_plain
from gpuinspect.importers.torch.profile import read_profile
from gpuinspect.importers.torch.snapshot import LARGEST_SNAPSHOT, read_snapshot
from gpuinspect.importers.unpacking import LARGEST_FILE, Content, too_large
from gpuinspect.trace.recording import Recording

__all__ = ["import_files", "is_foreign"]


def _read_sqlite(draft: Draft, path: Path, content: Content) -> int:
    with contextlib.ExitStack() as resources:
        if content.gzipped:
            path = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="gpuinspect-")), "unpacked")
            with path.open("wb") as file:
                file.writelines(content.chunks())
        return read_export(draft, resources.enter_context(contextlib.closing(Tables(path))))


def _read(draft: Draft, path: Path, content: Content) -> int:
    """Returns the epoch of the file's times."""
    limit = LARGEST_SNAPSHOT if content.format == Format.PICKLE else LARGEST_FILE
    if content.format not in (Format.UNKNOWN, Format.NSYS_REPORT) and path.stat().st_size > limit:
        raise too_large(limit)
    match content.format:
        case Format.PICKLE:
            data = b"".join(content.chunks(limit))
            return read_snapshot(draft, load_plain(data), len(data))
        case Format.JSON:
            return read_profile(draft, ChromeTrace(content))
        case Format.SQLITE:
            return _read_sqlite(draft, path, content)
        case Format.NSYS_REPORT:
            command = shlex.join(["nsys", "export", "--type", "sqlite", str(path)])
            raise Unreadable(f"is in Nsight Systems' own format; run `{command}` and open the .sqlite file")
        case Format.GZIP | Format.GPUTRACE:
            raise Unreadable("is a gzip file around another archive; gunzip it first")
        case Format.OTHER_ARCHIVE:
            raise Unreadable("is a tar, xz, bzip2 or zstd archive; unpack it first, as only gzip is read directly")
    if not content.head:
        raise Unreadable("is a gzip file that was cut short" if content.cut else "is empty")
    raise Unreadable(
        "is not a gpuinspect trace, PyTorch memory snapshot, torch.profiler trace or Nsight Systems SQLite export, "
        "or its first bytes are damaged"
    )


def import_files(paths: Sequence[Path]) -> Recording:
    """One file, or several of one kind, such as those of a job's ranks."""
    draft = Draft()
    for path in paths:
        source, known_damage = draft.source, len(draft.damage)
        draft.file, draft.file_name = draft.file + 1, clean(path.name)
        try:
            with path.open("rb") as file, collection_paused():
                draft.end_file(_read(draft, path, Content(file)))
        except Unreadable as reason:
            raise TraceError(f"{path} {reason}") from None
        except OSError as error:
            raise TraceError(f"cannot read {path}: {error.strerror}") from None
        except RecursionError:
            raise TraceError(f"{path} is nested too deeply: the limit is about 1,000 levels") from None
        except MemoryError:
            raise TraceError(f"{path} is too large for this machine's memory") from None
        if source not in ("", draft.source):
            raise TraceError(f"{path} ({draft.source}) cannot be merged with {paths[0]} ({source})")
        if len(paths) > 1:
            draft.damage[known_damage:] = [f"{draft.file_name}: {text}" for text in draft.damage[known_damage:]]
    draft.lacks["checks"] = describe_checks(draft.checked_rules)
    draft.lacks |= dict.fromkeys(("output", "nvml"), "the file has neither the program's output nor NVML's figures")
    return assemble(draft)
