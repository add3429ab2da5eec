"""Failures that answer a question. Nothing was queued, so a program that ignores one fails again where it matters."""

from __future__ import annotations

import re

from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.cuda_errors import INVALID_CONTEXT, INVALID_DEVICE, INVALID_VALUE, PROBING
from gpuinspect.trace.events import Event, Op

IF_UNEXPECTED = "none if the program handles it; otherwise "
# Calls, and the results with which they say no.
_ANSWERS = (
    (re.compile(r"Get(?!Symbol)|Query|CanAccess|Occupancy"), (INVALID_VALUE, INVALID_DEVICE)),
    (re.compile(r"^cuCtxGet"), (INVALID_CONTEXT,)),
    # Settings whose limits differ between GPUs.
    (re.compile(r"Set(Attribute|Limit|CacheConfig|SharedMemConfig)"), (INVALID_VALUE,)),
    # Hints, which a GPU without concurrent managed access refuses, as under WSL2.
    (re.compile(r"Mem(Prefetch|Advise)"), (INVALID_DEVICE,)),
)


def is_probe(state: ProcessState, failure: Event) -> bool:
    if failure.result in PROBING or (failure.op == Op.OTHER_CALL and state.called_by_library(failure)):
        return True
    api = state.catalog.name(failure.api)
    return any(failure.result in results and calls.search(api) for calls, results in _ANSWERS)
