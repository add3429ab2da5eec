"""The colours of the reports and the window, by role. The hues are Okabe and Ito's colour-blind-safe set."""

from __future__ import annotations

from typing import NamedTuple

from gpuinspect.trace.events import TensorRole
from gpuinspect.trace.schema import Direction, Kind


class Shades(NamedTuple):
    light: str
    dark: str


COLOURS = {
    "paper": Shades("#ffffff", "#191c21"),
    "panel": Shades("#f4f6f8", "#23272e"),
    "rule": Shades("#d3d8df", "#3a414c"),
    "text": Shades("#1b2028", "#e2e6ec"),
    "muted": Shades("#56606d", "#a0aab8"),
    "error": Shades("#b93900", "#ff8257"),
    "warning": Shades("#8a5b00", "#f0c04a"),
    "note": Shades("#0068b0", "#62b8f0"),
    "ok": Shades("#007a58", "#43cfa0"),
    "error-tint": Shades("#fbe9e1", "#3d2a26"),
    "warning-tint": Shades("#fbf1d8", "#383323"),
    "note-tint": Shades("#e1eef9", "#213444"),
    "blue": Shades("#2f94d1", "#56b4e9"),
    "pale-blue": Shades("#b5dcf4", "#2d566f"),
    "orange": Shades("#e09400", "#e69f00"),
    "green": Shades("#12a078", "#1fae84"),
    "pink": Shades("#cc79a7", "#cc79a7"),
    "purple": Shades("#5b4b9e", "#9a8ae6"),
    "pale-purple": Shades("#a99bdf", "#c3b8f5"),
    "grey": Shades("#7b8694", "#8792a1"),
    "pale-grey": Shades("#cfd5dd", "#474f5c"),
}
KIND_COLOURS = {Kind.DEVICE: "blue", Kind.PINNED: "orange", Kind.MAPPED: "green", Kind.MANAGED: "pink"}
ROLE_COLOURS = {
    TensorRole.PARAMETERS: "blue",
    TensorRole.OPTIMIZER: "orange",
    TensorRole.GRADIENTS: "green",
    TensorRole.ACTIVATIONS: "pink",
    TensorRole.TEMPORARY: "pale-purple",
    TensorRole.OTHER: "grey",
}
COPY_COLOURS = {
    Direction.HOST_TO_DEVICE: "blue",
    Direction.DEVICE_TO_HOST: "orange",
    Direction.DEVICE_TO_DEVICE: "green",
}
KERNEL_COLOUR, REPLAY_COLOUR, MEMSET_COLOUR = "purple", "pale-purple", "pink"
