"""The AG-UI endpoint. A thread is a session, and a run delivers what is new in it and streams what follows."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing
from functools import partial
from itertools import takewhile
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from pydantic import BaseModel, ConfigDict, Field, StrictBool, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import to_json

from freewheel.client import File, Turn
from freewheel.errors import FreewheelError, Refused
from freewheel.log import events as e
from freewheel.log import inputs as i
from freewheel.log.standing import Standing
from freewheel.log.values import Delta, Stored
from freewheel.web.access import TheCaller, Viewer, counted_stream, session_to_write, site_of
from freewheel.web.agui_events import OURS, WAITING, Json, Mirror, interrupt
from freewheel.web.audience import visible_request, visible_turn
from freewheel.web.bodies import read_json, schema_of
from freewheel.web.errors import explain
from freewheel.web.limits import EventStream, allow_upload
from freewheel.web.reference import stream_of
from freewheel.workflows.requests import MAX_OPEN, may_answer

PROTOCOL_VERSION = "1.0"
CATCH_UP_EVENTS = 1000
MAX_NEW_MESSAGES = 20

router = APIRouter(tags=["AG-UI"])
Work = Callable[[], Awaitable[Turn | None]]


class Wire(BaseModel):
    """The part of the protocol that we read. The rest is kept, since a snapshot gives messages back."""

    model_config = ConfigDict(extra="allow", alias_generator=to_camel, val_json_bytes="base64")


class ToolCall(Wire):
    id: str


class Message(Wire):
    id: i.Name
    role: str
    content: Any = None
    tool_calls: list[ToolCall] | None = None


class Resume(Wire):
    interrupt_id: i.Name
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunAgentInput(Wire):
    thread_id: str = Field(description="The session's id.")
    run_id: str
    messages: list[Message]
    resume: Annotated[list[Resume], Field(max_length=MAX_OPEN)] | None = None


class TextPart(Wire):
    type: Literal["text"]
    text: str


class Source(Wire):
    type: Literal["data"]
    value: bytes


class FilePart(Wire):
    type: Literal["image", "document"]
    source: Source


class Verdict(Wire):
    approved: StrictBool
    note: i.Reason = ""


_PARTS = TypeAdapter(list[Annotated[TextPart | FilePart, Field(discriminator="type")]])


@router.post(
    "/ag-ui",
    response_class=EventStream,
    responses={200: stream_of("AG-UI events.", {"type": "object"})},
    dependencies=[Depends(counted_stream)],
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": schema_of(RunAgentInput)}},
        }
    },
)
async def run_agent(request: Request, caller: TheCaller) -> Response:
    """Deliver the user messages at the end of `messages` and the answers in `resume`, and stream AG-UI events."""
    allow_upload(request)
    run = await read_json(request, RunAgentInput)
    trailing = _trailing(run.messages)
    unsent = [_content(message) for message in trailing[-MAX_NEW_MESSAGES:]]
    session = await session_to_write(request, run.thread_id, caller, recall=False)
    viewer = Viewer(request, session, caller)
    standing = await viewer.standing()
    if len(trailing) > MAX_NEW_MESSAGES:
        await _require_delivered(trailing[-MAX_NEW_MESSAGES - 1], viewer, standing.seq)
    work = [decision for entry in run.resume or () if (decision := _decision(entry, standing, viewer))]
    for id, text, files in unsent:
        await session.send(text, id=id, caller=caller, attachments=files)
    if unsent:
        work.append(partial(session.wait, unsent[-1][0]))
    if standing.turn and not work:
        work.append(partial(_end_of_turn, viewer, standing.seq))
    return EventStream(_frames(run, viewer, standing.seq, work))


def _trailing(messages: list[Message]) -> list[Message]:
    """Those after the last reply. The session ignores any that it has had, by their ids."""
    last = takewhile(lambda message: message.role not in ("assistant", "tool"), reversed(messages))
    return [message for message in last if message.role == "user" and not message.id.startswith(OURS)][::-1]


def _content(message: Message) -> tuple[str, str, list[File]]:
    content = message.content
    try:
        given = [{"type": "text", "text": content}] if isinstance(content, str) else content
        parts = _PARTS.validate_json(to_json(given))
    except ValidationError as error:
        raise Refused(
            "invalid",
            f"The content of the message {message.id} must be text, or parts that are text, or images and "
            f"documents given as data. {i.explain(error)}",
        ) from None
    text = "\n\n".join(part.text for part in parts if isinstance(part, TextPart))
    files = [File(part.type, part.source.value) for part in parts if isinstance(part, FilePart)]
    return message.id, text, files


async def _require_delivered(message: Message, viewer: Viewer, head: int) -> None:
    """Unanswered messages pile up while staff hold a session, so a long run of them needn't all be new."""
    async with aclosing(viewer.session.events(max(head - CATCH_UP_EVENTS, 0))) as events:
        async for event in events:
            if event.input_id == message.id:
                return
    raise Refused("invalid", f"A run can bring {MAX_NEW_MESSAGES} new messages. Send these in several runs.")


def _decision(entry: Resume, standing: Standing, viewer: Viewer) -> Work | None:
    session, caller, id = viewer.session, viewer.caller, entry.interrupt_id
    request = standing.requests.get(id)
    if entry.status == "cancelled":
        # Cancelling is the protocol's way past an interrupt that has expired, or was answered elsewhere.
        return partial(session.deny, id, caller=caller) if request else None
    if request is None:
        raise Refused("not_found", f"No request {id} is open. Cancel the interrupt to carry on.")
    if request.kind == "question":
        if not isinstance(entry.payload, str):
            raise Refused("invalid", f"The payload for {id} must be the answer, as a string.")
        return partial(session.answer, id, entry.payload, caller=caller)
    try:
        verdict = Verdict.model_validate(entry.payload)
    except ValidationError:
        shape = (
            '{"approved": true}, or {"approved": false} with a "note" of up to 2,000 characters if you like'
        )
        raise Refused("invalid", f"The payload for {id} must be {shape}.") from None
    if verdict.approved:
        return partial(session.approve, id, caller=caller)
    return partial(session.deny, id, note=verdict.note, caller=caller)


async def _end_of_turn(viewer: Viewer, after: int) -> Turn | None:
    async with aclosing(viewer.session.events(after, follow=True)) as events:
        async for event in events:
            if isinstance(event, e.TurnEnded):
                return Turn(status=event.status, error=event.error)
    return None


async def _frames(
    run: RunAgentInput, viewer: Viewer, head: int, work: list[Work]
) -> AsyncGenerator[bytes, None]:
    ids = {"threadId": run.thread_id, "runId": run.run_id}
    mirror = Mirror([message.model_dump(by_alias=True, exclude_none=True) for message in run.messages])
    after = min(max(mirror.place, head - CATCH_UP_EVENTS), head)
    doing = asyncio.create_task(_do(work))
    try:
        yield _frame({"type": "RUN_STARTED", **ids, "protocolVersion": PROTOCOL_VERSION})
        async with aclosing(_watch_until(doing, viewer, after)) as items:
            async for item in items:
                if isinstance(item, e.CallFinished) and item.output and item.output.blob:
                    output = Stored(value=await viewer.session.value(item.output))
                    item = item.model_copy(update={"output": output})
                for event in mirror.hear(item):
                    yield _frame(event)
        standing = await viewer.standing()
        yield _frame({"type": "STATE_SNAPSHOT", "snapshot": await viewer.state(standing)})
        for event in _ending(mirror, viewer, standing, doing.result(), ids):
            yield _frame(event)
    except (FreewheelError, HTTPException) as error:
        _, code, message = explain(viewer.request, error)
        yield _frame({"type": "RUN_ERROR", "code": code, "message": message})
    finally:
        doing.cancel()


async def _do(work: list[Work]) -> list[Turn | BaseException | None]:
    return await asyncio.gather(*(each() for each in work), return_exceptions=True)


async def _watch_until(
    done: "asyncio.Future[Any]", viewer: Viewer, after: int
) -> AsyncGenerator[e.Event | Delta, None]:
    """Live while the work goes on, and then whatever the log has that the live stream had yet to bring."""
    async with aclosing(viewer.watch(after)) as live:
        while not done.done():
            step = asyncio.ensure_future(anext(live, None))
            try:
                await asyncio.wait([step, done], return_when=asyncio.FIRST_COMPLETED)
            finally:
                step.cancel()
                await asyncio.gather(step, return_exceptions=True)
            if step.cancelled() or (item := step.result()) is None:
                break
            yield item
            after = after if isinstance(item, Delta) else item.seq
    await done
    async with aclosing(viewer.watch(after, follow=False)) as rest:
        async for item in rest:
            yield item


def _ending(
    mirror: Mirror, viewer: Viewer, standing: Standing, results: list[Turn | BaseException | None], ids: Json
) -> Iterator[Json]:
    caller, agent = viewer.caller, site_of(viewer.request).definition()
    yield from mirror.close()
    outcome: Json = {"type": "success"}
    for result in filter(None, results):
        if isinstance(result, BaseException):
            raise result
        if result.status == "failed":
            yield {
                "type": "RUN_ERROR",
                "code": "failed",
                "message": visible_turn(result, caller, agent).error,
            }
            return
        if result.status == "cancelled":
            outcome = {"type": "cancelled"}
    interrupts = []
    for request in standing.requests.values():
        if may_answer(request, caller):
            interrupts.append(interrupt(visible_request(request, caller, agent)))
        else:
            # An interrupt would hold the front end until it answered, and a call with no result is taken for its own.
            yield from mirror.result(request.call_id, WAITING)
    if interrupts:
        outcome = {"type": "interrupt", "interrupts": interrupts}
    yield {"type": "RUN_FINISHED", **ids, "outcome": outcome}


def _frame(event: Json) -> bytes:
    return b"data: %s\n\n" % to_json(event)
