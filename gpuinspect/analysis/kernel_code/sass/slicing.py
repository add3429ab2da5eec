"""Keeps the accesses that can be certain, as many as fit, and only the steps that they need."""

from __future__ import annotations

from gpuinspect.analysis.kernel_code.sass.expressions import FALSE, TRUE, UNKNOWN
from gpuinspect.analysis.kernel_code.sass.limits import Deadline
from gpuinspect.analysis.kernel_code.steps import (
    ACCESSES,
    ALL_BITS,
    LARGEST_ACCESS,
    MOST_LOOP_VARIABLES,
    MOST_STEPS,
    Op,
    Step,
)

_MOST_ACCESSES = 96
_MAY_BE_FALSE, _MAY_BE_TRUE, _MAY_BE_KNOWN = 1, 2, 3


def _outcomes(steps: list[Step]) -> list[int]:
    """What each step can be known to be, for some launch."""
    outcomes: list[int] = []
    for at, step in enumerate(steps):
        inputs = [outcomes[source] for source in step.inputs]
        match step.op:
            case Op.UNKNOWN:
                outcome = 0
            case Op.NOT:
                outcome = inputs[0] >> 1 | inputs[0] << 1 & _MAY_BE_TRUE
            case Op.BOTH:
                outcome = inputs[0] & inputs[1] | (inputs[0] | inputs[1]) & _MAY_BE_FALSE
            case Op.EITHER:
                outcome = inputs[0] & inputs[1] | (inputs[0] | inputs[1]) & _MAY_BE_TRUE
            case Op.SELECT:
                outcome = (inputs[1] if inputs[0] & _MAY_BE_TRUE else 0) | (
                    inputs[2] if inputs[0] & _MAY_BE_FALSE else 0
                )
            case _:
                outcome = {FALSE: _MAY_BE_FALSE, TRUE: _MAY_BE_TRUE}.get(at, _MAY_BE_KNOWN if all(inputs) else 0)
        outcomes.append(outcome)
    return outcomes


def _merge_accesses(steps: list[Step], places: list[int]) -> list[int]:
    """Unrolled code has many accesses at fixed distances. Returns the places of those that remain."""
    remaining: list[int] = []
    for at in sorted(places, key=lambda at: (steps[at].op.value, steps[at].inputs, steps[at].numbers)):
        if remaining and steps[last := remaining[-1]][:2] == steps[at][:2]:
            (start, size), (next_start, next_size) = steps[last].numbers, steps[at].numbers
            merged_size = max(size, next_start + next_size - start)
            if next_start <= start + size and merged_size <= LARGEST_ACCESS:
                remaining[-1] = min(last, at)
                steps[remaining[-1]] = steps[at]._replace(numbers=(start & ALL_BITS, merged_size))
                continue
        remaining.append(at)
    return sorted(remaining)


class _Slice:
    def __init__(self, steps: list[Step]) -> None:
        self._steps, self._outcomes = steps, _outcomes(steps)
        self.kept = {UNKNOWN}
        self._updates: dict[int, tuple[int, int]] = {}  # each loop variable's REPEAT and next value
        for at, step in enumerate(steps):
            if step.op is Op.REPEAT and self._outcomes[step.inputs[0]] & _MAY_BE_TRUE:
                for variable, following in zip(step.inputs[2::2], step.inputs[3::2], strict=True):
                    self._updates[variable] = at, following

    def can_be_certain(self, access: Step) -> bool:
        condition, address = access.inputs
        return bool(self._outcomes[condition] & _MAY_BE_TRUE and self._outcomes[address])

    def add_if_it_fits(self, access: int) -> bool:
        added, wanted = set(), [access]
        while wanted:
            at = wanted.pop()
            if at in self.kept or at in added or not (self._outcomes[at] or self._steps[at].op is Op.REPEAT):
                continue
            added.add(at)
            if len(self.kept) + len(added) > MOST_STEPS:
                return False
            step = self._steps[at]
            wanted += step.inputs[:1] if step.op is Op.REPEAT else (*step.inputs, *self._updates.get(at, ()))
        self.kept |= added
        return True

    def renumbered(self) -> tuple[Step, ...]:
        places = {old: new for new, old in enumerate(sorted(self.kept))}
        steps = []
        for at in places:
            step = self._steps[at]
            if step.op is Op.REPEAT:
                updates = zip(step.inputs[2::2], step.inputs[3::2], strict=True)
                kept = [update for update in updates if update[0] in places]
                # A loop that does not repeat is still right for its first turn.
                condition = step.inputs[0] if len(kept) <= MOST_LOOP_VARIABLES else UNKNOWN
                kept = kept[:MOST_LOOP_VARIABLES]
                step = Step(Op.REPEAT, (condition, max(kept)[0], *(value for update in kept for value in update)))
            steps.append(step._replace(inputs=tuple(places.get(source, UNKNOWN) for source in step.inputs)))
        return tuple(steps)


def needed_steps(steps: list[Step], deadline: Deadline) -> tuple[Step, ...]:
    chosen = _Slice(steps)
    places = [at for at, step in enumerate(steps) if step.op in ACCESSES and chosen.can_be_certain(step)]
    # Each pointer should get its share, so the kinds take turns, and each kind's accesses are taken from both ends.
    ranks = {}
    remaining = _merge_accesses(steps, places)
    for op in ACCESSES:
        of_kind = [at for at in remaining if steps[at].op is op]
        ranks.update({at: min(rank, len(of_kind) - 1 - rank) for rank, at in enumerate(of_kind)})
    count = 0
    for at in sorted(ranks, key=ranks.__getitem__):
        deadline.check()
        count += chosen.add_if_it_fits(at)
        if count == _MOST_ACCESSES:
            break
    return chosen.renumbered() if count else ()
