"""Steps in made-up sequences of work."""

import numpy as np
import pytest

from gpuinspect.trace.catalog import Catalog
from gpuinspect.trace.loops import find_loop


def loop_of(letters, ranges=None, names=()):
    """Each letter is a stack, and its place is its time."""
    catalog = Catalog()
    catalog.names.update(enumerate(names, 1))
    work = {"kernel": np.array([*map(ord, letters)]), "start": np.arange(len(letters))}
    work |= dict.fromkeys(("stack", "thread"), np.ones(len(letters), np.int64))
    loop = find_loop(work, catalog, ranges)
    return loop and (loop.basis, loop.edges.tolist())


@pytest.mark.parametrize(
    ("letters", "edges"),
    [
        ("xyzabcabcabcabcq", [3, 6, 9, 12, 15]),
        ("ababablababablababablabababl", [0, 2, 4, 7, 9, 11, 14, 16, 18, 21, 23, 25, 27]),  # l is a log line
        ("aaabbbaaabbbaaabbbaaabbb", [0, 6, 12, 18, 24]),  # two inner loops
        ("abcabc", None),
        ("abcdefghijklmnopqrstuuuu", None),
        ("", None),
    ],
)
def test_a_repeating_pattern(letters, edges):
    assert loop_of(letters) == (edges and ("pattern", edges))


def test_ranges_whose_names_differ_in_a_number_count_before_a_pattern():
    starts = np.array([0, 6, 12, 18, 1, 7, 13, 19])
    ranges = {"thread": np.ones(8, int), "name": np.array([1, 2, 3, 4, 5, 5, 5, 5]), "start": starts}
    ranges["end"] = starts + np.repeat([5, 2], 4)
    names = "step 8", "step 9", "step 10", "step 11", "forward"
    assert loop_of("ab" * 12, ranges, names) == ("ranges", [0, 6, 12, 18, 23])
