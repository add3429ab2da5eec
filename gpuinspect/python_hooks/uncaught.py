"""Reports the exceptions that end a process or a thread, without taking any part in handling or printing them."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MOST_FRAMES, _LONGEST_MESSAGE = 100, 8000


def _traceback(error: BaseException) -> str:
    """As Python prints it, less the source. The `traceback` module would have to be imported, and reads files."""
    lines, entry, kind = [], error.__traceback__, type(error)
    while entry:
        code = entry.tb_frame.f_code
        lines.append(f'  File "{code.co_filename}", line {entry.tb_lineno}, in {code.co_name}')
        entry = entry.tb_next
    if isinstance(error, SyntaxError) and error.lineno:
        lines.append(f'  File "{error.filename}", line {error.lineno}')
    name = kind.__qualname__
    name = name if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}.{name}"
    try:
        message = str(error)[:_LONGEST_MESSAGE]
    except Exception:
        message = ""
    return "\n".join([*lines[-_MOST_FRAMES:], f"{name}: {message}" if message else name])


def _report(error: BaseException | None, ends_process: bool) -> None:
    try:
        if error is None or isinstance(error, SystemExit) or not os.path.isdir(os.environ["GPUINSPECT_SPOOL"]):
            return
        from . import recorder

        text = f"{'uncaught-exception' if ends_process else 'thread-exception'}\n{_traceback(error)}"
        even_without_cuda = ends_process and not isinstance(error, KeyboardInterrupt)
        recorder.function("report_exception", "c_char_p", "c_bool")(recorder.encoded(text), even_without_cuda)
    except Exception:  # the program's own exception must be the one that is printed
        pass


def _on_excepthook(_: object) -> None:
    # With frames below this one, a library is printing an exception and will carry on. So will a prompt.
    if sys._getframe().f_back is None and not (sys.flags.inspect or hasattr(sys, "ps1")):
        threading = sys.modules.get("threading")
        if not threading or threading.main_thread().ident == threading.get_ident():
            _report(getattr(sys, "last_value", None), ends_process=True)


def watch_main_thread() -> None:
    """Python audits its call of `sys.excepthook`, whichever function the program has put there.

    The audit hook is `getattr(watcher, event, arguments)`, so that no Python code runs for any other event.
    """
    watcher = type("Watcher", (), {"sys.excepthook": property(_on_excepthook)})()
    sys.addaudithook(__import__("_functools").partial(getattr, watcher))  # built in, unlike functools


def watch_threads(threading: Any) -> None:
    make_invoker = threading._make_invoke_excepthook

    def make_reporting_invoker() -> Callable[[Any], None]:
        invoke = make_invoker()

        def report_and_invoke(thread: Any) -> None:
            # What a daemon thread raises while the program shuts down is no failure.
            if not thread.daemon or threading.main_thread().is_alive():
                _report(sys.exc_info()[1], ends_process=False)
            invoke(thread)

        return report_and_invoke

    threading._make_invoke_excepthook = make_reporting_invoker


def watch_workers(process_module: Any) -> None:
    """multiprocessing catches a worker's exception itself, and reads the worker's name only to print that."""
    worker_class = process_module.BaseProcess
    name_property, bootstrap = worker_class.name, worker_class._bootstrap.__code__

    def name(worker: Any) -> Any:
        if (caller := sys._getframe().f_back) and caller.f_code is bootstrap:
            _report(sys.exc_info()[1], ends_process=True)
        return name_property.fget(worker)

    worker_class.name = name_property.getter(name)
