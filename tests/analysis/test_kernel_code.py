"""What is certain must happen, and what happens must be possible."""

import itertools
import math
import random
from collections import defaultdict
from types import SimpleNamespace

import pytest
import random_indexes
from compiled_kernels import bytes_in, compile_to, facts_of_all, needs_compiler

from gpuinspect.analysis.kernel_code.facts import KernelFacts, LaunchValues, Use
from gpuinspect.analysis.kernel_code.sass.instructions import parse

pytestmark = needs_compiler
R, W, A = Use.READ, Use.WRITE, Use.ATOMIC
POINTERS = {"p": 0x7F00_FFFF_FF00, "q": 0x7F20_0000_0000}  # p's accesses carry into the upper half
PRELUDE = """
#define I ((int)(blockIdx.x * blockDim.x + threadIdx.x))
#define STRIDE (blockDim.x * gridDim.x)
struct Pair { int *first, *second; };
struct Table { int* entries[8]; };
__device__ int* kept;
__device__ __noinline__ void put(int* to, int at) { to[at] = 1; }
"""
# Each is the body of (int* p, int* q, int a, int b, long n), and the elements that thread t accesses.
EXACT = {
    "part": (
        "if (I >= a && I < n) p[I] = q[I + b];",
        lambda t: [(W, "p", t.i), (R, "q", t.i + t.b)] * (t.a <= t.i < t.n),
    ),
    "parity": ("if (I % 2 == (a & 1)) p[I] = 1;", lambda t: [(W, "p", t.i)] * (t.i % 2 == t.a % 2)),
    "columns": (
        "if (I % a < b) p[I / a * n + I % a] = 1;",
        lambda t: [(W, "p", t.i // t.a * t.n + t.i % t.a)] * (t.i % t.a < t.b),
    ),
    "plane": (
        "int y = blockIdx.y * blockDim.y + threadIdx.y; if (y < b && I < a) p[y * a + I] = 1;",
        lambda t: [(W, "p", t.y * t.a + t.i)] * (t.y < t.b and t.i < t.a),
    ),
    "vectors": (
        "if (I < n) ((int4*)p)[I] = make_int4(a, a, a, a);",
        lambda t: [(W, "p", 4 * t.i + k) for k in range(4) if t.i < t.n],
    ),
    "strided": (
        "for (long i = I; i < n; i += STRIDE) p[i - a] += q[i];",
        lambda t: [x for i in range(t.i, t.n, t.stride) for x in ((R, "p", i - t.a), (W, "p", i - t.a), (R, "q", i))],
    ),
    "bits": ("p[I >> __popc(a)] = 1;", lambda t: [(W, "p", t.i >> t.a.bit_count())]),
    "called": ("put(p, I); put(q, I + a);", lambda t: [(W, "p", t.i), (W, "q", t.i + t.a)]),
    "rejoined": (
        "int x = q[I]; if (x > 0) while (x > a) x = x / 3 - b; p[I] = x;",
        lambda t: [(R, "q", t.i), (W, "p", t.i)],
    ),
    "either_way": (
        "if (I >= n) return; if (q[I] > a) p[I] = q[I] / b; else p[I] = 0;",
        lambda t: [(R, "q", t.i), (W, "p", t.i)] * (t.i < t.n),
    ),
    "counted": ("atomicAdd(p + I % 5, q[I]);", lambda t: [(A, "p", t.i % 5), (R, "q", t.i)]),
}
# Of these, only a part is certain. Memory holds zeros.
PARTIAL = {
    "gathered": ("p[q[I]] = 1;", lambda t: [(R, "q", t.i), (W, "p", 0)]),
    "masked": ("if (q[I]) p[I] = 1;", lambda t: [(R, "q", t.i)]),
    "one_way": ("if (q[I]) p[I] = 1; else p[I + 999] = 2;", lambda t: [(R, "q", t.i), (W, "p", t.i + 999)]),
    "returned": ("if (!q[I]) return; __syncthreads(); p[I] = 1;", lambda t: [(R, "q", t.i)]),
    "floats": ("if (I * 0.5f < a) p[I] = 1; q[0] = 1;", lambda t: [(W, "p", t.i)] * (t.i / 2 < t.a) + [(W, "q", 0)]),
    "searched": (
        "int i = 0; while (q[i] == 0 && i < a) i++; p[i] = 1;",
        lambda t: [(R, "q", i) for i in range(t.a + 1)] + [(W, "p", t.a)],
    ),
    "long_loop": (
        "unsigned x = a; for (long k = 0; k < n * 20; k++) x = x * x + 1 & 1023; p[x] = 1; q[0] = 1;",
        lambda t: [(W, "p", t.iterated), (W, "q", 0)],
    ),
    "nested": (
        "for (int r = 0; r < b; r++) for (int c = I; c < a; c += STRIDE) { if (c == r + 3) break; p[r * n + c] = 1; }",
        lambda t: [
            (W, "p", r * t.n + c)
            for r in range(t.b)
            for c in itertools.takewhile((r + 3).__ne__, range(t.i, t.a, t.stride))
        ],
    ),
    "switched": (
        "q[0] = 1; switch (I % 7) { case 0: p[a] = 1; break; case 1: p[b] = 2; case 2: p[n] = 3; break;"
        "case 4: return; default: p[I] = 4; }",
        lambda t: [(W, "q", 0), *((W, "p", i) for i in {0: [t.a], 1: [t.b, t.n], 2: [t.n], 4: []}.get(t.i % 7, [t.i]))],
    ),
}
# With what may be said of p and q.
USES = {
    "ignores": ("p[I] = 1;", {W}, {Use.NONE, Use.VALUE}),
    "compares": ("if (q) p[I] = 1;", {W}, {Use.VALUE}),
    "hands_on": ("*(int**)p = q;", {W}, {Use.VALUE}),
    "chooses": ("(a ? p : q)[I] = 1;", {W, Use.UNKNOWN}, {W, Use.UNKNOWN}),
    "reloads": ("__shared__ int* s[32]; s[I] = q; __syncthreads(); s[a][0] = p[0];", {R}, {Use.UNKNOWN}),
    "stacks": ("int* s[4] = {p, q, p + 1, q + 1}; s[a][0] = 1;", {Use.UNKNOWN, W}, {Use.UNKNOWN, W}),
    "prints": ('printf("%s", (char*)q); p[0] = 1;', {W}, {Use.UNKNOWN}),
    "fences": ("p[0] = 1; __threadfence(); q[0] = 1;", {W}, {W}),
    "polls": ("while (!*(volatile int*)q); p[0] = 1;", {W}, {R}),
}
STRUCTS = """
extern "C" __global__ void pair(char c, Pair s, int* p) { s.first[I + c] = s.second[I] + *p; }
extern "C" __global__ void indexed(Table t, int a) { t.entries[a][I] = 1; }
__device__ __noinline__ void through(const Table* t, int a) { t->entries[a][I] = 1; }
extern "C" __global__ void in_place(const __grid_constant__ Table t, int a) { through(&t, a); }
"""
BODIES = {name: body for name, (body, *_) in (EXACT | PARTIAL | USES).items()}
# Other seeds have 16-bit divisions, which are done in floating point.
RANDOM = {f"random{seed}": random_indexes.kernel(random.Random(seed), f"random{seed}") for seed in (0, 1, 3, 4, 5, 6)}
SOURCE = PRELUDE + STRUCTS + "".join(source for source, _ in RANDOM.values())
for name, body in BODIES.items():
    SOURCE += f'extern "C" __global__ void {name}(int* p, int* q, int a, int b, long n) {{ {body} }}\n'


@pytest.fixture(scope="module", params=["sm_80", "sm_90a", "sm_120", "sm_90 -G"])
def kernels(request, tmp_path_factory):
    cubin = compile_to(tmp_path_factory.mktemp("cubins") / "all.cubin", SOURCE, request.param)
    found = facts_of_all(cubin, [*BODIES, *RANDOM, "pair", "indexed", "in_place"])
    return {name: KernelFacts.decode(facts.encode()) for name, facts in found.items()}


@pytest.fixture
def is_debug_build(request):
    return "-G" in request.node.callspec.params["kernels"]


def launch_of(grid, block, values):
    return LaunchValues(grid, block, {(index, 0): value % 2**64 for index, value in enumerate(values)})


def true_accesses(accesses_of, grid, block, a, b, n):
    truth, uses, stride, iterated = defaultdict(set), defaultdict(lambda: Use.NONE), grid[0] * block[0], a
    for _ in range(n * 20):
        iterated = iterated * iterated + 1 & 1023
    for i, y in itertools.product(range(stride), range(grid[1] * block[1])):
        thread = SimpleNamespace(i=i, y=y, a=a, b=b, n=n, stride=stride, iterated=iterated)
        for use, pointer, index in accesses_of(thread):
            truth[use].update(range(POINTERS[pointer] + 4 * index, POINTERS[pointer] + 4 * index + 4))
            uses[pointer] |= use
    return truth, uses


@pytest.mark.parametrize("name", EXACT | PARTIAL)
def test_the_truth_lies_between_the_two_answers(kernels, name):
    rng, facts, found_any = random.Random(name), kernels[name], False
    for _ in range(4):
        grid, block = (rng.randint(2, 4), rng.randint(1, 2), 1), (rng.choice([20, 32]), rng.randint(1, 2), 1)
        a, b, n = rng.randint(1, 50), rng.randint(1, 9), rng.randint(0, 300)
        truth, uses = true_accesses((EXACT | PARTIAL)[name][1], grid, block, a, b, n)
        for use, touched in facts.touches(launch_of(grid, block, [*POINTERS.values(), a, b, n])).items():
            assert bytes_in(touched) == truth[use] if name in EXACT else bytes_in(touched) <= truth[use]
            found_any |= len(touched.starts) > 0
        assert all(uses[pointer] in facts.use(index) for index, pointer in enumerate(POINTERS))
    assert found_any
    assert facts.synchronizes == (name == "counted")


@pytest.mark.parametrize("name", RANDOM)
def test_random_integer_code(kernels, name, is_debug_build):
    rng, base = random.Random(name), POINTERS["p"]
    for _ in range(5):
        values = random_indexes.arguments(rng)
        truth = set().union(*(RANDOM[name][1](base, values | {"i": i}, i % 16) for i in range(32)))
        found = bytes_in(kernels[name].touches(launch_of((2, 1, 1), (16, 1, 1), [base, *values.values()]))[W])
        assert found <= truth if is_debug_build else found == truth  # -G leaves half of a short's register unset


@pytest.mark.parametrize("name", USES)
def test_what_may_happen_through_a_pointer(kernels, name):
    assert kernels[name].use(0) in USES[name][1]
    assert kernels[name].use(1) in USES[name][2]
    assert kernels[name].synchronizes == (name in ("fences", "polls"))


def test_inputs_are_not_taken_for_outputs(kernels):
    assert [kernels[name].use(1) for name in ("part", "strided", "rejoined", "counted", "masked")] == [R] * 5


def test_pointers_in_structs(kernels, is_debug_build):
    members = [Use.UNKNOWN] * 2 if is_debug_build else [W, R]  # -G copies a struct to the stack
    assert [kernels["pair"].use(*word) for word in ((0, 0), (1, 0), (1, 8), (1, 16))] == [
        Use.VALUE,
        *members,
        Use.UNKNOWN,
    ]
    assert kernels["pair"].use(2) == R
    assert {kernels[name].use(0, 24) for name in ("indexed", "in_place")} == {Use.UNKNOWN}


def test_a_missing_word_makes_nothing_certain(kernels):
    launch = launch_of((2, 1, 1), (32, 1, 1), [*POINTERS.values(), 0, 0, 64])
    del launch.words[3, 0]
    touched = kernels["part"].touches(launch)
    assert (len(bytes_in(touched[W])), len(bytes_in(touched[R]))) == (256, 0)


def test_a_large_grid_is_sampled_from_end_to_end(kernels):
    grid, block = (2**20, 1, 1), (256, 1, 1)
    count = math.prod(grid + block) - 5
    written = kernels["part"].touches(launch_of(grid, block, [*POINTERS.values(), 3, 0, count]))[W]
    assert (written.starts[0], written.ends[-1]) == (POINTERS["p"] + 12, POINTERS["p"] + 4 * count)
    assert 8 <= len(written.starts) <= 64


@pytest.mark.parametrize(
    ("opcode", "older", "newer"),
    [
        ("LDG.E", "R2[R14.64]", "R2,[R14.64]"),
        ("LDGSTS.E.128", "desc[UR16][R20.64],!P0[R59+0x7800]", "[R59+0x7800],desc[UR16][R20.64],!P0"),
        ("LDGSTS.E.128", "[R20.64][R59]", "[R59],[R20.64]"),
    ],
)
def test_an_older_disassembler_means_the_same(opcode, older, newer):
    assert parse("", opcode, older) == parse("", opcode, newer)
