"""A replay as one event must come to the same as a replay that is written out step by step."""

import random
from collections import Counter

import pytest
from synthetic import MILLISECOND, PAGEABLE, Program, verdicts

from gpuinspect.report.tables import TABLE_BUILDERS
from gpuinspect.trace.events import GRAPH_BRANCH, Flag, Op, Origin
from gpuinspect.trace.query.totals import summarize

STREAM, OTHER_STREAM, REPLAY_LINE = 0x10, 0x20, 50
BRANCH = GRAPH_BRANCH | 1 << 32 | 1
STARTED, FINISHED = (GRAPH_BRANCH | 1 << 32 | number for number in range(2))
FORMS = ("steps", "nodes timed", "whole")


class GraphProgram(Program):
    def __init__(self, form):
        super().__init__()
        self.form, self.steps, self.is_defined = form, [], False
        for stream in (STREAM, OTHER_STREAM):
            self.create_stream(stream, non_blocking=True)

    def capture(self, add_nodes, branches=False):
        """What `add_nodes` queues on STREAM and BRANCH, between the edges that the recorder adds."""
        first = len(self.rows["events"])
        self.call(Op.STREAM_WAIT_EVENT, stream=STREAM, handle=FINISHED)
        if branches:
            self.call(Op.EVENT_RECORD, stream=STREAM, handle=STARTED)
            self.call(Op.STREAM_WAIT_EVENT, stream=BRANCH, handle=STARTED)
        add_nodes()
        if branches:
            self.call(Op.EVENT_RECORD, stream=BRANCH, handle=FINISHED)
            self.call(Op.STREAM_WAIT_EVENT, stream=STREAM, handle=FINISHED)
        self.call(Op.EVENT_RECORD, stream=STREAM, handle=FINISHED)
        self.steps, self.rows["events"][first:], self.is_defined = self.rows["events"][first:], [], False

    def replay(self, stream=STREAM):
        call = {"api": "cudaGraphLaunch", "line": REPLAY_LINE, "correlation": 10**6 + len(self.rows["events"])}
        flags = Flag.ASYNC | Flag.NODE

        def add_steps(own_stream, flags):
            for step in self.steps:
                fields = {name: step[name] for name in ("address", "source", "size", "handle", "value", "payload")}
                on = own_stream if step["stream"] == STREAM else step["stream"]
                self.call(step["op"], **call, **fields, flags=flags, stream=on, node_stack=step["stack"])

        if self.form == "steps":
            return add_steps(stream, flags)
        if not self.is_defined:
            self.call(Op.GRAPH_DEFINE, **call, flags=flags, stream=stream, handle=1, size=len(self.steps))
            add_steps(0, flags | Flag.VOID)
            self.is_defined = True
        flags |= Flag.NODES_TIMED * (self.form == "nodes timed")
        return self.call(Op.GRAPH_LAUNCH, **call, flags=flags, stream=stream, handle=1)


def decoder(form, replays=5):
    """Uploads, runs three kernels and downloads, in each replay."""
    program = GraphProgram(form)
    program.data, program.staging = program.allocate(), program.allocate(origin=Origin.PINNED)

    def add_nodes():
        program.copy(program.data, program.staging, stream=STREAM, line=20)
        for layer in range(3):
            program.launch(f"layer{layer}", program.data, stream=STREAM, line=21 + layer)
        program.copy(program.staging, program.data, stream=STREAM, line=25)

    program.capture(add_nodes)
    for _ in range(replays):
        program.replay()
        program.synchronize()
    return program


def test_a_whole_replay_is_one_row_and_still_counts_every_node():
    whole, timed = (decoder(form).analyzed() for form in ("whole", "nodes timed"))
    assert [run.count(name) for run in (whole, timed) for name in ("work", "graph_nodes")] == [5, 5, 25, 0]
    assert summarize(whole) == summarize(timed)
    assert (summarize(whole).kernels, summarize(whole).transferred_bytes) == (15, 10 * 1024)
    for table in ("kernels", "transfers"):
        assert TABLE_BUILDERS[table](whole) == TABLE_BUILDERS[table](timed)
    assert (whole.columns("graph_uses")["buffer"].tolist(), whole.work["unfinished"].any()) == ([1, 2], False)


@pytest.mark.parametrize("form", FORMS)
def test_an_early_read_after_a_late_replay_names_the_node(form):
    program = decoder(form)
    program.replay()
    program.touch(program.staging, line=60)
    recording = program.analyzed()
    assert verdicts(recording) == [("error", "unsynchronized-host-read", 60)]
    replay, node = recording.findings[0].places[1:3]
    assert [recording.catalog.location(place.stack).line for place in (replay, node)] == [REPLAY_LINE, 25]
    assert replay.work == recording.work["id"][-1]


@pytest.mark.parametrize("form", FORMS)
def test_replays_after_a_free_are_each_counted(form):
    program = decoder(form)
    program.free(program.staging)
    for _ in range(3):
        program.replay()
    recording = program.analyzed()
    assert (verdicts(recording), recording.findings[0].count) == ([("error", "use-after-free", REPLAY_LINE)], 6)


@pytest.mark.parametrize("form", FORMS)
def test_a_fault_and_a_hang_name_the_nodes(form):
    program = decoder(form)
    program.replay()
    program.call(Op.SYNC_STREAM, stream=STREAM, flags=Flag.ENTRY, thread=2)
    program.synchronize(result=700)
    program.time += 1000 * MILLISECOND
    recording = program.analyzed()
    assert [place.label[:6] for place in recording.findings[0].places[:3]] == ["layer0", "layer1", "layer2"]
    assert recording.open_calls[0].waits_for.endswith("and 4 more operations")


IN_STRUCT = {"declared": "Params", "width": 32}


def hand_out(program, address, size=1024):
    program.call(Op.BLOCK_ALLOCATE, "CuPy", address=address, size=size, handle=size, line=30, stream=STREAM)


def replay_and_wait(program):
    for _ in range(2):
        program.replay()
        program.synchronize()


@pytest.mark.parametrize("form", FORMS)
def test_a_struct_on_one_branch_does_not_hide_a_pointer_on_another(form):
    program = GraphProgram(form)
    data = program.allocate()

    def add_nodes():
        program.launch("plain", data, stream=STREAM)
        program.launch("packed", data, stream=BRANCH, **IN_STRUCT)

    program.capture(add_nodes, branches=True)
    replay_and_wait(program)
    program.replay()
    program.copy(PAGEABLE, data, stream=OTHER_STREAM, line=40)
    assert verdicts(program.analyzed()) == [("warning", "stream-race", 40)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("waits", [True, False])
def test_a_block_that_appears_at_a_nodes_pointer_is_used_by_later_replays(form, waits):
    program = GraphProgram(form)
    segment = program.allocate(1 << 20)
    hand_out(program, segment)
    program.capture(lambda: program.launch("fill", segment + 1024, stream=STREAM))
    replay_and_wait(program)
    hand_out(program, segment + 1024)
    program.replay()
    if waits:
        program.synchronize()
    program.copy(PAGEABLE, segment + 1024, stream=OTHER_STREAM, line=40)
    assert verdicts(program.analyzed()) == ([] if waits else [("warning", "stream-race", 40)])


@pytest.mark.parametrize("form", FORMS)
def test_a_block_that_replaces_one_in_a_nodes_struct_is_used_by_later_replays(form):
    program = GraphProgram(form)
    block = program.allocate(1 << 20, origin=Origin.PINNED)
    hand_out(program, block)
    program.capture(lambda: program.launch("packed", block, stream=STREAM, **IN_STRUCT))
    replay_and_wait(program)
    program.call(Op.BLOCK_FREE, "CuPy", address=block)
    hand_out(program, block)
    program.replay()
    program.touch(block, write=True, line=40)
    assert verdicts(program.analyzed()) == [("note", "unsynchronized-host-write", 40)]


@pytest.mark.parametrize("form", FORMS)
def test_a_graph_without_kernels_writes_nothing_else(form):
    program = GraphProgram(form)
    source, destination, unwritten = (program.allocate() for _ in range(3))
    program.copy(program.allocate(origin=Origin.SYMBOL), PAGEABLE)
    program.capture(lambda: program.copy(destination, source, stream=STREAM))
    replay_and_wait(program)
    program.copy(PAGEABLE, unwritten, line=40)
    assert verdicts(program.analyzed()) == [("warning", "uninitialized-read", 40)]


def test_the_advice_for_a_branch_names_a_stream_that_the_program_has():
    program = GraphProgram("whole")
    data, staging = program.allocate(), program.allocate(origin=Origin.PINNED)
    program.capture(lambda: program.copy(staging, data, stream=BRANCH), branches=True)
    program.replay()
    program.touch(staging, write=True)
    assert all("branch" not in finding.fix for finding in program.analyzed().findings)
    assert any("the stream that launches the graph" in finding.fix for finding in program.analyzed().findings)


def test_a_replay_whose_definition_was_lost_is_a_gap():
    program = decoder("whole", replays=0)
    program.is_defined = True
    program.replay()
    assert any("nodes are missing" in gap for gap in program.analyzed().gaps)


def random_program(seed, form):
    chance, program = random.Random(seed), GraphProgram(form)
    segment, staging = program.allocate(1 << 20), program.allocate(origin=Origin.PINNED)
    blocks = [segment + 1024 * index for index in range(3)]
    buffers = [*blocks, program.allocate(), staging]

    def allocate(block):
        program.call(Op.BLOCK_ALLOCATE, "CuPy", address=block, size=1024, handle=1024, line=30)

    def queue(stream, line):
        first, second = chance.sample(buffers, 2)
        if (draw := chance.random()) < 0.4:
            program.launch("kernel", first, second, stream=stream, line=line)
        elif draw < 0.6:
            program.launch("packed", first, second, stream=stream, line=line, **IN_STRUCT)
        else:
            program.copy(first, second, stream=stream, line=line)

    def capture():
        streams = [STREAM, *[BRANCH] * (chance.random() < 0.3)]
        program.capture(lambda: [queue(chance.choice(streams), 20 + node) for node in range(3)], len(streams) > 1)

    actions = [
        *[program.replay] * 8,
        *[lambda: program.synchronize(line=31)] * 4,
        *[lambda: queue(STREAM, 32)] * 2,
        lambda: program.replay(OTHER_STREAM),
        lambda: queue(OTHER_STREAM, 33),
        lambda: program.touch(staging, write=True, line=34),
        lambda: program.copy(PAGEABLE, chance.choice(buffers), line=35),
        *chance.sample(
            [
                capture,
                lambda: allocate(chance.choice(blocks)),
                lambda: program.call(Op.BLOCK_FREE, "CuPy", address=chance.choice(blocks), line=36),
                lambda: program.free(buffers[3], line=37),
            ],
            2,
        ),
    ]
    for block in blocks[: chance.randint(2, 3)]:
        allocate(block)
    capture()
    for _ in range(40):
        chance.choice(actions)()
    return program.analyzed()


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_get_the_same_findings_and_totals_in_every_form(seed):
    def result(form):
        recording, counts = random_program(seed, form), Counter()
        for finding in recording.findings:
            counts[finding.rule] += finding.count
        return counts, summarize(recording)

    assert result("whole") == result("nodes timed") == result("steps")
