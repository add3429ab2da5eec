"""What is passed over because a library did it, and what is not."""

import pytest
from synthetic import PAGEABLE, Program, verdicts

from gpuinspect.analysis.libraries import Role, roles_of_frame, roles_of_module
from gpuinspect.trace.catalog import Frame
from gpuinspect.trace.events import Flag, Op, ProbeKind

PACKAGES = "/env/lib/python3.12/site-packages"
SCRIPT = ("/home/ada/train.py", 10)
GRAPH_TREES = (f"{PACKAGES}/torch/_inductor/cudagraph_trees.py", 5)


def dropped_block(program, **fields):
    block = program.allocate(1 << 20)
    program.call(Op.BLOCK_ALLOCATE, "PyTorch", address=block, size=1024, handle=1024, **fields)
    program.call(Op.BLOCK_FREE, "", address=block)
    return block


@pytest.mark.parametrize(
    "path",
    ["libtorch_demo/app", "numba/app", "cuda/bin/app", "libcublas_test.so", "libmpi_heat.so", "include/cuda/fill.cuh"],
)
def test_a_users_path_is_no_librarys(path):
    assert roles_of_module(f"/home/ada/{path}") == Role.NONE


@pytest.mark.parametrize(
    "name", ["libcublasLt.so.12", "libcudnn_cnn_infer.so.8", "libcusolver-1a2b3c4d.so.11.4", "libtorch_cuda_linalg.so"]
)
def test_a_library_is_known_wherever_it_is_installed(name):
    assert Role.OWN_KERNELS in roles_of_module(f"/scratch/{name}")


@pytest.mark.parametrize(
    ("function", "line", "is_library"),
    [("cublasSgemm_v2", None, True), ("cublasDemo(int)", None, False), ("cublasDemo", 12, False)],
)
def test_a_static_library_is_known_by_its_c_interface(function, line, is_library):
    assert (Role.OWN_BUFFERS in roles_of_frame(Frame(function, "", line, "/home/ada/app", 16, ""))) == is_library


@pytest.mark.parametrize(
    ("callers", "runtime", "declared", "is_reported"),
    [
        ([], True, "float*", False),  # torch.linalg.solve
        ([], False, "float*", False),  # cuBLAS, behind an operator
        ([(f"{PACKAGES}/cupyx/lapack.py", 71)], False, "", False),
        ([f"{PACKAGES}/nvidia/lib/libcusolver.so.12"], True, "float*", False),
        ([], False, "", True),  # cupy.RawKernel
        ([(f"{PACKAGES}/triton/runtime/jit.py", 5)], False, "", True),
        (["/home/ada/extension.so"], True, "float*", True),
    ],
)
def test_a_stale_argument_from_python_counts_for_the_users_kernels(callers, runtime, declared, is_reported):
    program = Program()
    block = dropped_block(program)
    program.launch("solve", block, declared=declared, runtime=runtime, stack=program.stack(*callers, SCRIPT))
    recording = program.analyzed()
    assert verdicts(recording) == [("warning", "use-after-free", 10)] * is_reported
    assert any("taken for a library's, solve" in text for text in recording.remarks) != is_reported
    assert all("was given to a kernel" in finding.message for finding in recording.findings)


@pytest.mark.parametrize("pool", ["ordinary", "torch.compile", "captured"])
@pytest.mark.parametrize("use", ["copy", "argument", "access"])
def test_a_graphs_private_pool_keeps_its_freed_blocks(pool, use):
    program = Program()
    callers = [GRAPH_TREES] * (pool == "torch.compile")
    block = dropped_block(program, stack=program.stack(*callers, SCRIPT), flags=Flag.NODE * (pool == "captured"))
    if use == "copy":
        program.copy(PAGEABLE, block)
    elif use == "argument":
        program.launch("sum", block)
    else:
        program.observed_launch("sum", block, reads=[(block, 1024)], odd=[(ProbeKind.STRAY, block)])
    assert [rule for _, rule, _ in verdicts(program.analyzed())] == ["use-after-free"] * (pool == "ordinary")


def test_a_triton_kernels_overrun_is_placed_on_the_python_line():
    program = Program()
    address = program.allocate()
    launcher = "/home/ada/.triton/cache/ABC/__triton_launcher.so"
    stack = program.stack(launcher, (f"{PACKAGES}/triton/runtime/jit.py", 5), SCRIPT)
    odd = [(ProbeKind.STRAY, address + 1024)]
    program.observed_launch("fill", address, writes=[(address, 1028)], odd=odd, stack=stack)
    assert verdicts(program.analyzed()) == [("error", "out-of-bounds", 10)]
