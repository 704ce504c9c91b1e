"""Questions to Temporal about sessions' runs that take no worker."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import ValidationError
from temporalio.api.common.v1 import Payloads
from temporalio.api.history.v1 import History
from temporalio.client import Client, WorkflowExecution
from temporalio.common import RawValue
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from freewheel.log import wire
from freewheel.log.jobs import Start
from freewheel.log.values import Caller


@contextmanager
def unless_missing() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


def quoted(text: str) -> str:
    """A string in a list query."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def runs_on(task_queue: str) -> str:
    """The query for the runs of all of an agent's sessions."""
    return f"WorkflowType = '{wire.WORKFLOW}' AND TaskQueue = {quoted(task_queue)}"


def runs_of(session_id: str) -> str:
    return f"WorkflowType = '{wire.WORKFLOW}' AND WorkflowId = {quoted(session_id)}"


async def is_indexed(temporal: Client) -> bool:
    """Whether the namespace has our search attributes."""
    try:
        await temporal.count_workflows(f"{wire.OWNER_KEY.name} = 'x' AND {wire.NEEDS_KEY.name} = 'x'")
    except RPCError as error:
        if error.status not in (RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.PERMISSION_DENIED):
            raise
        return False
    return True


async def has_run(temporal: Client, session_id: str, run_id: str) -> bool:
    with unless_missing():
        await temporal.get_workflow_handle(session_id, run_id=run_id).describe()
        return True
    return False


async def history_of(temporal: Client, session_id: str, run_id: str | None) -> History | None:
    """Of the latest run, if none is named. None if Temporal has deleted it."""
    with unless_missing():
        found = await temporal.get_workflow_handle(session_id, run_id=run_id).fetch_history()
        return History(events=found.events)
    return None


async def owner_of(temporal: Client, run: WorkflowExecution) -> Caller | None:
    """Until a worker has opened the session, this is only what its starter asked for."""
    if wire.MEMO in run.raw_info.memo.fields:
        return (await wire.card_of(run)).owner
    # Another SDK started it, and no worker has seen it yet.
    with unless_missing(), suppress(ValidationError):
        first = await anext(temporal.get_workflow_handle(run.id, run_id=run.run_id).fetch_history_events())
        start = await body_in(temporal, run.id, first.workflow_execution_started_event_attributes.input)
        return Start.model_validate_json(start).owner
    return None


async def body_in(temporal: Client, session_id: str, given: Payloads) -> bytes:
    """A start's or a signal's input, from history, as the workflow would get it."""
    context = WorkflowSerializationContext(namespace=temporal.namespace, workflow_id=session_id)
    converter = temporal.data_converter.with_context(context)
    return wire.body_of(await converter.decode(given.payloads, [RawValue] * len(given.payloads)))
