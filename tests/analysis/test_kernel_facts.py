"""Kernels' facts come from traces, which anyone may have written."""

import json
import random
import subprocess
import sys
import time

import pytest

from gpuinspect.analysis.kernel_code.facts import KernelFacts, LaunchValues, Use
from gpuinspect.analysis.kernel_code.steps import MOST_STEPS, Op, Step

LAUNCH = LaunchValues((2**31 - 1, 65535, 3), (1024, 1, 1), {(0, 0): 1 << 40})
# Each thread writes a byte at the parameter plus twice its number.
EVEN_BYTES = "p0,0 g0 +1,1 +3,1 k1 W1,2,0,1"


def text_of(steps=EVEN_BYTES, **changes):
    return json.dumps({"format": 1, "uses": ["4"], "synchronizes": False, "steps": steps} | changes)


def test_the_saved_form_keeps_its_meaning():
    facts = KernelFacts.decode(text_of())
    written = facts.touches(LaunchValues((1, 1, 1), (3, 1, 1), {(0, 0): 100}))[Use.WRITE]
    assert (written.starts.tolist(), written.ends.tolist()) == ([100, 102, 104], [101, 103, 105])
    assert [facts.use(0), facts.use(0, 8), facts.use(1), facts.use(-1)] == [Use.WRITE, *[Use.UNKNOWN] * 3]
    assert KernelFacts.decode(facts.encode()) == facts


@pytest.mark.parametrize(
    "text",
    [
        *("", "[]", "[" * 50_000, " " * 100_000, text_of(format=2), text_of(uses=[4]), text_of(uses=["z"])),
        *map(text_of, ("+1,1", "k1 +0,1", "k1 L-1", "k", "k-1", "gc", "#", "k1 @1", "k1 W1,1,0,0", "k1 " * 1000, None)),
    ],
    ids=lambda text: text[-30:],
)
def test_malformed_text_is_refused(text):
    with pytest.raises(ValueError):
        KernelFacts.decode(text)


@pytest.mark.parametrize(
    ("grid", "block"), [((0, 1, 1), (1, 1, 1)), ((1, 1, 1), (-1, -1, 1)), ((1, 1, 1), (2**20, 2**20, 1))]
)
def test_an_illegal_launch_touches_nothing(grid, block):
    assert not len(KernelFacts.decode(text_of()).touches(LAUNCH._replace(grid=grid, block=block))[Use.WRITE].starts)


def random_step(rng, at):
    def inputs(count):
        return tuple(rng.randrange(at) for _ in range(count))

    number = rng.choice([0, 1, 64, 2**63, 2**64 - 1])
    return rng.choice(
        [
            Step(Op.CONSTANT, (), (number,)),
            Step(Op.GEOMETRY, (), (rng.randrange(12),)),
            Step(Op.RECIPROCAL, inputs(1), (rng.randrange(65),)),
            Step(Op.SELECT, inputs(3)),
            Step(Op.REPEAT, inputs(6)),
            Step(Op.WRITE, inputs(2), (number, 4)),
            Step(Op(rng.choice("LHx!v")), inputs(1)),
            *(Step(Op(rng.choice("+-*&|^lrsP<(=be")), inputs(2)) for _ in range(4)),
        ]
    )


@pytest.mark.parametrize("seed", range(10))
def test_any_steps_evaluate_soon_and_give_sorted_ranges(seed):
    rng = random.Random(seed)
    steps = (Step(Op.PARAMETER, (), (0, 0)), *(random_step(rng, at) for at in range(1, rng.randint(9, MOST_STEPS))))
    start = time.process_time()
    starts, ends = KernelFacts.decode(KernelFacts((), steps=steps).encode()).touches(LAUNCH)[Use.WRITE]
    assert time.process_time() - start < 1
    assert (starts < ends).all() and (ends[:-1] < starts[1:]).all()


def test_an_endless_loop_is_cut_short():
    facts = KernelFacts.decode(text_of("k1 p0,0 v1 W3,1,0,1 +2,4 @5,3,3,1"))
    assert facts.touches(LAUNCH)[Use.WRITE].starts.tolist() == [1 << 40]


def test_reading_facts_needs_no_disassembler():
    script = "import sys, gpuinspect.analysis.kernel_code.facts; sys.exit(any('sass' in name for name in sys.modules))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
