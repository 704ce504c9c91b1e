"""The results: their file, the table of figures, and the ratios against the targets."""

import os
import platform
import statistics
from dataclasses import dataclass
from datetime import UTC, datetime

import psutil
from pydantic import BaseModel, Field

from .measures import UNITS
from .roster import PACKAGES, ROSTER


class Figure(BaseModel):
    samples: list[float]
    taken: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def __str__(self) -> str:
        if len(self.samples) == 1:
            return number(self.median)
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return f"{number(self.median)} ({number(low)}-{number(high)})"


class Results(BaseModel):
    machine: str = (
        f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    )
    packages: dict[str, list[str]] = PACKAGES
    figures: dict[str, dict[str, Figure]] = {}
    """By measure, then by contender."""


@dataclass(frozen=True)
class Target:
    measure: str
    peers: tuple[str, ...]
    ratio: float | None
    """How many times better than the best of those peers. With none, the ratio is only reported."""
    ours: str = "freewheel"


TEMPORAL, LANGGRAPH = ("pydantic-ai", "openai-agents"), ("langgraph", "langgraph-delta")
TEMPORAL_REMOTE = ("pydantic-ai-remote", "openai-agents-remote")
TARGETS = [
    Target("turn", TEMPORAL + TEMPORAL_REMOTE, 4),
    Target("turn", TEMPORAL + TEMPORAL_REMOTE, None, "freewheel-send"),
    Target("turn", TEMPORAL_REMOTE, 3, "freewheel-remote"),
    Target("turn", LANGGRAPH, None),
    Target("turn", ("bare-temporal",), None),
    Target("first-token", TEMPORAL, 4),
    Target("late-turn", TEMPORAL, 10),
    Target("late-turn", LANGGRAPH, 2),
    Target("throughput", TEMPORAL, 3),
    Target("throughput", LANGGRAPH, 1),
    Target("stored", TEMPORAL + LANGGRAPH, 3),
    Target("kill", TEMPORAL, 6),
    Target("memory", TEMPORAL, 1),
    Target("stock-turn", TEMPORAL, None),
    Target("stock-throughput", TEMPORAL, None),
]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def figures_table(results: Results) -> str:
    measures = [measure for measure in UNITS if measure in results.figures]
    rows = [["Median (quartiles)", *("{} ({})".format(*UNITS[measure]) for measure in measures)]]
    for name in ROSTER:
        cells = [str(results.figures[measure].get(name, "")) for measure in measures]
        if any(cells):
            rows.append([name, *cells])
    return _markdown(rows)


def ratios_table(results: Results) -> str:
    rows = [["Measure", "Ours", "Best peer", "Times better", "Target", ""]]
    for target in TARGETS:
        figures = results.figures.get(target.measure, {})
        rivals = [(name, figures[name].median) for name in target.peers if name in figures]
        if target.ours not in figures or len(rivals) < len(target.peers):
            continue
        if target.measure == "first-token":
            # A peer's whole reply, not streamed, can come sooner than its first streamed token.
            whole = results.figures.get("turn", {})
            rivals += [
                (f"{name}, not streaming", whole[name].median)
                for name in TEMPORAL + TEMPORAL_REMOTE
                if name in whole
            ]
        ours = figures[target.ours].median
        more_is_better = UNITS[target.measure][1] == "turns/s"
        ratio, peer = min(
            (ours / theirs if more_is_better else theirs / ours, name) for name, theirs in rivals
        )
        goal = (
            [f"{target.ratio}x", "met" if ratio >= target.ratio else "missed"] if target.ratio else ["", ""]
        )
        rows.append([UNITS[target.measure][0], target.ours, peer, f"{ratio:.2f}x", *goal])
    return (
        _markdown(rows) if len(rows) > 1 else "A ratio needs Freewheel's figure and those of all its peers."
    )


def _markdown(rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    head, *body = rows
    lines = [head, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
