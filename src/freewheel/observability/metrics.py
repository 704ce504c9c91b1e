"""Prometheus metrics, in the default registry. Labels hold only names that the agent's author chose."""

import asyncio
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram
from temporalio.client import Client
from temporalio.service import RPCError

from freewheel.log import wire
from freewheel.log.inputs import Need
from freewheel.runs import runs_on

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 300, 1800)
COUNT_SECONDS = 3

TURNS = Counter("freewheel_turns", "Turns that have ended.", ["agent", "status"])
TURN_SECONDS = Histogram(
    "freewheel_turn_seconds", "From a turn's start to its end.", ["agent", "status"], buckets=_SECONDS
)
MODEL_CALLS = Counter("freewheel_model_calls", "Requests to a model.", ["model", "outcome"])
MODEL_SECONDS = Histogram("freewheel_model_seconds", "How long a request took.", ["model"], buckets=_SECONDS)
TOKENS = Counter("freewheel_tokens", "Tokens of whole replies. The kinds don't overlap.", ["model", "kind"])
TOOL_CALLS = Counter("freewheel_tool_calls", "Attempts at tool calls.", ["tool", "outcome"])
TOOL_ERRORS = Counter(
    "freewheel_tool_errors", "Attempts that raised, timed out or were broken off.", ["tool"]
)
TOOL_SECONDS = Histogram("freewheel_tool_seconds", "How long an attempt took.", ["tool"], buckets=_SECONDS)
UNKNOWN_OUTCOMES = Counter(
    "freewheel_unknown_outcomes", "Calls that may or may not have had effect.", ["agent"]
)
REJECTED_INPUTS = Counter(
    "freewheel_rejected_inputs", "Inputs that a session turned down.", ["agent", "code"]
)
WAITING = Gauge(
    "freewheel_waiting_sessions",
    "Open sessions that wait for a person, on all workers.",
    ["task_queue", "need"],
)


async def count_waiting(temporal: Client, task_queue: str) -> None:
    """Refresh the gauge from Temporal's list. A count that can't be had is left out, rather than left stale."""

    async def count(need: str) -> None:
        query = f"{runs_on(task_queue)} AND ExecutionStatus = 'Running' AND {wire.NEEDS_KEY.name} = '{need}'"
        try:
            # The SDK's own time-out is for each try, and its tries would outlast the scrape.
            async with asyncio.timeout(COUNT_SECONDS):
                found = await temporal.count_workflows(query)
        except (RPCError, TimeoutError):
            WAITING.remove(task_queue, need)
        else:
            WAITING.labels(task_queue, need).set(found.count)

    await asyncio.gather(*map(count, get_args(Need)))
