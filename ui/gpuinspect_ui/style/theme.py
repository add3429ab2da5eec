"""Colours by role, light and dark, for widgets and plots alike: the reports' palette, and what only widgets need."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QColor, QFont, QFontDatabase, QPalette
from PySide6.QtWidgets import QApplication

from gpuinspect.report.charts import palette
from gpuinspect.trace.schema import Kind

if TYPE_CHECKING:
    from gpuinspect_ui.model.lanes import Activity

MODES = ("system", "light", "dark")


@dataclass(frozen=True)
class Colours:
    window: str
    base: str
    stripe: str
    border: str
    text: str
    muted: str
    accent: str
    selected: str
    error: str
    warning: str
    ok: str
    kernel: str
    call: str
    wait: str
    syntax: str  # a Pygments style

    def tone(self, name: str) -> str:
        """For a severity, and the like."""
        tones = {"error": self.error, "warning": self.warning, "waiting": self.warning, "gap": self.warning}
        return {**tones, "failed": self.error, "ok": self.ok, "note": self.accent}.get(name, self.muted)

    @property
    def disabled(self) -> str:
        return self.tint(self.muted, 0.6)

    def activity(self, activity: Activity) -> str:
        """By name, so that the window can appear before the timeline's code has loaded."""
        return {
            "KERNEL": self.kernel,
            "GRAPH_REPLAY": _fill(palette.REPLAY_COLOUR),
            "HOST_FUNCTION": _YELLOW,
            **{direction.name: _fill(hue) for direction, hue in palette.COPY_COLOURS.items()},
            "HOST_TO_HOST": _YELLOW,
            "MEMSET": _fill(palette.MEMSET_COLOUR),
            "CALL": self.call,
            "FAILED_CALL": self.error,
            "RANGE": self.selected,
        }.get(activity.name, self.wait)

    @cache  # noqa: B019 (there are only two sets of colours)
    def tint(self, colour: str, strength: float = 0.14) -> str:
        """The pane's background with a little of a colour."""
        over, under = QColor(colour).rgb(), QColor(self.base).rgb()
        mixed = (round((over >> at & 255) * strength + (under >> at & 255) * (1 - strength)) for at in (16, 8, 0))
        return QColor(*mixed).name()


def _fill(hue: str) -> str:
    """Patterns and labels in black lie on these, so the brighter shade serves both themes."""
    return palette.COLOURS[hue].dark


def _from_palette(shade: str) -> dict[str, str]:
    roles = {"base": "paper", "border": "rule", "accent": "note"}
    roles |= {role: role for role in ("text", "muted", "error", "warning", "ok")}
    return {own: getattr(palette.COLOURS[role], shade) for own, role in roles.items()}


_YELLOW = "#e0d43c"
KIND_COLOURS = {kind: _fill(hue) for kind, hue in palette.KIND_COLOURS.items()}
KIND_PATTERNS = {
    Kind.DEVICE: Qt.BrushStyle.NoBrush,
    Kind.PINNED: Qt.BrushStyle.BDiagPattern,
    Kind.MAPPED: Qt.BrushStyle.Dense6Pattern,
    Kind.MANAGED: Qt.BrushStyle.DiagCrossPattern,
}
PATTERN_INK = QColor(0, 0, 0, 70)

LIGHT = Colours(
    **_from_palette("light"),
    window="#eef0f3",
    stripe="#f6f7f9",
    selected="#d7e9f9",
    kernel=palette.COLOURS[palette.KERNEL_COLOUR].light,
    call="#566170",
    wait="#c3cad4",
    syntax="default",
)
DARK = Colours(
    **_from_palette("dark"),
    window="#23272e",
    stripe="#1e2228",
    selected="#25425c",
    kernel="#6d5cc0",
    call="#a9b3c1",
    wait="#434b58",
    syntax="github-dark",
)

_STYLE_SHEET = """
QMenuBar {{ background: {window}; border: 0; }}
QMenuBar::item {{ padding: 3px 9px; background: none; }}
QMenuBar::item:selected, QMenu::item:selected {{ background: {selected}; }}
QMenu {{ background: {base}; border: 1px solid {border}; padding: 4px 0; }}
QMenu::item {{ padding: 4px 22px 4px 10px; }}
QMenu::item:disabled {{ color: {disabled}; }}
QMenu::icon, QMenu::indicator {{ left: 6px; }}
QMenu::separator {{ height: 1px; background: {border}; margin: 4px 0; }}
QToolBar {{ border: 0; border-bottom: 1px solid {border}; background: {window}; padding: 1px 6px; spacing: 3px; }}
QToolBar::separator {{ background: {border}; width: 1px; margin: 4px; }}
QToolBar QToolButton::menu-indicator {{ image: none; }}
QDialogButtonBox {{ dialogbuttonbox-buttons-have-icons: 0; }}
QProgressBar, #sheet > QProgressBar {{ background: {border}; border: 0; border-radius: 4px; }}
QProgressBar::chunk {{ background: {accent}; border-radius: 4px; }}
QToolButton {{ border: 0; border-radius: 4px; padding: 3px 6px; }}
QToolButton:hover, QToolButton:checked, QToolButton:focus {{ background: {selected}; }}
#backButton, #forwardButton, #toParentButton {{ background: #c3cad4; }}  /* a file dialog's arrows are always black */
QStatusBar {{ border-top: 1px solid {border}; }}
QStatusBar::item {{ border: 0; }}
QMainWindow::separator {{ background: {border}; width: 2px; height: 2px; }}
QMainWindow::separator:hover {{ background: {accent}; }}
QTabBar {{ qproperty-drawBase: 0; }}
QSplitter::handle {{ background: {border}; }}
QTreeView, QTableView, QListView, QTextEdit, QPlainTextEdit, QScrollArea {{ border: 0; }}
QTreeView::item {{ padding: 3px 0; }}
QHeaderView {{ background: {base}; }}
QTableCornerButton::section {{ background: {base}; border: 0; }}
QHeaderView::section {{
    background: {base}; color: {muted}; border: 0; border-bottom: 1px solid {border}; padding: 3px 4px; }}
QTabWidget::pane {{ border: 0; }}
QTabBar::tab {{ color: {muted}; padding: 5px 10px; border-bottom: 2px solid transparent; font-weight: bold; }}
QTabBar::tab:selected {{ color: {text}; border-color: {accent}; }}
#recordings::tab {{
    font-weight: normal; padding: 3px 4px 3px 8px; border: 0; border-top: 2px solid transparent;
    border-right: 1px solid {border}; border-bottom: 1px solid {border}; }}
#recordings::tab:selected {{ background: {base}; border-top-color: {accent}; }}
#recordings QToolButton {{ padding: 0; }}
QLineEdit, #field {{ background: {base}; border: 1px solid {border}; border-radius: 4px; padding: 2px 4px; }}
QLineEdit:focus, #field:focus {{ border-color: {accent}; }}
QLineEdit:disabled, #field[readOnly="true"] {{ background: {window}; }}
#field {{ padding: 0; }}
QCheckBox::indicator:unchecked, QRadioButton::indicator:unchecked {{
    width: 12px; height: 12px; background: {base}; border: 1px solid {disabled}; border-radius: 2px; }}
QRadioButton::indicator:unchecked {{ border-radius: 7px; }}
QScrollBar, QAbstractScrollArea::corner {{ background: {base}; border: 0; }}
QScrollBar:vertical {{ width: {scroll_bar}px; }}
QScrollBar:horizontal {{ height: {scroll_bar}px; }}
QScrollBar::handle {{ background: {wait}; border-radius: 3px; margin: 2px; }}
QScrollBar::handle:vertical {{ min-height: 24px; }}
QScrollBar::handle:horizontal {{ min-width: 24px; }}
QScrollBar::handle:disabled, QScrollBar::add-page, QScrollBar::sub-page {{ background: none; }}
QScrollBar::add-line, QScrollBar::sub-line {{ width: 0; height: 0; }}
QToolTip {{ background: {window}; color: {text}; border: 1px solid {border}; padding: 4px; }}
#view {{ font-weight: bold; padding: 3px 10px; }}
#heading {{ font-weight: bold; }}
#muted {{ color: {muted}; }}
#link, #keys {{ color: {accent}; }}
#notice {{ background: {warning_tint}; border: 1px solid {warning}; border-radius: 4px; padding: 5px 8px; }}
#entry {{ border: 0; border-radius: 4px; }}
#entry:hover, #entry:focus {{ background: {selected}; }}
#problem {{ color: {error}; }}
#sheet, #sheet > QWidget {{ background: {base}; }}
#banner {{ background: {error_tint}; border-bottom: 1px solid {error}; }}
#stopped {{ background: {warning_tint}; border-bottom: 1px solid {warning}; }}
#card {{ background: {stripe}; border: 1px solid {border}; border-radius: 6px; }}
QPushButton#card:hover, QPushButton#card:focus {{ background: {selected}; border-color: {accent}; }}
#large, #primary {{ background: {stripe}; border: 1px solid {border}; border-radius: 6px; padding: 9px 18px; }}
#large:hover, #large:focus {{ border-color: {accent}; }}
#primary {{ background: {accent}; color: {base}; font-weight: bold; }}
#primary:focus {{ border-color: {text}; }}
"""
SCROLL_BAR_WIDTH = 10


class Theme(QObject):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.colours, self.mode = LIGHT, "system"
        self._system_is_dark = False

    def follow_system(self, application: QApplication, mode: str = "system") -> None:
        """Once, at the start. Another `mode` holds until "system" is chosen again."""
        # Some desktops state no scheme, and only hand Qt a dark palette.
        dark_palette = application.palette().window().color().lightness() < 128
        application.setStyle("Fusion")

        def adopt(scheme: Qt.ColorScheme) -> None:
            self._system_is_dark = dark_palette if scheme == Qt.ColorScheme.Unknown else scheme == Qt.ColorScheme.Dark
            self.choose(self.mode)

        self.mode = mode
        application.styleHints().colorSchemeChanged.connect(adopt)
        adopt(application.styleHints().colorScheme())

    def choose(self, mode: str) -> None:
        self.mode = mode if mode in MODES else "system"
        is_dark = self._system_is_dark if self.mode == "system" else self.mode == "dark"
        if isinstance(application := QApplication.instance(), QApplication):
            self.apply(application, DARK if is_dark else LIGHT)

    def apply(self, application: QApplication, colours: Colours) -> None:
        self.colours = colours
        role = QPalette.ColorRole
        qt_palette = QPalette(QColor(colours.window), QColor(colours.window))
        for colour, roles in (
            (colours.base, [role.Base]),
            (colours.stripe, [role.AlternateBase]),
            (colours.text, [role.Text, role.WindowText, role.ButtonText, role.HighlightedText]),
            (colours.muted, [role.PlaceholderText]),
            (colours.selected, [role.Highlight]),
            (colours.accent, [role.Link, role.Accent]),
        ):
            for each in roles:
                qt_palette.setColor(each, QColor(colour))
        for each in (role.Text, role.WindowText, role.ButtonText):
            qt_palette.setColor(QPalette.ColorGroup.Disabled, each, QColor(colours.disabled))
        application.setPalette(qt_palette)
        tints = {f"{name}_tint": colours.tint(getattr(colours, name)) for name in ("error", "warning")}
        extras = {**tints, "disabled": colours.disabled, "scroll_bar": SCROLL_BAR_WIDTH}
        application.setStyleSheet(_STYLE_SHEET.format(**vars(colours), **extras))
        self.changed.emit()


theme = Theme()


def small_font() -> QFont:
    font = QApplication.font()
    font.setPointSizeF(font.pointSizeF() * 0.9)
    return font


def code_font() -> QFont:
    font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    font.setStyleHint(QFont.StyleHint.Monospace)
    font.setPointSizeF(small_font().pointSizeF())
    return font
