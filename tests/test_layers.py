"""Which package may import which."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
CORE = ROOT / "gpuinspect"
LAYERS = ["cli", "report", "importers", "capture", "analysis", "trace", "workload", "recorder"]


def imports(folder):
    """Each file with each full name that it imports, inside functions too."""
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path.relative_to(CORE), (prefix + alias.name).split(".")) for alias in node.names)


def test_imports_point_downwards():
    upwards = [
        (path, name)
        for index, layer in enumerate(LAYERS)
        for path, name in imports(CORE / layer)
        if name[0] == "gpuinspect" and name[1:] and name[1] in LAYERS[:index]
    ]
    assert upwards == []
    assert {path.parent.name for path in CORE.glob("*/__init__.py")} <= set(LAYERS)


def test_the_core_has_no_qt_and_only_commands_reach_the_window():
    found = list(imports(CORE))
    assert [path for path, name in found if name[0] in ("PySide6", "pyqtgraph")] == []
    assert {path.parts[0] for path, name in found if name[0] == "gpuinspect_ui"} == {"cli"}


def test_a_report_loads_no_qt():
    script = """
import sys
from gpuinspect.cli import main
from gpuinspect.samples import SAMPLES
sys.exit(main(["report", str(SAMPLES[1].trace)]) or "PySide6" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], stdout=subprocess.DEVNULL).returncode == 0


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["packages"]
    present = {
        ".".join(path.parent.relative_to(package.parent).parts)
        for package in (CORE, ROOT / "ui/gpuinspect_ui")
        for path in package.rglob("__init__.py")
    }
    assert present | {"gpuinspect.assets"} == set(listed)
