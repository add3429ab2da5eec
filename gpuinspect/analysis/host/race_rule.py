"""What the two rules on host accesses share: weighing the evidence, and telling the story."""

from __future__ import annotations

import struct
from collections.abc import Hashable
from typing import ClassVar

from gpuinspect.analysis.derived_tables import combined
from gpuinspect.analysis.explain.advice import host_wait, noun
from gpuinspect.analysis.host.host_accesses import Episode, Touch
from gpuinspect.analysis.model import Buffer
from gpuinspect.analysis.rule import Rule
from gpuinspect.analysis.state import ProcessState
from gpuinspect.analysis.uses import unfinished_uses
from gpuinspect.trace.events import Event, Flag
from gpuinspect.trace.findings import Finding
from gpuinspect.wording import format_bytes

_MOST_OPEN = 500
_BYTES_SHOWN = 8


def _shown(value: bytes) -> str:
    return value[:_BYTES_SHOWN].hex(" ") + (" …" if len(value) > _BYTES_SHOWN else _as_number(value))


def _as_number(value: bytes) -> str:
    """The type is unknown, but a small integer and an everyday float look nothing alike."""
    if len(value) not in (4, 8):
        return ""
    if abs(integer := int.from_bytes(value, "little", signed=True)) < 1 << 23:
        return f" ({integer})"
    [real] = struct.unpack("<f" if len(value) == 4 else "<d", value)
    return f" ({real:g} as a {'float' if len(value) == 4 else 'double'})" if 1e-9 < abs(real) < 1e9 else ""


def _is_signal(episode: Episode) -> bool:
    """A flag that the host sets for a running kernel, or what it hands over along with one."""
    access, signature = episode.access, episode.access.work.signature
    if not episode.writes or not access.work.is_observed or not signature:
        return episode.writes and access.signals
    # An extern "C" kernel's name does not say what is volatile.
    is_untyped_word = access.given_as and not access.given_as.type and access.extent.width <= 8 and not access.writes
    return signature.signals or bool(is_untyped_word)


def _severity(episode: Episode) -> str | None:
    access, touches = episode.access, episode.touches
    if episode.is_polling:
        return "note"
    if _is_signal(episode):
        return "note"
    if not access.parameter or not access.work.launch:
        return "error"
    if any(touch.changed_by_gpu for touch in touches):
        return "error"
    if not episode.writes and any(touch.baseline == touch.seen and touch.stayed_the_same for touch in touches):
        return None
    return "warning" if access.work.launch.seems_to_cover(access.parameter, access.extent.width) else "note"


class HostRace(Rule):
    writes: ClassVar[bool]

    def __init__(self, state: ProcessState) -> None:
        super().__init__(state)
        self._open: list[Episode] = []
        self._settled: dict[Hashable, Finding] = {}
        self._provisional: set[Hashable] = set()

    def on_episode(self, episode: Episode) -> None:
        if episode.writes == self.writes:
            self._open.append(episode)

    def review(self, time: int, final: bool) -> None:
        episodes, self._open = self._open, []
        shown: dict[Hashable, Finding | None] = dict.fromkeys(self._provisional)
        self._provisional = set()
        for index, episode in enumerate(episodes):
            settled = final or episode.is_settled or index < len(episodes) - _MOST_OPEN
            severity = _severity(episode)
            if not settled:
                self._open.append(episode)
            # What is merely unknown so far may yet be cleared, so it waits.
            if not severity or (not settled and severity != "error"):
                continue
            # Everything that is read too early after one missing wait has that one cause.
            key = self.key(episode.first.stack)
            key = self._keys_by_cause.setdefault((self.key(episode.access.work.event.stack), severity), key)
            finding = self._tell(episode, severity)
            if settled:
                self._settled[key] = combined(self._settled[key], finding) if key in self._settled else finding
                shown.setdefault(key, None)
            else:
                self._provisional.add(key)
                shown[key] = combined(known, finding) if (known := shown.get(key)) else finding
            if severity != "note" or episode.is_polling:
                self.state.explained_buffers.add(episode.access.buffer.id)
        for key, provisional in shown.items():
            known = self._settled.get(key)
            self.state.ledger.put(key, combined(known, provisional) if known and provisional else known or provisional)

    def _describe_access(self, touch: Touch, buffer: Buffer) -> str:
        event, offset = touch.event, touch.event.address - buffer.address
        verb = "writes" if self.writes else "reads"
        if event.flags & Flag.SYSTEM_CALL:
            return (
                f"{self.tell.api(event)}() {verb} {format_bytes(event.size)} from byte {offset:,} of "
                f"{buffer.describe()}"
            )
        value = "" if self.writes else f" and gets {_shown(touch.seen)}"
        return f"{self.tell.thread(event)} {verb} byte {offset:,} of {buffer.describe()}{value}"

    def _tell(self, episode: Episode, severity: str) -> Finding:
        access, tell = episode.access, self.tell
        work, buffer = access.work, access.buffer
        touch = next((touch for touch in episode.touches if touch.changed_by_gpu), episode.touches[0])
        verb = "was given" if access.parameter else "writes to" if access.writes else "reads from"
        detail, cause = f"{verb} that buffer on {work.stream.phrase}", episode.reason.cause
        if touch.left is not None:
            detail += f"; those bytes later held {_shown(touch.left)}"
        elif touch.changed_by_gpu and touch.baseline is not None:
            detail += f"; those bytes held {_shown(touch.baseline)} before it"
            cause += " The GPU happened to be first this time."
        action = "wrote to" if self.writes else "read"
        message = f"the host {action} {buffer.kind.label} memory that a {noun(work)} had not finished with"
        fix = f"{host_wait(self.state, work, touch.event)} before {tell.line(touch.event)}"
        if episode.is_polling or _is_signal(episode):
            message = f"the host {'signals to' if self.writes else 'polls'} the GPU through {buffer.kind.label} memory"
            cause = "That is synchronization by hand, which cannot be checked."
            fix = (
                "none, if the flag is volatile or atomic and the kernel calls __threadfence_system() before setting it"
            )
        elif severity != "error":
            message = f"the host {action} {buffer.kind.label} memory that a running kernel may use"
            cause += " Whether the kernel touches these very bytes is unknown: a launch shows pointers, not their use."
            fix = f"if it does, {fix}"
        places = [
            tell.step(touch.event, self._describe_access(touch, buffer)),
            tell.work(work, detail),
            *tell.node(work),
            *(() if episode.is_polling else episode.reason.places),
            tell.allocated(buffer),
        ]
        return self.finding(severity, message, places, cause, fix, buffer)


class GuardBudget:
    """Names the buffers that the guard stopped watching while work still had them."""

    def __init__(self, state: ProcessState) -> None:
        self._state = state
        self._buffers: dict[int, Buffer] = {}

    def lifted(self, event: Event) -> None:
        buffer = self._state.memory.resolve(event.address)[0]
        if buffer and len(self._buffers) < _MOST_OPEN and unfinished_uses(buffer):
            self._buffers[buffer.id] = buffer

    def review(self, time: int) -> None:
        names = [buffer.label for buffer in self._buffers.values() if buffer.id not in self._state.explained_buffers]
        text = (
            f"not every host access to {', '.join(names[:3])}{' and others' if names[3:] else ''} was "
            "checked: the host "
            "kept using pages with bytes in flight, so their guard was lifted to keep the program fast"
        )
        self._state.ledger.remark((self._state.process, "lifted"), time, text if names else "", gap=True)
