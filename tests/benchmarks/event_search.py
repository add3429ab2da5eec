"""The search and the table of events, on ten million events."""

import statistics

from figures import Figure
from large_traces import large_trace
from saved_traces import SAMPLES
from window_probe import probe_window


def search_and_table():
    """Each time runs from the user's action to the painted window, with the table of events on screen."""
    for sample in SAMPLES:
        found = probe_window("search", large_trace(sample, 10_000_000))
        yield Figure(f"{sample}: get ready for the first search", found["prepare"], "s")
        for what, (count, seconds) in found["searches"].items():
            yield Figure(f"  search for {what}, {count:,} matches, median", _median(seconds), "ms", at_most=200)
        yield Figure("  go to the next match, median", _median(found["next"]), "ms")
        for what, frames in found["frames"].items():
            frame = statistics.quantiles(frames, n=20)[-1] * 1000
            yield Figure(f"  pan and zoom with {what}, 95th percentile frame", frame, "ms", at_most=20)
        yield Figure(f"  then open the table of {found['rows']:,} rows", found["open the table"], "s")
        yield Figure("  jump to other rows, with their arguments, median", _median(found["scroll"]), "ms")
        yield Figure("  sort by duration", found["sort"], "s")
        yield Figure("  group by name", found["group"], "s")
        yield Figure("  peak memory", found["peak_bytes"] / 1e9, "GB")


def _median(seconds):
    return statistics.median(seconds) * 1000
