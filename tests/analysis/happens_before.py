"""CUDA's order as a plain graph, searched in full for every question. It shares nothing with the engine."""

from typing import NamedTuple


class Stream(NamedTuple):
    context: int
    kind: str  # "legacy", "blocking" or "non-blocking"
    name: object = None


class Graph:
    """Nodes are numbers. Event records and waits are nodes like any other operation."""

    def __init__(self):
        self.streams = []  # by node
        self.edges = []
        self.done = set()
        self._context_waits = {}

    def add(self, stream, after=()):
        earlier = {node for node, other in enumerate(self.streams) if other == stream or _coupled(stream, other)}
        self.streams.append(stream)
        self.edges.append(earlier | set(after) | self._context_waits.get(stream.context, set()))
        return len(self.streams) - 1

    def make_context_wait(self, context, nodes):
        self._context_waits.setdefault(context, set()).update(nodes)

    def in_stream(self, stream):
        """What a wait for the stream covers. For the legacy stream, that includes the blocking ones."""
        return {
            node
            for node, other in enumerate(self.streams)
            if other == stream or (stream.kind == "legacy" and _coupled(stream, other))
        }

    def in_context(self, context):
        own = {node for node, stream in enumerate(self.streams) if stream.context == context}
        return own | self._context_waits.get(context, set())

    def with_ancestors(self, nodes):
        found, waiting = set(), set(nodes)
        while waiting:
            node = waiting.pop()
            found.add(node)
            waiting |= self.edges[node] - found
        return found

    def complete(self, nodes):
        self.done |= self.with_ancestors(nodes)

    def unordered_with(self, node):
        """The earlier nodes that may run at the same time."""
        return set(range(node)) - self.with_ancestors([node]) - self.done


def _coupled(first, second):
    return first.context == second.context and {first.kind, second.kind} == {"legacy", "blocking"}
