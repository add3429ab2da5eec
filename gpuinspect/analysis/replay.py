"""Follows one process's events, keeps its state, and shows the rules what happens."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from gpuinspect.analysis.blocks import Blocks
from gpuinspect.analysis.deep.reorder_buffer import Holdback
from gpuinspect.analysis.host.host_accesses import RunningFunction, Touches
from gpuinspect.analysis.lifetimes import Lifetimes
from gpuinspect.analysis.model import Mark, Stream, Wait, Work
from gpuinspect.analysis.ordering import UNKNOWN, Frontier, merged
from gpuinspect.analysis.pointers import Pointers
from gpuinspect.analysis.queued_work import WorkTracker
from gpuinspect.analysis.rule import Rule
from gpuinspect.analysis.rules import RULES
from gpuinspect.analysis.state import ProcessState
from gpuinspect.analysis.uses import forget
from gpuinspect.trace import cuda_errors
from gpuinspect.trace.events import INSTANT_OPS, Event, Flag, Op, Origin

_NEVER_RECORDED = Mark({}, None, None)
_INVISIBLE: Frontier = {UNKNOWN: 1}
_NOT_SIMPLY_DONE = Flag.ENTRY | Flag.VOID
_SYNC_STREAM, _FREE, _HOST_FUNCTION = Op.SYNC_STREAM, Op.FREE, Op.HOST_FUNCTION  # looking up a member is slow
_SYNC_MEMOPS_FLAG = 0x80
_FREES_THAT_WAIT = (Origin.DEVICE, Origin.PINNED, Origin.REGISTERED, Origin.ARRAY)


class Replay:
    def __init__(self, state: ProcessState, pointers: Pointers) -> None:
        self.state = state
        self.lifetimes = Lifetimes(state)
        self._blocks = Blocks(state, self.lifetimes)
        self._touches = Touches(state)
        self._rules = [rule(state) for rule in RULES]
        self._work = WorkTracker(
            state, self.lifetimes, pointers, self._listeners("on_work"), self._listeners("on_overlap")
        )
        self._on_block, self._on_block_free = self._listeners("on_block"), self._listeners("on_block_free")
        self._on_allocate = self._listeners("on_allocate")
        self._on_free = self._listeners("on_free")
        self._holdback: Holdback | None = None
        self._awaited: dict[int, Wait] = {}  # by thread, as of its open call's entry
        self._host_functions: dict[int, Work] = {}  # by token, until they run
        self._running_function: dict[int, RunningFunction] = {}  # by thread
        self._shared_events: set[int] = set()
        self._handled_segfault: Event | None = None
        self._handlers: dict[int, Callable[[Event], object]] = {
            Op.CONTEXT_CREATE: self.lifetimes.create_context,
            Op.CONTEXT_DESTROY: self._destroy_context,
            Op.THREAD_EXIT: self._end_thread,
            Op.PROCESS_EXIT: lambda event: setattr(state, "exit", event),
            Op.LOST: lambda _: setattr(state, "events_lost", True),
            Op.STREAM_CREATE: state.add_stream,
            Op.STREAM_DESTROY: state.destroy_stream,
            Op.EVENT_RESET: self._reset_event,
            Op.EVENT_RECORD: self._record_event,
            Op.STREAM_WAIT_EVENT: self._wait_for_event,
            Op.STREAM_WAIT_UNKNOWN: lambda event: self._wait_for_unknown(state.stream(event), event),
            Op.STREAM_SIGNAL: self._signal,
            Op.SYNC_STREAM: self._finish_wait,
            Op.SYNC_EVENT: self._finish_wait,
            Op.SYNC_CONTEXT: self._finish_wait,
            Op.ALLOCATE: self._allocate,
            Op.FREE: self._free,
            Op.BLOCK_ALLOCATE: self._allocate_block,
            Op.BLOCK_FREE: self._free_block,
            Op.ALIAS: self.lifetimes.add_alias,
            Op.EXPORT: self.lifetimes.export,
            Op.SYNC_MEMOPS: self.lifetimes.make_blocking_calls_finish,
            Op.COPY: self._work.queue_transfer,
            Op.MEMSET: self._work.queue_transfer,
            Op.LAUNCH: self._work.queue_launch,
            Op.HOST_FUNCTION: self._queue_host_function,
            Op.HOST_FUNCTION_RUN: self._run_host_function,
            Op.SET_DEVICE_FLAGS: self._set_device_flags,
            Op.HOST_ACCESS: self._access_from_host,
            Op.EVIDENCE: self._touches.add_evidence,
            Op.GUARD_LIFTED: lambda event: self._notify("on_guard_lifted", event),
            Op.SEGFAULT: self._segfault,
        }

    @property
    def is_deep(self) -> bool:
        return self._holdback is not None

    def add(self, events: Iterable[Event], deep: bool) -> None:
        if deep and not self._holdback:
            self._holdback = Holdback(self.state, self.handle)
        if self._holdback:
            self._holdback.add(events)
            return
        handlers, undecided, open_calls = self._handlers, self._touches.undecided, self.state.open_calls
        for event in events:
            # What `handle` comes to for a call that simply worked.
            if event.flags & _NOT_SIMPLY_DONE or event.result or undecided or event.thread in open_calls:
                self.handle(event)
            elif handler := handlers.get(event.op):
                handler(event)

    def handle(self, event: Event) -> None:
        op, flags = event.op, event.flags
        if op not in INSTANT_OPS:
            if event.thread in self._touches.undecided:
                self._touches.decide(event.thread)
            if flags & Flag.ENTRY:
                return self._enter(event)
            if flags & Flag.VOID or event.result:
                self._leave(event)
                return None if flags & Flag.VOID else self._fail(event)
        if handler := self._handlers.get(op):
            handler(event)
        if self.state.open_calls and op not in INSTANT_OPS:
            self._leave(event)
        return None

    def awaited_by(self, thread: int) -> Frontier:
        """What the thread's open call waits for."""
        if wait := self._awaited.get(thread):
            return wait.frontier
        event = self.state.open_calls[thread]
        stream = self.state.known_stream(event) if event.stream else None
        return self.state.ordering.awaited_by_stream(stream.queue) if stream else {}

    def review(self, time: int, final: bool = False) -> None:
        """Lets the rules conclude what they can. `final`: the process has ended."""
        if self._holdback:
            self._holdback.catch_up(time, final)
        if final:
            for thread in list(self._touches.undecided):
                self._touches.decide(thread)
            if self._handled_segfault and not self.state.exit:
                self._crash(self._handled_segfault)
        self._touches.forget_finished()
        self._notify("review", time, final)
        self.lifetimes.flush()

    def _listeners(self, hook: str) -> list[Callable[..., Any]]:
        return [getattr(rule, hook) for rule in self._rules if getattr(type(rule), hook) is not getattr(Rule, hook)]

    def _notify(self, hook: str, *arguments: object) -> None:
        for listener in self._listeners(hook):
            listener(*arguments)

    def _enter(self, event: Event) -> None:
        self.state.open_calls[event.thread] = event
        if wait := self._wait_of(event):
            self._awaited[event.thread] = wait
        if event.op == _FREE:
            self.lifetimes.begin_free(event)
        elif event.op == _HOST_FUNCTION:
            self._queue_host_function(event)  # it may run before the call returns

    def _leave(self, event: Event) -> None:
        self.state.open_calls.pop(event.thread, None)
        self._awaited.pop(event.thread, None)
        self.lifetimes.end_call(event)

    def _fail(self, event: Event) -> None:
        if event.result in cuda_errors.NORMAL:
            return
        self._notify("on_failure", event)
        any(rule.explain_failure(event) for rule in self._rules if rule.is_active)
        if event.op == Op.ALLOCATE and event.result not in cuda_errors.PROBING:
            self.state.failed_allocation = event

    def _wait_of(self, event: Event) -> Wait | None:
        state, ordering = self.state, self.state.ordering
        if event.op == _SYNC_STREAM:
            stream = state.stream(event)
            return Wait(event, ordering.awaited_by_stream(stream.queue), stream)
        if event.op == Op.SYNC_EVENT:
            mark, other = self._mark(event.handle), self._mark(event.source)
            return Wait(event, merged(mark.frontier, other.frontier), mark=mark)
        if event.op == Op.SYNC_CONTEXT:
            contexts = {state.context(event.handle % 2**32)}
            # A primary context's wait covers its green contexts, whose creation is not announced.
            contexts.update(context for context in state.contexts.values() if not context.created)
        elif event.op == Op.FREE and event.value in _FREES_THAT_WAIT and event.address:
            buffer = state.memory.live.find(event.address)
            if buffer and buffer.origin == Origin.STREAM_ORDERED:
                return None
            contexts = {state.context(event.context), *([buffer.context] if buffer else [])}
        else:
            return None
        return Wait(event, merged(*(ordering.awaited_by_context(context.scope) for context in contexts)))

    def _finish_wait(self, event: Event) -> None:
        if wait := self._awaited.get(event.thread) or self._wait_of(event):
            self.state.ordering.complete(wait.frontier)
            if event.op != _FREE:
                self.state.waits.append(wait)
            if wait.mark:
                self._write_edge(wait.mark, event, None)

    def _write_edge(self, mark: Mark, wait: Event, waiter: Stream | None) -> None:
        if mark.recorded and mark.stream:
            record = mark.stream.id, mark.after_work, mark.recorded.start, mark.recorded.thread
            self.state.ledger.rows["edges"].append(
                (*record, waiter.id if waiter else 0, wait.thread, wait.start, wait.end)
            )

    def _mark(self, handle: int) -> Mark:
        mark = self.state.marks.get(handle, _NEVER_RECORDED)
        return mark._replace(frontier={**mark.frontier, **_INVISIBLE}) if handle in self._shared_events else mark

    def _reset_event(self, event: Event) -> None:
        if event.flags & Flag.INTERPROCESS:
            self._shared_events.add(event.handle)
        else:
            self._shared_events.discard(event.handle)
            self.state.marks.pop(event.handle, None)

    def _record_event(self, event: Event) -> None:
        state = self.state
        if event.flags & Flag.WHOLE_CONTEXT:
            frontier = state.ordering.awaited_by_context(state.context(event.value % 2**32).scope)
            state.marks[event.handle] = Mark(frontier, event, None)
        else:
            stream = state.stream(event)
            state.marks[event.handle] = Mark(
                state.ordering.record(stream.queue), event, stream, stream.recent[-1].id if stream.recent else 0
            )

    def _wait_for_event(self, event: Event) -> None:
        state, mark = self.state, self._mark(event.handle)
        if event.flags & Flag.WHOLE_CONTEXT:
            state.ordering.wait_in_context(state.context(event.value % 2**32).scope, mark.frontier)
            return
        stream = state.stream(event)
        state.ordering.wait(stream.queue, mark.frontier)
        state.waits.append(Wait(event, mark.frontier, mark=mark, waiter=stream))
        self._write_edge(mark, event, stream)
        if event.handle in self._shared_events:
            self._wait_for_unknown(stream, event)

    def _wait_for_unknown(self, stream: Stream, event: Event) -> None:
        self.state.ordering.wait(stream.queue, _INVISIBLE)
        self._name_invisible_order(event)

    def _signal(self, event: Event) -> None:
        """Whoever sees the signal knows that the stream got this far, and that cannot be observed."""
        self.state.ordering.complete(self.state.ordering.record(self.state.stream(event).queue))
        self._name_invisible_order(event)

    def _name_invisible_order(self, event: Event) -> None:
        text = (
            "some races could not be checked: streams are ordered by values in memory, by another process or by a "
            "graph's host nodes, none of which CUDA reports"
        )
        self.state.ledger.remark("invisible order", event.start, text, gap=True)

    def _queue_host_function(self, event: Event) -> None:
        if not event.handle:
            self._signal(event)
        elif event.thread not in self.state.open_calls or event.flags & Flag.ENTRY:
            self._host_functions[event.handle] = self._work.queue_host_function(event)

    def _run_host_function(self, event: Event) -> None:
        if work := self._host_functions.pop(event.handle, None):
            self._running_function[event.thread] = RunningFunction(work, event.seq)
            self.state.ordering.complete(work.point.frontier())

    def _access_from_host(self, event: Event) -> None:
        function = self._running_function.get(event.thread) if event.value else None
        # After a fault every wait fails, though nothing runs any more.
        unreliable = self.state.events_lost or self.state.context_lost
        if not unreliable and (episode := self._touches.add(event, function)):
            self._notify("on_episode", episode)

    def _allocate(self, event: Event) -> None:
        if buffer := self.lifetimes.allocate(event):
            for listener in self._on_allocate:
                listener(buffer)

    def _allocate_block(self, event: Event) -> None:
        if block := self._blocks.allocate(event):
            for listener in self._on_block:
                listener(block)

    def _free(self, event: Event) -> None:
        self._finish_wait(event)
        stream = self.state.stream(event) if event.flags & Flag.ASYNC else None
        point = self.state.ordering.enqueue(stream.queue) if stream else None
        for buffer in self.lifetimes.free(event):
            for listener in self._on_free:
                listener(buffer, point)
            forget(buffer)

    def _free_block(self, event: Event) -> None:
        if block := self._blocks.free(event):
            for listener in self._on_block_free:
                listener(block)

    def _destroy_context(self, event: Event) -> None:
        for buffer in self.lifetimes.destroy_context(event):
            for listener in self._on_free:
                listener(buffer, None)

    def _set_device_flags(self, event: Event) -> None:
        if event.value & _SYNC_MEMOPS_FLAG:
            self.lifetimes.make_blocking_calls_finish(event._replace(address=0))
        self._notify("on_device_flags", event)

    def _end_thread(self, event: Event) -> None:
        process, thread = self.state.catalog.processes.get(self.state.process), self.state.catalog.thread(event.thread)
        if process and thread.tid == process.pid:
            text = (
                "the main thread ended with pthread_exit, and CUDA's own threads never end, so the process cannot "
                "exit: join the other threads and return from main"
            )
            self.state.ledger.remark((process.id, "main ended"), event.start, text, gap=True)

    def _segfault(self, event: Event) -> None:
        # A handler may put things right, or only print a traceback before the process dies.
        if event.flags & Flag.FATAL:
            self._crash(event)
        self._handled_segfault = None if event.flags & Flag.FATAL else event

    def _crash(self, event: Event) -> None:
        if any(rule.explain_crash(event) for rule in self._rules if rule.is_active):
            self._leave(event)
