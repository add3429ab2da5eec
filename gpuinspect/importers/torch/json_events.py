"""Reads a Chrome trace one event at a time, so that a large file fits in memory and a cut one keeps its beginning."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from gpuinspect.importers.formats import Unreadable, text_encoding
from gpuinspect.importers.unpacking import Content
from gpuinspect.wording import counted, format_bytes

LARGEST_VALUE = 64 << 20
_MOST_DAMAGED = 10_000
_LOOKAHEAD = 64 << 10
_SEPARATORS = re.compile(r"[\s,]*")
_NEXT_EVENT = re.compile(r'\}(?=\s*,\s*\{\s*"(?:ph|name|cat|pid|tid|ts|args)"\s*:)')
# Releases of torch.profiler have written Windows paths, quotes in names, and missing values without escaping them.
_REPAIRS = (
    (re.compile(r'\\(?!")'), "/"),
    (re.compile(r'(?<=": )(?:N/A|-?nan|-?inf|)(?=\s*[,}])'), "null"),
    (re.compile(r'(?<="name": ").{0,4096}?(?=", "pid")', re.DOTALL), lambda found: found[0].replace('"', "'")),
)
_decode = json.JSONDecoder(strict=False).raw_decode


class _Broken(Exception):
    pass


class ChromeTrace:
    """`header` and `damage` are complete once `events` is exhausted."""

    def __init__(self, content: Content) -> None:
        self.header: dict[str, Any] = {}
        self.damage: list[str] = []
        self.has_events = False
        self._content, self._chunks = content, content.chunks()
        self._decoder = codecs.getincrementaldecoder(text_encoding(content.head))("replace")
        self._text, self._at, self._exhausted = "", 0, False
        self._read = self._damaged = 0

    def events(self) -> Iterator[Any]:
        try:
            yield from self._array() if self._peek() == "[" else self._object()
            if self._peek():
                raise _Broken
            if self._content.cut:
                self.damage.append("the gzip file lacks its checksum, so it was cut or is damaged")
        except _Broken:
            self._fill(2 * _LOOKAHEAD)
            near_end = self._exhausted and not _NEXT_EVENT.search(self._text, self._at)
            cause = "is cut short or damaged at its end" if near_end else "is damaged"
            if not self._read:
                raise Unreadable(f"is JSON that {cause}, and no event could be read") from None
            self.damage.append(f"the file {cause}: what follows its first {counted(self._read, 'event')} is missing")
        if self._damaged:
            self.damage.append(
                f"the file is not valid JSON in {counted(self._damaged, 'place')}; events there are lost"
            )

    def _fill(self, wanted: int) -> None:
        parts = [self._text[self._at :]]
        size = len(parts[0])
        while size < wanted and not self._exhausted:
            chunk = next(self._chunks, b"")
            self._exhausted = not chunk
            parts.append(self._decoder.decode(chunk))
            size += len(parts[-1])
        self._text, self._at = "".join(parts), 0

    def _peek(self) -> str:
        """The next character that is no space or comma. Empty at the end."""
        while True:
            if found := _SEPARATORS.match(self._text, self._at):
                self._at = found.end()
            if self._exhausted or len(self._text) - self._at >= _LOOKAHEAD:
                return self._text[self._at : self._at + 1]
            self._fill(2 * _LOOKAHEAD)

    def _value(self, is_event: bool = False) -> Any:
        while True:
            try:
                value, self._at = _decode(self._text, self._at)
                return value
            except ValueError as error:
                if is_event and (end := _NEXT_EVENT.search(self._text, self._at)):
                    return self._repaired(end.end())
                size = len(self._text) - self._at
                needs_more = "Unterminated" in str(error) or getattr(error, "pos", 0) > len(self._text) - 16
                if self._exhausted or not needs_more:
                    raise _Broken from None
                if size >= LARGEST_VALUE:
                    raise Unreadable(f"has a JSON value larger than {format_bytes(LARGEST_VALUE)}, the limit") from None
                self._fill(min(4 * size, LARGEST_VALUE))

    def _repaired(self, end: int) -> Any:
        text, self._at = self._text[self._at : end], end
        for pattern, replacement in _REPAIRS:
            text = pattern.sub(replacement, text)
        try:
            return json.loads(text, strict=False)
        except ValueError:
            self._damaged += 1
            if self._damaged == _MOST_DAMAGED:
                raise _Broken from None
            return {}

    def _array(self) -> Iterator[Any]:
        self._at += 1
        self.has_events = True
        while self._peek() != "]":
            yield self._value(is_event=True)
            self._read += 1
        self._at += 1

    def _object(self) -> Iterator[Any]:
        if self._peek() != "{":
            raise _Broken
        self._at += 1
        while self._peek() != "}":
            key = self._value()
            if not isinstance(key, str) or self._peek() != ":":
                raise _Broken
            self._at += 1
            if self._peek() == "[" and key == "traceEvents":
                yield from self._array()
            else:
                self.header[key] = self._value()
        self._at += 1
