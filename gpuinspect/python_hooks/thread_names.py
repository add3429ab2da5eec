"""Tells the recorder the names of Python's threads."""

from __future__ import annotations

from . import recorder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def attach(threading: Any) -> None:
    thread_class, name_property = threading.Thread, threading.Thread.name
    set_ident, start = thread_class._set_native_id, thread_class.start
    name_thread: list[Callable[[bytes], None]] = []

    def start_thread(thread: Any) -> None:
        # Loaded here and not on the new thread, where an import could wait forever for its parent's.
        if not name_thread:
            name_thread.append(recorder.function("name_thread", "c_char_p"))
        start(thread)

    def send_name(thread: Any) -> None:
        if name_thread and thread.ident == threading.get_ident():
            name_thread[0](recorder.encoded(thread.name))

    # The first thing that a new thread runs. It returns before the target starts, so it is in no traceback.
    def begin(thread: Any) -> None:
        set_ident(thread)
        send_name(thread)

    def rename(thread: Any, name: str) -> None:
        name_property.fset(thread, name)
        send_name(thread)

    start_thread.__doc__ = start.__doc__
    thread_class.start, thread_class._set_native_id = start_thread, begin
    thread_class.name = name_property.setter(rename)
