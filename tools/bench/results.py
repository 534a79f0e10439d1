"""The figures of one comparison, as they are saved and as a Markdown table."""

import json
import math
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from workloads import STEPS, Figures

WORKLOADS = list(STEPS)
FLOOR = "floor: bare TCP"
BUFFERS = "psd, in buffers"
MEMORY = "memory: the arithmetic alone"


def rounded(value: float, digits: int = 3) -> str:
    """With so many significant digits, and no exponent."""
    value = float(f"{value:.{digits}g}")
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(value)))}f}"


def summarize(times: list[float], bases: list[float]) -> dict[str, float]:
    """The median milliseconds of some rounds, and the median and the range of their ratios to `bases`."""
    ratios = [round(own / base, 2) for own, base in zip(times, bases, strict=True)]
    middle = statistics.median_high(ratios)
    return {"ms": round(statistics.median(times), 1), "ratio": middle, "min": min(ratios), "max": max(ratios)}


@dataclass
class Results:
    machine: str
    # By system, then by round. A system that has fewer rounds than the floor took part in the first ones.
    rounds: dict[str, list[Figures]] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Results":
        return cls(**json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    def complete_systems(self) -> list[str]:
        """Those that have every workload."""
        return [system for system in self.rounds if system != MEMORY]

    def median(self, system: str, workload: str) -> float:
        return statistics.median(figures[workload] for figures in self.rounds[system])

    def ratios(self, system: str, workload: str, base: str = FLOOR) -> list[float]:
        """To the base's figure of the same round."""
        pairs = zip(self.rounds[system], self.rounds[base], strict=False)
        return [own[workload] / other[workload] for own, other in pairs]

    def ratio_text(self, system: str, workload: str, base: str = FLOOR) -> str:
        ratios = self.ratios(system, workload, base)
        spread = f" ({rounded(min(ratios), 2)} to {rounded(max(ratios), 2)})" if len(ratios) > 1 else ""
        return rounded(statistics.median(ratios)) + spread

    def markdown(self) -> str:
        times = [
            [
                system,
                *(rounded(self.median(system, name)) if name in rounds[0] else "" for name in WORKLOADS),
                str(len(rounds)),
            ]
            for system, rounds in self.rounds.items()
        ]
        ratios = [
            [system, *(self.ratio_text(system, name) for name in WORKLOADS)]
            for system in self.complete_systems()
            if system != FLOOR
        ]
        names = [f"`{name}`" for name in WORKLOADS]
        parts = [
            self.machine,
            table(["microseconds a step", *names, "rounds"], times),
            table(["times the floor (range)", *names], ratios),
        ]
        if MEMORY in self.rounds:
            covered = list(self.rounds[MEMORY][0])
            row = [BUFFERS, *(self.ratio_text(BUFFERS, name, MEMORY) for name in covered)]
            parts.append(table(["times the arithmetic (range)", *(f"`{name}`" for name in covered)], [row]))
        return "\n\n".join(parts)


def table(heading: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(heading) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, rule, *rows])
