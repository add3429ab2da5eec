"""What a kernel's machine code says about its arguments, in the form that a trace keeps."""

from __future__ import annotations

import enum
import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from gpuinspect.analysis.kernel_code.evaluation import LaunchValues, Touched, evaluate
from gpuinspect.analysis.kernel_code.steps import Op, Step, decode_steps, encode_steps

__all__ = ["KernelFacts", "LaunchValues", "Touched", "Use"]

_FORMAT = 1
_LONGEST_TEXT = 1 << 16
_DIGITS = "0123456789abcdefghijklmnopqrstuv"  # one for each combination of uses


class Use(enum.Flag):
    """What a kernel may do with an 8-byte word of its parameters."""

    NONE = 0  # never loads it
    VALUE = 1  # loads it, and reaches no memory through it; stands alone
    READ = 2
    WRITE = 4
    ATOMIC = 8
    UNKNOWN = 16  # could do anything; stands alone


_ACCESSES = {Op.READ: Use.READ, Op.WRITE: Use.WRITE, Op.ATOMIC: Use.ATOMIC}


def _either(uses: Sequence[Use]) -> Use:
    combined = Use.NONE
    for use in uses:
        combined |= use
    return Use.UNKNOWN if Use.UNKNOWN in combined else combined & ~Use.VALUE or combined


@dataclass(frozen=True)
class KernelFacts:
    uses: tuple[tuple[Use, ...], ...]  # for each parameter, for each of its words
    synchronizes: bool = False  # it may hand data over by hand, with atomics, fences or volatile accesses
    steps: tuple[Step, ...] = ()  # they compute the accesses that are certain

    def use(self, parameter: int, offset: int = 0) -> Use:
        """An upper bound: the kernel does no more than this through the word."""
        if 0 <= parameter < len(self.uses) and 0 <= offset // 8 < len(self.uses[parameter]):
            return self.uses[parameter][offset // 8]
        return Use.UNKNOWN

    def touches(self, launch: LaunchValues) -> dict[Use, Touched]:
        """A lower bound: the launch touches these bytes if it runs to its end, and perhaps others."""
        return {_ACCESSES[op]: touched for op, touched in evaluate(self.steps, launch).items()}

    @staticmethod
    def common_to(candidates: Sequence[KernelFacts]) -> KernelFacts:
        """What holds whichever of them was launched."""
        if len(set(candidates)) == 1:
            return candidates[0]
        parameters = zip_longest(*(facts.uses for facts in candidates), fillvalue=())
        uses = tuple(tuple(map(_either, zip_longest(*words, fillvalue=Use.NONE))) for words in parameters)
        return KernelFacts(uses, any(facts.synchronizes for facts in candidates))

    def encode(self) -> str:
        fields = {
            "format": _FORMAT,
            "uses": ["".join(_DIGITS[use.value] for use in words) for words in self.uses],
            "synchronizes": self.synchronizes,
            "steps": encode_steps(self.steps),
        }
        return json.dumps(fields, separators=(",", ":"))

    @staticmethod
    def decode(text: str) -> KernelFacts:
        """Raises ValueError for anything that `encode` could not have written."""
        if len(text) > _LONGEST_TEXT:
            raise ValueError("a kernel's facts are too long")
        try:
            fields = json.loads(text)
        except RecursionError:
            raise ValueError("a kernel's facts are nested too deeply") from None
        match fields:
            case {"format": int(version), "uses": list(uses), "synchronizes": bool(synchronizes), "steps": str(steps)}:
                if version == _FORMAT and all(isinstance(words, str) for words in uses):
                    decoded = tuple(tuple(Use(_DIGITS.index(digit)) for digit in words) for words in uses)
                    return KernelFacts(decoded, synchronizes, decode_steps(steps))
        raise ValueError("a kernel's facts are malformed")
