"""The vector clocks against a graph that is searched in full."""

from happens_before import Graph, Stream
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuinspect.analysis.ordering import UNKNOWN, Mode, Ordering, Queue

STREAMS = [
    *(Stream(0, kind, name) for name, kind in enumerate(["legacy", *["blocking", "non-blocking"] * 2])),
    *(Stream(1, kind) for kind in ("legacy", "blocking", "non-blocking")),
]
ACTIONS = [
    *["work"] * 6,
    *["record", "wait"] * 3,
    *("record context", "context waits", "await stream", "await event", "await context", "return", "return"),
]
STEPS = st.tuples(st.sampled_from(ACTIONS), st.sampled_from(STREAMS), st.integers(0, 1))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(STEPS, min_size=15, max_size=50))
def test_work_is_unordered_and_unfinished_exactly_where_the_graph_says(steps):
    ordering, graph = Ordering(), Graph()
    scopes = [ordering.new_scope(), ordering.new_scope()]
    queues = {
        stream: scopes[stream.context].legacy
        if stream.kind == "legacy"
        else Queue(Mode(stream.kind), scopes[stream.context])
        for stream in STREAMS
    }
    points, events, open_waits = {}, [({}, set()), ({}, set())], []
    for action, stream, slot in steps:
        queue, scope, (frontier, nodes) = queues[stream], scopes[stream.context], events[slot]
        match action:
            case "work":
                node, point = graph.add(stream), ordering.enqueue(queue)
                racing = {other for other, earlier in points.items() if earlier.may_race_with(point)}
                assert racing == graph.unordered_with(node) & points.keys()
                points[node] = point
            case "record":
                events[slot] = ordering.record(queue), {graph.add(stream)}
            case "wait":
                ordering.wait(queue, frontier)
                graph.add(stream, after=nodes)
            case "record context":
                events[slot] = ordering.awaited_by_context(scope), graph.in_context(stream.context)
            case "context waits":
                ordering.wait_in_context(scope, frontier)
                graph.make_context_wait(stream.context, nodes)
            case "await stream":
                open_waits.append((ordering.awaited_by_stream(queue), graph.in_stream(stream)))
            case "await event":
                open_waits.append((frontier, nodes))
            case "await context":
                open_waits.append((ordering.awaited_by_context(scope), graph.in_context(stream.context)))
            case "return" if open_waits:
                frontier, nodes = open_waits.pop(-slot)
                ordering.complete(frontier)
                graph.complete(nodes)
        assert {node for node, point in points.items() if point.is_done} == graph.done & points.keys()


def test_an_invisible_wait_may_have_covered_anything():
    ordering = Ordering()
    producer, consumer = (Queue(Mode.NON_BLOCKING, ordering.new_scope()) for _ in range(2))
    produced = ordering.enqueue(producer)
    ordering.wait(consumer, {UNKNOWN: 1})
    assert not produced.may_race_with(ordering.enqueue(consumer))
    ordering.complete(ordering.awaited_by_stream(consumer))
    assert produced.is_done


def test_a_destroyed_context_retires_its_own_work_only():
    ordering = Ordering()
    survivor, destroyed = ordering.new_scope(), ordering.new_scope()
    awaited = ordering.enqueue(survivor.legacy)
    ordering.wait(destroyed.legacy, ordering.record(survivor.legacy))
    own = ordering.enqueue(destroyed.legacy)
    ordering.retire(destroyed)
    assert (own.is_done, awaited.is_done) == (True, False)
