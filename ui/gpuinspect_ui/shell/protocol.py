"""What commands and menus may ask of the main window, which in turn is made of them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from PySide6.QtWidgets import QWidget

from gpuinspect.capture.launch.request import RunRequest
from gpuinspect_ui.preferences import Preferences
from gpuinspect_ui.shell.machine import Machine
from gpuinspect_ui.shell.start_page import StartPage
from gpuinspect_ui.shell.status import Banner, StatusBar
from gpuinspect_ui.shell.tab import RecordingTab
from gpuinspect_ui.shell.tab_strip import TabStrip
from gpuinspect_ui.sources.tasks import Task

# What reads a trace is imported on first use, so that the window appears without it.
if TYPE_CHECKING:
    from gpuinspect_ui.shell.workspace import Workspace
    from gpuinspect_ui.sources.document import Document


class Shell(Protocol):
    preferences: Preferences
    machine: Machine | None
    tabs: list[RecordingTab]
    start_page: StartPage
    strip: TabStrip
    banner: Banner
    status: StatusBar

    @property
    def tab(self) -> RecordingTab | None: ...

    @property
    def document(self) -> Document | None: ...

    @property
    def workspace(self) -> Workspace | None: ...

    def window(self) -> QWidget: ...

    def open_trace(self, path: Path, *more: Path) -> None: ...

    def run(self, request: RunRequest, save_to: Path | None = None, instead_of: RecordingTab | None = None) -> None: ...

    def select_tab(self, tab: RecordingTab) -> None: ...

    def close_tab(self, tab: RecordingTab) -> None: ...

    def start_task(self, task: Task, document: Document | None = None) -> None: ...

    def show_state(self) -> None: ...
