"""Runs the workflow over histories in this process, to get their logs. It calls no model and runs no tool."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from uuid import uuid4

from temporalio import workflow
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import History, HistoryEvent
from temporalio.client import WorkflowHistory
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    Replayer,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from freewheel.log.book import Book
from freewheel.workflows.ledger import Ledger
from freewheel.workflows.session import Session

RUN_SECONDS = 120
"""A run replays in a second or so. Temporal's core never answers for a history that has made it panic."""

_SDK_LOGGERS = ("temporalio.worker._workflow", "temporalio.worker._workflow_instance")
_UPDATE_EVENTS = (
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_COMPLETED,
)


@dataclass
class Replayed:
    """One run."""

    history: History
    book: Book = field(default_factory=Book)
    failure: Exception | None = None


async def rerun(session_id: str, given: Sequence[History], **options: Any) -> list[Replayed]:
    """Each run, as far as a worker had got with it. `options` go to the SDK's `Replayer`."""
    # Each goes by a new run id, so that a worker in this process can't take its book for the live one.
    runs = {str(uuid4()): Replayed(history) for history in given}
    ledgers: dict[str, Ledger] = {}

    async def histories() -> AsyncIterator[WorkflowHistory]:
        for alias, run in runs.items():
            if events := _settled(run.history):
                events[0] = History(events=events[:1]).events[0]
                events[0].workflow_execution_started_event_attributes.original_execution_run_id = alias
                yield WorkflowHistory(session_id, events)

    replayer = Replayer(
        workflows=[Session],
        interceptors=[_Watcher(ledgers)],
        runtime=_quiet_runtime(),
        build_id="replay",  # The default is a digest of every module that is loaded.
        debug_mode=True,  # A breakpoint or a busy machine is no deadlock.
        **options,
    )
    with _unlogged(runs):
        async with (
            asyncio.timeout(RUN_SECONDS) as patience,
            replayer.workflow_replay_iterator(histories()) as results,
        ):
            async for result in results:
                patience.reschedule(asyncio.get_running_loop().time() + RUN_SECONDS)
                run = runs[result.history.run_id]
                run.failure = result.replay_failure
                if ledger := ledgers.pop(result.history.run_id, None):
                    run.book = ledger.book
    return list(runs.values())


def _settled(run: History) -> list[HistoryEvent]:
    """The events that a worker has dealt with. Replaying any further would be running the workflow."""
    done = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    events = list(run.events)
    end = next((n + 1 for n in reversed(range(len(events))) if events[n].event_type == done), 0)
    while 0 < end < len(events) and _is_command(events[end]):
        end += 1
    return events[:end]


def _is_command(event: HistoryEvent) -> bool:
    attributes = getattr(event, event.WhichOneof("attributes") or "", None)
    return event.event_type in _UPDATE_EVENTS or hasattr(attributes, "workflow_task_completed_event_id")


@cache
def _quiet_runtime() -> Runtime:
    """Without logging, since the core would print each failure that is about to be reported properly."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


@contextmanager
def _unlogged(run_ids: Collection[str]) -> Iterator[None]:
    """The same for the SDK's own tracebacks, while a worker in this process keeps its logs."""

    def of_another_run(record: logging.LogRecord) -> bool:
        return not any(run_id in record.getMessage() for run_id in run_ids)

    for name in _SDK_LOGGERS:
        logging.getLogger(name).addFilter(of_another_run)
    try:
        yield
    finally:
        for name in _SDK_LOGGERS:
            logging.getLogger(name).removeFilter(of_another_run)


class _Watcher(Interceptor):
    def __init__(self, ledgers: dict[str, Ledger]) -> None:
        self._ledgers = ledgers

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        ledgers = self._ledgers

        class Inbound(WorkflowInboundInterceptor):
            async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
                ledgers[workflow.info().run_id] = workflow.instance()._ledger
                return await super().execute_workflow(input)

        return Inbound
