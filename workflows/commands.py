"""Carries out the rules' commands on Temporal."""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from freewheel.log import wire
from freewheel.workflows.ledger import Command, Run, Signal, StartChild

HEARTBEAT = timedelta(seconds=3)
"""How soon a dead worker is noticed. A worker beats every second, from a loop that runs none of the agent's code."""

ONCE = RetryPolicy(maximum_attempts=1)
FOR_EVER = RetryPolicy(initial_interval=timedelta(milliseconds=500), maximum_interval=timedelta(seconds=10))


def start(command: Command) -> asyncio.Future[Any]:
    match command:
        case Run():
            options: dict[str, Any] = {
                "result_type": RawValue,
                "start_to_close_timeout": timedelta(seconds=command.timeout),
                "retry_policy": FOR_EVER if command.insist else ONCE,
                "summary": command.summary,
            }
            name, job = command.job.activity, wire.pack_lean(command.job)
            if command.local:
                return workflow.start_local_activity(name, job, **options)
            # A cancelled activity still reports what it had said or done.
            waits = workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED
            return workflow.start_activity(
                name, job, heartbeat_timeout=HEARTBEAT, cancellation_type=waits, **options
            )
        case Signal():
            target = workflow.get_external_workflow_handle(command.session_id)
            return asyncio.create_task(target.signal(command.input.action, wire.pack(command.input)))
        case StartChild():
            # A child must outlive the run that started it, and is stopped by signal.
            started = workflow.start_child_workflow(
                wire.WORKFLOW,
                wire.pack(command.start),
                id=command.session_id,
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                task_timeout=timedelta(seconds=wire.TASK_SECONDS),
            )
            return asyncio.create_task(started)


def result_of(handle: asyncio.Future[Any]) -> bytes | None:
    """None if the command failed."""
    if handle.cancelled() or handle.exception():
        return None
    result = handle.result()
    return result.payload.data if isinstance(result, RawValue) else b""
