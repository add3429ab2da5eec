"""Runs the real command in a process of its own, with a probe in place of Qt's event loop."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time


def probe_window(probe, *words, **environment):
    """What the probe of that name finds in `gpuinspect WORDS...`."""
    with tempfile.TemporaryDirectory() as settings:
        screen = {} if os.environ.get("DISPLAY") else {"QT_QPA_PLATFORM": "offscreen"}
        environment = {**os.environ, **screen, "XDG_CONFIG_HOME": settings, **environment}
        command = [sys.executable, __file__, probe, str(time.monotonic()), *map(str, words)]
        return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


class Probes:
    def __init__(self, application, began):
        self._application, self._began = application, began
        self._window = next(widget for widget in application.topLevelWidgets() if hasattr(widget, "workspace"))

    def _wait(self, condition):
        from PySide6.QtCore import QEventLoop

        while not condition():
            if self._window.banner.isVisible() and not self._window.workspace:
                sys.exit("the window shows an error")
            self._application.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
        self._paint()

    def _paint(self):
        for _ in range(2):  # the first round lays out, and asks for the painting
            self._application.processEvents()

    def _show(self, view):
        self._window.menus.views[view].trigger()
        workspace = self._window.workspace
        self._wait(lambda: self._window.document.snapshot.query == workspace.selection.query)

    def start(self):
        self._wait(lambda: self._window.windowHandle().isExposed())
        return {"seconds": time.monotonic() - self._began}

    def open_and_move(self):
        self._wait(lambda: self._window.workspace)
        found = {"first_seconds": time.monotonic() - self._began, "frames": []}
        self._wait(lambda: not self._window.document.snapshot.is_loading)
        found |= {"seconds": time.monotonic() - self._began, "processor_seconds": time.process_time()}
        axis = self._window.workspace.selection.time
        self._show("Problems")  # which has both charts

        def pan():
            axis.show(axis.start + axis.span / 50, axis.end + axis.span / 50)

        for move in [*[lambda: axis.zoom(0.8), pan, pan] * 50, *[lambda: axis.zoom(1.25)] * 50]:
            began = time.monotonic()
            move()
            self._paint()
            found["frames"].append(time.monotonic() - began)
        return {**found, "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024}

    def move_cursor(self):
        """The seconds from each move of a dragged time cursor to the painted flame graph."""
        self._wait(lambda: self._window.workspace and not self._window.document.snapshot.is_loading)
        self._show("Memory")
        workspace, frames = self._window.workspace, []
        first, last = workspace.holders.snapshot.busy
        for step in range(1, 101):
            moment, began = first + (last - first) * step // 102, time.monotonic()
            workspace.selection.ask(moment=moment, is_dragging=True)
            self._wait(lambda moment=moment: workspace.holders.snapshot.query.moment == moment)
            frames.append(time.monotonic() - began)
        blocks, holders = workspace.holders.snapshot.recording.count("blocks"), workspace.holders.snapshot.holders
        return {"frames": frames, "blocks": blocks, "live": len(holders.holding.rows["id"])}

    def _snapshots(self):
        self._wait(lambda: self._window.workspace)
        document, shown = self._window.document, None
        while document.running:
            self._wait(lambda shown=shown: document.snapshot is not shown or not document.running)
            yield (shown := document.snapshot)

    def latency(self):
        """The seconds from each call's return to the first painted frame that has it."""
        import numpy as np

        frames = []
        for snapshot in self._snapshots():
            recording = snapshot.recording
            frames.append((time.time_ns() - recording.manifest.started_ns, recording.count("events")))
        (painted, counts), ends = np.array(frames).T, recording.columns("events", "end")["end"]
        delays = (np.repeat(painted, np.diff(counts, prepend=0)) - ends) / 1e9
        later = ends > painted[0]  # until then the window was still loading its panes
        return {
            "rate": later.sum() / np.ptp(ends[later]) * 1e9,
            "median": np.median(delays[later]),
            "95th": np.percentile(delays[later], 95),
            "95th of all": np.percentile(delays, 95),
            "complete": recording.complete,
        }

    def soak(self):
        import psutil

        window, sizes = psutil.Process(), []
        for snapshot in self._snapshots():
            try:
                parts = [child for child in window.children(recursive=True) if "--supervised" in child.cmdline()]
                size = {"window": window.memory_info().rss, "collector": max(part.memory_info().rss for part in parts)}
                sizes.append({**size, "file": self._window.document.source.path.stat().st_size})
            except (ValueError, psutil.Error):
                pass  # it has just ended
            dropped = snapshot.recording.dropped
            events = snapshot.recording.count("events") + (dropped.events if dropped else 0)
            sizes[-1].setdefault("events", events)
        return {"sizes": sizes, "kernels": snapshot.summary.kernels, "complete": snapshot.recording.complete}


def main(probe, began, *words):
    from PySide6.QtWidgets import QApplication

    from gpuinspect import cli

    QApplication.exec = lambda application: print(json.dumps(getattr(Probes(application, float(began)), probe)())) or 0
    return cli.main(words)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
