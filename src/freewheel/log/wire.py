"""How a session looks on Temporal: its names, and its payloads."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowExecution
from temporalio.common import RawValue, SearchAttributeKey

from freewheel.log.inputs import Need
from freewheel.log.values import Caller, Record

WORKFLOW = "FreewheelSession"
MEMO = "freewheel"
WAIT = "_wait"
OWNER_KEY = SearchAttributeKey.for_keyword("FreewheelOwner")
NEEDS_KEY = SearchAttributeKey.for_keyword_list("FreewheelNeeds")

TASK_SECONDS = 4
"""The time-out of a workflow task, and so what is lost if a worker dies holding one."""


class Card(Record):
    """The workflow's memo: what can be known of a session without a worker."""

    owner: Caller | None = None
    opened: bool = False
    """Until a worker has opened the session, `owner` is only what its starter asked for."""
    ended: bool = False
    needs: list[Need] = []
    parent: str | None = None
    origin: str | None = None


async def card_of(run: WorkflowExecution) -> Card:
    return Card.model_validate(await run.memo_value(MEMO, {}))


class Place(Record):
    """Where to start reading to learn what came of an input."""

    after: int | None = None
    """None if this run hasn't had the input."""
    since: int = 0
    """Its own event is no earlier. Before that, its id may be that of a refused try, or of somebody else's input."""


def pack(value: BaseModel | bytes) -> RawValue:
    """Plain JSON that any Temporal SDK can read, whichever payload converter this process has."""
    data = (
        value if isinstance(value, bytes) else value.__pydantic_serializer__.to_json(value, exclude_none=True)
    )
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def pack_lean(value: BaseModel) -> RawValue:
    """For a value with no tagged unions in it, whose defaults can go unsaid.

    That makes those defaults part of the stored format. To change one for new agents, change it where they are written.
    """
    return pack(value.model_dump_json(exclude_defaults=True).encode())


def body_of(arguments: Sequence[RawValue]) -> bytes:
    """Of a signal or an update."""
    return (arguments[0].payload.data if arguments else b"") or b"{}"


def as_json(value: BaseModel) -> Any:
    return value.model_dump(mode="json", exclude_defaults=True)
