"""How strongly each pixel column of a lane is painted: by the share of its time that is busy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.arrays import Mask

Shares = NDArray[np.float64]  # from 0 to 1, for each column
_FAINTEST = 0.2  # of a column in which anything happens
_REACH = 12  # columns to each side, within which a mark has company
_ALONE, _CROWDED = 2, 12  # covered columns within that reach


def _loneliness(covered: Mask) -> Shares:
    company = np.convolve(covered, np.ones(2 * _REACH + 1))[_REACH:-_REACH]
    return np.minimum(np.maximum((_CROWDED - company) / (_CROWDED - _ALONE), 0), 1)


def opacities(layers: Sequence[tuple[Mask, Shares]]) -> list[Shares]:
    """Of a lane's layers, each given as the columns that it touches and its share of their time.

    They divide a column's shade by their times, so a thousand brief copies do not colour a lane of kernels. A mark
    that stands alone is at full strength, however brief.
    """
    times = [np.maximum(shares, 1e-12) * covered for covered, shares in layers]
    total = np.maximum(sum(times), 1e-12)
    per_time = (_FAINTEST + (1 - _FAINTEST) * np.minimum(total, 1)) / np.minimum(total, 1)
    return [
        np.maximum(np.minimum(own * per_time, 1), _loneliness(covered) * covered)
        for own, (covered, _) in zip(times, layers, strict=True)
    ]
