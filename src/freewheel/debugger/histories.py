"""Temporal's histories: what the debugger needs to know of their shape."""

from collections.abc import Iterator, Sequence

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload, SearchAttributes
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import History, WorkflowExecutionStartedEventAttributes
from temporalio.converter import PayloadCodec

from freewheel.log import jobs


def start_of(run: History) -> WorkflowExecutionStartedEventAttributes:
    return run.events[0].workflow_execution_started_event_attributes


def carried(run: History) -> jobs.Carry | None:
    """What a run took over: from the run before it, or from the store by way of its first activity."""
    if start_of(run).continued_execution_run_id:
        return jobs.Start.model_validate_json(start_of(run).input.payloads[0].data).carry
    opened = _opened(run)
    return jobs.Opened.model_validate_json(opened[0].data).resumed if opened else None


def _opened(run: History) -> Sequence[Payload]:
    """A run opens by a local activity, and if that fails, by a remote one. Nothing else starts until then."""
    for event in run.events:
        if "result" in (details := event.marker_recorded_event_attributes.details):
            return details["result"].payloads
        if event.event_type == EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED:
            return event.activity_task_completed_event_attributes.result.payloads
    return []


def first_malformed(run: History) -> int | None:
    """The id of an event that Temporal's core would panic on."""
    if not start_of(run).task_queue.name:
        return 1
    for event in run.events:
        kind = (event.WhichOneof("attributes") or "").removesuffix("_event_attributes")
        if getattr(EventType, f"EVENT_TYPE_{kind.upper()}", None) != event.event_type:
            return event.event_id
    return None


def rolled_over(run: History) -> str:
    """The id of the run that it continued as, if it did."""
    return run.events[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id


def payloads_in(message: Message) -> Iterator[Payload]:
    """All that a codec would have been given."""
    if isinstance(message, Payload):
        yield message
    elif not isinstance(message, SearchAttributes):
        for field, value in message.ListFields():
            if field.message_type:
                is_map = field.message_type.GetOptions().map_entry
                for item in value.values() if is_map else [value] if isinstance(value, Message) else value:
                    if isinstance(item, Message):
                        yield from payloads_in(item)


async def decrypt(run: History, codec: PayloadCodec) -> None:
    for payload in list(payloads_in(run)):
        (plain,) = await codec.decode([payload])
        payload.CopyFrom(plain)
