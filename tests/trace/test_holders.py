"""What held the peak, the call tree and the steps, on real recordings."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import gpuinspect
from gpuinspect.opening import open_trace
from gpuinspect.samples import find_sample
from gpuinspect.trace.file.truncate import drop_oldest
from gpuinspect.trace.query.call_tree import ROOT, call_tree
from gpuinspect.trace.query.holders import find_peak
from gpuinspect.trace.query.step_table import step_table

TESTS = Path(__file__).parents[1]
PATHS = {
    **{path.stem: path for path in (TESTS / "recordings/workloads").glob("*.gputrace")},
    **{name: find_sample(name).trace for name in ("pipeline", "torch_training", "torch_out_of_memory", "mpi_halo")},
    "snapshot": TESTS / "importers/fixtures/snapshot.pickle",
}
opened = cache(lambda name: open_trace(PATHS[name]))


@pytest.mark.parametrize(
    "name", ["hf_trainer", "roles_trouble_out_of_memory", "torch_out_of_memory", "pipeline", "mpi_halo", "snapshot"]
)
def test_the_peaks_parts_add_up_to_what_was_live_then(name):
    trace = gpuinspect.open_trace(PATHS[name])
    peak = trace.report["memory"]["peak"]
    live = [row for row in trace.live_at(peak["seconds"]).to_pylist() if row["kind"] == "device"]
    assert sum(row["bytes"] for row in live) == peak["allocated_bytes"] > 0
    assert sum(row["bytes"] for row in peak["by_stack"]) == peak["allocated_bytes"]
    assert sum(row["buffers"] for row in peak["by_stack"]) == len(live)
    assert trace.stack(trace.live_at(peak["seconds"])["stack"][0]) and not len(trace.live_at(float("-inf")))
    if "out_of_memory" in name:
        assert sum(peak["by_role"].values()) == peak["allocated_bytes"]
        assert peak["by_role"]["optimizer"] == 2 * peak["by_role"]["parameters"]
    else:
        assert (peak["by_role"], peak["by_module"]) == (None, None)


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize("folded", [False, True])
def test_a_node_holds_what_the_stacks_through_it_do(folded, inverted):
    recording = opened("hf_trainer")
    holding = find_peak(recording).holding
    tree = call_tree(recording, holding, folded, inverted)
    assert tree.bytes[ROOT] == holding.bytes == sum(tree.bytes[child] for child in tree.children(ROOT))
    for cell in tree.cells():
        own = np.isin(holding.rows["stack"], tree.stacks_through(cell.node))
        assert (tree.bytes[cell.node], tree.buffers[cell.node]) == (holding.rows["size"][own].sum(), own.sum())
        assert cell.left + cell.width <= 1 + 1e-9


@pytest.mark.parametrize("name", ["trouble_out_of_memory", "roles_trouble_out_of_memory"])
def test_the_backward_pass_goes_to_the_line_that_called_it(name):
    label, size = find_peak(opened(name)).holding.by_site()[0]
    assert (label, round(size / 2**20)) == ("<module> (trouble_out_of_memory.py:9) → Tensor.backward", 881)


@pytest.mark.parametrize(
    ("name", "basis", "count", "mebibytes"),
    [
        ("hf_trainer", "optimizer", 40, 0),
        ("torch_training", "optimizer", 60, 4),
        ("trouble_kept_graph", "pattern", 60, 84),
        ("roles_trouble_kept_graph", "pattern", 60, 84),
        ("jax_mlp", "pattern", 304, 0),  # of 305: the first compiles
    ],
)
def test_steps_are_found(name, basis, count, mebibytes):
    steps = step_table(opened(name))
    assert (steps.basis, len(steps), round(steps.growth / 2**20)) == (basis, count, mebibytes)


def test_steps_and_the_peak_outlive_their_events():
    whole = capped = opened("hf_trainer")
    for most in (60_000, 20_000):
        capped = drop_oldest(capped, most)
    assert capped.dropped.until > find_peak(whole).time
    assert find_peak(capped).holding.by_site() == find_peak(whole).holding.by_site()
    for column in ("start", "end", "live"):
        assert step_table(capped).rows[column].tolist() == step_table(whole).rows[column].tolist()
    assert step_table(capped).rows["peak"].max() == step_table(whole).rows["peak"].max()


def test_the_text_report_answers_the_three_questions():
    shortage, growth = (
        str(gpuinspect.open_trace(PATHS[f"roles_trouble_{name}"])) for name in ("out_of_memory", "kept_graph")
    )
    assert (
        "PyTorch is asked for 785 MiB (lm_head" in shortage
        and "beside the live data: 2.17 GiB of activations" in shortage
    )
    assert "576 MiB  transformer.h.*.mlp.act" in shortage
    assert "growing by 84.1 MiB a step" in growth and "autograd graph" in growth
