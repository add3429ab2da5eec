"""The roles and names of PyTorch's blocks, with the real recorder under a stand-in for PyTorch."""

import shutil
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import gpuinspect

MODEL = """\
import torch
class Layer(torch.nn.Module):
    def forward(self, saved):
        torch.Tensor(3)
        saved.append(torch.Tensor(5))
class Model(torch.nn.Module):
    def forward(self, saved):
        torch.Tensor(2)
        self._modules["body"](saved)
weight = torch.Tensor(16, 4)
model, optimizer = Model(body=Layer(weight=weight)), torch.optim.Optimizer([weight])
def backward(saved):
    def work():
        weight.grad = torch.Tensor(16, 4)
        torch.Tensor(7)
        saved.clear()
    torch.autograd.variable.Variable._execution_engine.run_backward(work)
"""


@pytest.fixture
def run_script(stand_in, record, tmp_path):
    for name in ("libc10_cuda.so", "libtorch_cpu.so"):
        shutil.copy(stand_in.optional_library("libc10_cuda.so"), tmp_path / name)
    shutil.copytree(Path(__file__).with_name("stand_in"), tmp_path / "site-packages")

    def run(script):
        (tmp_path / "main.py").write_text(MODEL + dedent(script))
        done = record(sys.executable, "main.py", TORCH_LIBRARIES=str(tmp_path), PYTHONPATH=f"{tmp_path}/site-packages")
        return done, gpuinspect.open_trace(done.trace)

    return run


def test_each_block_has_its_role_module_and_name(run_script):
    _, trace = run_script("""\
        for _ in range(3):
            saved, weight.grad = [], None
            model(saved)
            backward(saved)
            optimizer.step()
    """)
    blocks = trace.table("blocks").to_pylist()
    assert trace.gaps == []
    assert {(block["bytes"], block["role"], block["module"], block["tensor"]) for block in blocks[2:]} == {
        (8, "temporary", "Model", None),
        (12, "temporary", "body", None),
        (20, "activations", "body", None),
        (256, "gradients", "body", "body.weight.grad, float32[16, 4]"),
        (28, "temporary", None, None),
        (256, "optimizer", "body", "momentum of body.weight, float32[16, 4]"),
        (4, "temporary", None, None),
    }
    assert (blocks[0]["role"], blocks[0]["tensor"]) == ("parameters", "body.weight, float32[16, 4]")
    gradient = next(block for block in blocks if block["role"] == "gradients")
    lines = [frame["line"] for frame in trace.stack(gradient["stack"]) if frame["file"].endswith("main.py")]
    assert (gradient["thread"], lines) == ("pt_autograd_0", [14, 17, 21])


def test_a_refusal_names_the_holders_and_is_a_note_if_it_is_caught(run_script):
    script = """\
        model([]); import sys; sys.stderr = None
        kept = torch.Tensor(15 << 20)
        try: torch.Tensor(8 << 20)
        except {}: pass
    """
    for caught, severity in (("KeyError", "error"), ("MemoryError", "note")):
        [finding] = [f for f in run_script(script.format(caught))[1].findings if f["rule"] == "out-of-memory"]
        assert (finding["severity"], finding["location"]["line"]) == (severity, 20)
        assert finding["related"][0]["label"].startswith("60 MiB from here")


def test_what_a_signal_handler_raises_inside_the_census_reaches_the_program(run_script):
    done, trace = run_script("""\
        import signal
        def interrupt(*_):
            raise TimeoutError
        signal.signal(signal.SIGUSR1, interrupt)
        torch._C._has_storage = lambda _: signal.raise_signal(signal.SIGUSR1)
        try:
            model([])
            model([])
        except TimeoutError:
            torch._C._has_storage = bool
            print("interrupted")
    """)
    assert (done.stdout, trace.gaps) == ("interrupted\n", [])


def test_a_deep_stack_keeps_its_root(run_script):
    _, trace = run_script("""\
        def descend(levels):
            return descend(levels - 1) if levels else torch.Tensor(9)
        descend(500)
    """)
    frames = trace.stack(trace.table("blocks")["stack"][-1].as_py())
    assert (frames[-1]["function"], frames[-1]["line"]) == ("<module>", 20)
    assert len(frames) == 128 and [frame["function"] for frame in frames].count("… frames left out") == 1
