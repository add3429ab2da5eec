"""Which parts of the parameters each register's value may come from, at one point of a kernel."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpuinspect.analysis.kernel_code.sass.instructions import opposite

Taint = int  # a bit for each origin


@dataclass
class TaintState:
    taints: dict[str, Taint] = field(default_factory=dict)
    constants: dict[str, int | str] = field(default_factory=dict)  # a number, or the symbol whose address it is
    # Code often reuses a register under opposite guards. Within a block, the two values are kept apart.
    _under_guard: dict[str, dict[str, Taint]] = field(default_factory=dict, compare=False)

    def read(self, register: str, guard: str) -> Taint:
        sides = self._under_guard.get(register)
        return sides[guard] if sides and guard in sides else self.taints.get(register, 0)

    def write(self, register: str, guard: str, taint: Taint, constant: int | str | None = None) -> None:
        if guard:
            otherwise = self.read(register, opposite(guard))
            self._under_guard[register] = {guard: taint, opposite(guard): otherwise}
            taint |= otherwise
        else:
            self._under_guard.pop(register, None)
        self.taints[register] = taint
        if constant is None or guard:
            self.constants.pop(register, None)
        else:
            self.constants[register] = constant

    def forget_guard(self, predicate: str) -> None:
        for register in [register for register, sides in self._under_guard.items() if predicate in sides]:
            del self._under_guard[register]

    def copy(self) -> TaintState:
        return TaintState({name: taint for name, taint in self.taints.items() if taint}, dict(self.constants))

    def absorb(self, other: TaintState) -> bool:
        """Adds another way to get here, and says whether that changed anything."""
        grown = {
            name: taint | old for name, taint in other.taints.items() if taint & ~(old := self.taints.get(name, 0))
        }
        differing = [name for name, constant in self.constants.items() if other.constants.get(name) != constant]
        self.taints.update(grown)
        for name in differing:
            del self.constants[name]
        return bool(grown or differing)
