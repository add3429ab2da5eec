"""What reaches the rules, and what becomes of one that fails."""

from collections import Counter

import pytest
from golden import RECORDINGS
from random_framework import Framework
from synthetic import PAGEABLE, Program, failures, verdicts, with_rules

from gpuinspect.analysis.core.rows import Rows
from gpuinspect.analysis.incidents import Incidents
from gpuinspect.analysis.offline import analyze
from gpuinspect.analysis.rule import Rule
from gpuinspect.analysis.rules import RULES
from gpuinspect.trace.events import Flag, Op, Origin
from gpuinspect.trace.file.reader import read_trace


@pytest.fixture
def incidents(monkeypatch):
    """Counts them by name."""
    names, handle = Counter(), Incidents.handle
    monkeypatch.setattr(
        Incidents, "handle", lambda self, name, *more: names.update([name]) or handle(self, name, *more)
    )
    return names


def test_a_rule_sees_each_kernel_at_each_stack_once():
    recording, seen = read_trace(RECORDINGS["clean_torch_streams_and_graphs.ok"]), []

    class Witness(Rule):
        name = "witness"

        def on_work(self, work):
            seen.extend([(work.event.stack, work.event.handle)] * bool(work.launch))

    with with_rules(Witness):
        work = analyze(recording).work
    launches = work["op"] == Op.LAUNCH
    assert set(seen) == set(zip(work["stack"][launches].tolist(), work["kernel"][launches].tolist(), strict=True))
    assert len(seen) < launches.sum() / 50


def test_mistakes_in_a_loop_are_counted_without_reaching_the_rules_again(incidents):
    def run(rounds):
        program = Program()
        first, second = program.create_stream(0x10), program.create_stream(0x20)
        staging = program.allocate(origin=Origin.PINNED)
        for _ in range(rounds):
            data, unwritten = program.allocate(1 << 20, line=1), program.allocate(line=2)
            program.copy(PAGEABLE, unwritten, line=3)
            program.copy(data, PAGEABLE, 1 << 20, first, line=4)
            program.copy(staging, data, stream=second, line=5)
            program.free(data, line=6)
            program.free(unwritten, line=6)
            program.launch("late", data, line=7)
            program.call(Op.OTHER_CALL, result=1, line=8)
        incidents.clear()
        return {finding.rule: finding.count for finding in program.analyzed().findings}, incidents.total()

    (_, few), (counts, many) = run(20), run(200)
    rules = "uninitialized-read", "stream-race", "use-after-free", "failed-call"
    assert (counts, many) == (dict.fromkeys(rules, 200), few)


@pytest.mark.parametrize("seed", range(25))
def test_counting_repeats_gives_what_judging_each_one_gives(seed, monkeypatch):
    def totals():
        found = Counter()
        for finding in program.analyzed().findings:
            found[finding.rule] += finding.count
        return found

    def handle_and_forget(self, *incident, handle=Incidents.handle):
        self._core.ask("forget_outcomes")
        return handle(self, *incident)

    program = Framework(seed).run(400)
    counted = totals()
    monkeypatch.setattr(Incidents, "handle", handle_and_forget)
    assert totals() == counted


def test_a_rule_sees_each_kind_of_memory_that_one_line_gives_a_kernel():
    class GivenPinned(Rule):
        name = "given-pinned"

        def on_work(self, work):
            if any(access.buffer.origin == Origin.PINNED for access in work.accesses):
                self.report("note", "pinned", [self.tell.work(work, "")], "", "")

    program = Program()
    device, pinned = program.allocate(), program.allocate(origin=Origin.PINNED)
    for address in (device, pinned, pinned, device, pinned, device):
        program.launch("fill", address, line=10)
    with with_rules(GivenPinned):
        assert [finding.count for finding in program.analyzed().findings] == [3]


@pytest.mark.parametrize(("middle", "lines"), [((0, 20), [10, 20]), ((1, 10), [10])])
def test_findings_are_grouped_by_buffer_though_both_buffers_come_from_one_line(middle, lines):
    program = Program()
    buffers = [program.allocate(line=1) for _ in range(2)]
    for buffer in buffers:
        program.free(buffer, line=2)
    for index, line in ((0, 10), middle, (1, 20)):
        program.launch("late", buffers[index], line=line)
    assert [line for *_, line in verdicts(program.analyzed())] == lines


def test_a_misspelt_hook_is_refused():
    with pytest.raises(TypeError, match="on_wrok would never be called"):
        type("Misspelt", (Rule,), {"on_wrok": divide_by_zero})


def test_a_process_that_defeats_the_analysis_costs_the_others_nothing(monkeypatch):
    program, take_work = Program(), Rows.take_work
    program.launch("first")
    program.process = 2
    program.create_context(1)
    program.launch("second")
    monkeypatch.setattr(Rows, "take_work", lambda rows: take_work(rows) if rows._process == 2 else 1 / 0)
    recording = analyze(program.recorded())
    assert (recording.work["process"].tolist(), len(failures(recording))) == ([2], 1)


def divide_by_zero(rule, *_):
    return 1 / 0


def change_the_state(rule, *_):
    rule.state.events_lost = True


def change_a_buffer(rule, work):
    work.accesses[0].buffer.size = 0


@pytest.mark.parametrize(
    ("hook", "method", "error"),
    [
        ("on_work", divide_by_zero, "ZeroDivisionError"),
        ("explain_failure", divide_by_zero, "ZeroDivisionError"),
        ("__init__", divide_by_zero, "ZeroDivisionError"),
        ("review", divide_by_zero, "ZeroDivisionError"),
        ("on_work", change_the_state, "FrozenInstanceError"),
        ("on_work", change_a_buffer, "FrozenInstanceError"),
    ],
)
def test_a_rule_that_raises_stops_alone_and_is_named(hook, method, error):
    program = Program()
    address = program.allocate()
    program.launch("fill", address)
    program.launch("sum", address)
    program.free(address)
    program.free(address, result=1, line=10)
    with with_rules(type("Broken", (Rule,), {"name": "broken", hook: method}), *RULES):
        recording = analyze(program.recorded())
    assert (verdicts(recording), recording.complete) == ([("error", "double-free", 10)], False)
    [gap] = failures(recording)
    assert gap.startswith("the rule broken checked nothing after")
    assert error in gap
    assert f"in {method.__name__}" in gap


def test_an_interrupt_inside_a_rule_ends_the_analysis():
    class Interrupted(Rule):
        name = "interrupted"

        def on_work(self, work):
            raise KeyboardInterrupt

    program = Program()
    program.launch("fill")
    with with_rules(Interrupted), pytest.raises(KeyboardInterrupt):
        program.analyzed()


def test_innocent_host_accesses_stay_in_the_core(incidents):
    program = Program()
    staging = program.allocate(origin=Origin.PINNED)
    program.copy(staging, program.allocate(), 64, program.create_stream(0x10))
    for offset in range(64, 1024, 8):
        program.touch(staging + offset, handle=offset)
        program.call(Op.EVIDENCE, "", handle=offset, flags=Flag.UNFINISHED)
    program.analyzed()
    assert (incidents["host_access"], incidents["evidence"]) == (0, 0)
