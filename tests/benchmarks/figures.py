"""What a benchmark yields."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    unit: str
    at_most: float = math.inf
    at_least: float = -math.inf

    @property
    def is_met(self):
        return self.at_least <= self.value <= self.at_most

    def __str__(self):
        bounds = [
            f"{sign} {bound:,}" for sign, bound in (("≤", self.at_most), ("≥", self.at_least)) if math.isfinite(bound)
        ]
        target = f"target {' and '.join(bounds)}{'' if self.is_met else '  MISSED'}" if bounds else ""
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return f"{self.label:<62}{value:>11} {self.unit:<10}{target}".rstrip()
