"""Which uploads carry the same bytes as earlier ones, by the recorder's fingerprints."""

from __future__ import annotations

from collections import Counter

import numpy as np

from gpuinspect.analysis.timing.window import Window
from gpuinspect.trace.arrays import Mask, groups

_LEAST_WHOLE_READS = 2


class RepeatedUploads:
    """Equal samples prove nothing, so all the bytes must have been compared too, and never have differed."""

    def __init__(self) -> None:
        self._wholes: dict[int, Counter[int]] = {}  # by sample, from closed windows

    def find(self, window: Window) -> Mask:
        """To be called once for each window."""
        stalls, known = window.stalls, dict(self._wholes)
        fingerprints = stalls["handle"] * stalls["is_upload"]
        samples, wholes = fingerprints.astype(np.uint32), fingerprints >> 32
        for sample, rows in groups(samples, np.flatnonzero(wholes)):
            known[sample] = known.get(sample, Counter()) + Counter(wholes[rows].tolist())
        if window.is_closed:
            self._wholes = known
        unchanged = [sample for sample, own in known.items() if len(own) == 1 and own.total() >= _LEAST_WHOLE_READS]
        found = np.zeros(len(samples), np.bool_)
        for _, rows in groups(samples, np.flatnonzero(np.isin(samples, unchanged))):
            # A data set comes round again too, but each batch only once in many steps.
            found[rows] = 2 * len(rows) >= len(window.edges) - 1
        return found
