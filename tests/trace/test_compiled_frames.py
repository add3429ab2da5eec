"""What torch.compile runs is told by the user's line."""

from pathlib import Path

import pytest

from gpuinspect.opening import open_trace
from gpuinspect.trace.call_paths import call_path, frame_label, lacks_caller, site_of
from gpuinspect.trace.catalog import Catalog
from gpuinspect.trace.schema import from_rows

HASHED = "2j/c2jozgsg" + "a" * 44 + ".py"
STEP = ("step", "/home/ada/train.py", 9, "", 0, "user")
OPERATOR = ("addmm", "/env/site-packages/torch/_ops.py", 865, "", 0, "library")


def catalog_of(*frames):
    catalog = Catalog()
    catalog.add("frames", from_rows("frames", [(1, *frame) for frame in frames]))
    return catalog


@pytest.mark.parametrize("owner", ["library", "user"])
@pytest.mark.parametrize("cache", ["/tmp/torchinductor_ada", "/scratch/cache"])
def test_a_generated_file_gives_way_to_the_users_line(cache, owner):
    catalog = catalog_of(OPERATOR, ("call", f"{cache}/{HASHED}", 160, "", 0, owner), STEP)
    frames = catalog.frames(1)
    assert catalog.place(1) == site_of(frames).place == "train.py:9 (compiled)"
    assert [*map(frame_label, call_path(frames))] == ["step (train.py:9)", "compiled code"]
    assert site_of(frames).label == "step (train.py:9) → compiled code" and not lacks_caller(frames)


def test_compiled_code_with_no_line_of_the_users_shows_no_hash():
    catalog = catalog_of(("call", f"/tmp/torchinductor_ada/{HASHED}", 160, "", 0, "library"))
    assert catalog.place(1) == site_of(catalog.frames(1)).label == "compiled code"
    assert lacks_caller(catalog.frames(1))


def test_the_users_own_operator_inside_compiled_code_is_not_marked():
    own = ("my_operator", "/home/ada/ops.py", 3, "", 0, "user")
    catalog = catalog_of(own, ("call", f"/tmp/torchinductor_ada/{HASHED}", 160, "", 0, "library"), STEP)
    assert catalog.place(1) == site_of(catalog.frames(1)).place == "ops.py:3"


def test_a_real_run_marks_only_the_compiled_line():
    catalog = open_trace(Path(__file__).parents[1] / "recordings/workloads/compiled_graph_output.deep.gputrace").catalog
    places = {catalog.place(stack).partition(":")[2] for stack in catalog.stacks}
    assert {"9 (compiled)", "20", "21"} <= places and "20 (compiled)" not in places
