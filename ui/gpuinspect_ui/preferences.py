"""What the window remembers. A value that is damaged, or was written by a newer version, counts as absent."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import zlib
from pathlib import Path
from typing import Any, TypeVar

from PySide6.QtCore import QByteArray, QSettings

VERSION = 1
_MOST_RECENT = 8
Value = TypeVar("Value")


def user_settings() -> QSettings:
    return QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "gpuinspect", "window")


class Preferences:
    """Each value is JSON, so that its type survives and can be checked."""

    def __init__(self, settings: QSettings) -> None:
        self._settings = settings
        self.folder = Path(settings.fileName()).parent
        version = self._load("version")
        # A newer version's file is neither read nor overwritten.
        self._is_foreign = type(version) is int and version > VERSION
        self._unwritten: dict[str, Any] = {}

    def get(self, key: str, default: Value) -> Value:
        value = self._unwritten.get(key) if self._is_foreign else self._load(key)
        return value if isinstance(value, type(default)) else default

    def set(self, key: str, value: object) -> None:
        if self._is_foreign:
            self._unwritten[key] = value
            return
        self._settings.setValue("version", json.dumps(VERSION))
        self._settings.setValue(key, json.dumps(value))

    def set_private(self, key: str, value: object) -> None:
        """For what may hold a secret, such as a program's environment."""
        self.set(key, None)
        self._settings.sync()
        with contextlib.suppress(OSError):
            os.chmod(self._settings.fileName(), 0o600)
        self.set(key, value)

    def get_state(self, key: str) -> QByteArray | None:
        """Qt's saved layouts carry a checksum here, since Qt trusts their bytes."""
        checksum, _, text = self.get(key, "").partition(" ")
        with contextlib.suppress(ValueError):
            if int(checksum) == zlib.crc32(data := base64.b64decode(text)):
                return QByteArray(data)
        return None

    def set_state(self, key: str, state: QByteArray | None) -> None:
        data = bytes(state.data()) if state else b""
        self.set(key, f"{zlib.crc32(data)} {base64.b64encode(data).decode()}" if data else "")

    @property
    def recent_files(self) -> list[Path]:
        names: list[object] = self.get("recent", [])
        return [Path(name) for name in names if isinstance(name, str) and name and "\0" not in name][:_MOST_RECENT]

    def add_recent_file(self, path: Path) -> None:
        paths = dict.fromkeys([path.absolute(), *self.recent_files])
        self.set("recent", [*map(str, paths)][:_MOST_RECENT])

    def _load(self, key: str) -> Any:
        try:
            return json.loads(self._settings.value(key))
        except (TypeError, ValueError, RuntimeError, EOFError):
            return None
