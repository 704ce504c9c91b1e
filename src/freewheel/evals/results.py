"""What came of trials."""

from dataclasses import dataclass, field
from typing import Any, Literal

from freewheel.debugger import Recording
from freewheel.evals.models import Models
from freewheel.log import events as e
from freewheel.log.values import Usage


@dataclass
class Result:
    name: str
    status: Literal["passed", "failed", "error"] = "passed"
    message: str = ""
    place: str = ""
    """The eval's file, and the line."""
    source: str = ""
    crashes: list[str] = field(default_factory=list)
    unjudged: int = 0
    """Criteria that there was no model to judge."""
    seconds: float = 0
    recording: Recording | None = None
    export: str | None = None

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def usage(self) -> Usage:
        events = self.recording.events if self.recording else []
        return sum((event.usage for event in events if isinstance(event, e.TurnEnded)), Usage())


@dataclass
class Score:
    """All the trials of one eval."""

    name: str
    results: list[Result]
    bar: float
    """The share of them that must pass."""

    @property
    def passes(self) -> int:
        return sum(result.passed for result in self.results)

    @property
    def rate(self) -> float:
        return self.passes / len(self.results)

    @property
    def passed(self) -> bool:
        return self.rate >= self.bar

    @property
    def seconds(self) -> float:
        return sum(result.seconds for result in self.results)

    @property
    def unjudged(self) -> int:
        return max(result.unjudged for result in self.results)

    @property
    def faults(self) -> list[list[Result]]:
        """The trials that didn't pass, grouped by where they stopped."""
        groups: dict[tuple[str, str], list[Result]] = {}
        for result in self.results:
            if not result.passed:
                groups.setdefault((result.status, result.place), []).append(result)
        return list(groups.values())


def as_json(scores: list[Score], models: Models) -> dict[str, Any]:
    return {
        "passed": all(score.passed for score in scores),
        "model": models.name,
        "offline": models.offline is not None,
        "caveat": models.caveat,
        "judge": models.judge,
        "evals": [
            {
                "name": score.name,
                "passed": score.passed,
                "pass_rate": score.rate,
                "trials": [_trial(result) for result in score.results],
            }
            for score in scores
        ],
    }


def _trial(result: Result) -> dict[str, Any]:
    events = (
        [event for each in result.recording.family() for event in each.events] if result.recording else []
    )
    served = {event.model for event in events if isinstance(event, e.StepCompleted)}
    return {
        "status": result.status,
        "message": result.message,
        "place": result.place,
        "crashes": result.crashes,
        "unjudged": result.unjudged,
        "seconds": round(result.seconds, 3),
        "usage": result.usage,
        "answered_by": sorted(served),
        "export": result.export,
    }
