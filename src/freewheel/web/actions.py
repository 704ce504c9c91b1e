"""The routes that act in a session. Each names its caller, so that none speaks as the owner by default."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from pydantic import ValidationError
from starlette.datastructures import UploadFile

from freewheel.client import File, Turn
from freewheel.log.inputs import MAX_ATTACHMENTS
from freewheel.web import bodies as b
from freewheel.web.access import (
    Staff,
    TheAgent,
    TheCaller,
    TheClient,
    TheSession,
    begin,
    current_caller,
    session_to_write,
    site_of,
    staff_only,
)
from freewheel.web.audience import visible_turn
from freewheel.web.limits import allow_upload

router = APIRouter(prefix="/sessions/{session_id}", tags=["Acting"], route_class=b.JsonRoute)
staff = APIRouter(
    prefix="/sessions/{session_id}",
    tags=["Staff"],
    dependencies=[Depends(staff_only)],
    route_class=b.JsonRoute,
)


def _message_body() -> dict[str, Any]:
    """Written out, because the route takes two media types and so reads its own body."""
    as_json, as_form = b.schema_of(b.NewMessage), b.schema_of(b.NewMessage)
    as_form["properties"]["attachments"]["items"] = {"type": "string", "format": "binary"}
    content = {"application/json": {"schema": as_json}, "multipart/form-data": {"schema": as_form}}
    return {"requestBody": {"required": True, "content": content}}


@router.post(
    "/messages",
    status_code=202,
    response_model=b.Accepted,
    responses={200: {"model": Turn, "description": "With `wait`, the turn that answered."}},
    openapi_extra=_message_body(),
)
async def send_message(
    request: Request,
    session_id: str,
    wait: Annotated[bool, Query(description="Answer when the turn ends or waits for a person.")] = False,
) -> Response:
    """Deliver a message. It is durable on return, and the first one begins the session."""
    # Called, not declared: FastAPI's resolving of dependencies would be a good part of what HTTP adds to a turn.
    caller = await current_caller(request)
    message = await _read_message(request)
    files = [File(upload.name, upload.data) for upload in message.attachments]
    session = await session_to_write(request, session_id, caller, recall=wait and not files)
    options: dict[str, Any] = {"id": message.id, "queue": message.queue, "attachments": files}
    if wait:
        turn = await session.ask(message.text, caller=caller, **options)
        body = visible_turn(turn, caller, site_of(request).definition()).model_dump_json()
    else:
        body = b.Accepted(id=await session.send(message.text, caller=caller, **options)).model_dump_json()
    return Response(body, 200 if wait else 202, media_type="application/json")


async def _read_message(request: Request) -> b.NewMessage:
    allow_upload(request)
    if b.media_type(request) == "multipart/form-data":
        try:
            message = b.NewMessage.model_validate(await _read_form(request))
        except ValidationError as error:
            raise b.in_body(error) from None
    else:
        message = await b.read_json(request, b.NewMessage)
    if not message.text.strip() and not message.attachments:
        raise HTTPException(422, "body.text: is blank")
    return message


async def _read_form(request: Request) -> dict[str, Any]:
    async with request.form(max_files=MAX_ATTACHMENTS, max_fields=10) as form:
        uploads = [
            {"name": part.filename or "file", "data": await part.read()}
            if isinstance(part, UploadFile)
            else part
            for part in form.getlist("attachments")
            # A browser sends an empty part for a file input that was left alone.
            if not isinstance(part, UploadFile) or part.filename or part.size
        ]
        return {**form, "attachments": uploads}


@router.put("")
async def start_session(
    session_id: str, caller: TheCaller, client: TheClient, body: b.NewSession | None = None
) -> b.Summary:
    """Begin a session with no message, so that it can be streamed. It does nothing if the session has begun."""
    owner = body.owner if body else None
    if owner:
        await staff_only(caller)
    info = await begin(client, session_id, caller, owner or caller)
    if owner and (info.owner is None or info.owner.id != owner.id):
        raise HTTPException(409, "The session has begun already, with another owner.")
    return b.Summary.of(info, caller)


@router.post("/requests/{request_id}/approve")
async def approve(request_id: str, session: TheSession, caller: TheCaller, agent: TheAgent) -> Turn:
    """Let a call run, and wait for the turn that follows."""
    return visible_turn(await session.approve(request_id, caller=caller), caller, agent)


@router.post("/requests/{request_id}/deny")
async def deny(
    request_id: str, session: TheSession, caller: TheCaller, agent: TheAgent, body: b.Denial | None = None
) -> Turn:
    """Refuse a call or a question. The model reads the note."""
    turn = await session.deny(request_id, note=body.note if body else "", caller=caller)
    return visible_turn(turn, caller, agent)


@router.post("/requests/{request_id}/answer")
async def answer(
    request_id: str, body: b.Answer, session: TheSession, caller: TheCaller, agent: TheAgent
) -> Turn:
    """Answer a question, and wait for the turn that follows."""
    return visible_turn(await session.answer(request_id, body.text, caller=caller), caller, agent)


@router.post("/retry")
async def retry(session: TheSession, caller: TheCaller, agent: TheAgent) -> Turn:
    """Carry on from where the last turn failed or was cancelled."""
    return visible_turn(await session.retry(caller=caller), caller, agent)


@router.post("/cancel")
async def cancel_turn(session: TheSession, caller: TheCaller) -> b.Cancelled:
    """Stop the running turn."""
    return b.Cancelled(cancelled=await session.cancel_turn(caller=caller))


@router.post("/end", status_code=204)
async def end(session: TheSession, caller: TheCaller, body: b.Reason | None = None) -> None:
    """Stop whatever is running or waiting. The session stays readable."""
    await session.end(body.reason if body else "", caller=caller)


@router.post("/reopen", status_code=204)
async def reopen(session: TheSession, caller: TheCaller) -> None:
    """Carry on after the end."""
    await session.reopen(caller=caller)


@staff.post("/notify", status_code=202)
async def notify(body: b.Notification, session: TheSession, caller: Staff) -> b.Accepted:
    """Tell the model of something that happened elsewhere."""
    return b.Accepted(
        id=await session.notify(body.name, body.data, wake=body.wake, id=body.id, caller=caller)
    )


@staff.post("/take-over", status_code=204)
async def take_over(session: TheSession, caller: Staff, body: b.Reason | None = None) -> None:
    """Silence the model until the session is handed back."""
    await session.take_over(body.reason if body else "", caller=caller)


@staff.post("/hand-back", status_code=204)
async def hand_back(session: TheSession, caller: Staff) -> None:
    """Let the model answer again."""
    await session.hand_back(caller=caller)


@staff.post("/reply", status_code=204)
async def reply(body: b.Writing, session: TheSession, caller: Staff) -> None:
    """Write to the customer, in a session that has been taken over."""
    await session.reply(body.text, id=body.id, caller=caller)


@staff.post("/notes", status_code=204)
async def add_note(body: b.Writing, session: TheSession, caller: Staff) -> None:
    """Write something that neither the customer nor the model sees."""
    await session.note(body.text, id=body.id, caller=caller)


@staff.post("/calls/{call_id}/resolve", status_code=204)
async def resolve(call_id: str, body: b.Resolution, session: TheSession, caller: Staff) -> None:
    """Record what became of a call whose outcome is unknown."""
    await session.resolve(call_id, **body.model_dump(exclude_unset=True), caller=caller)


@staff.put("/state/{slot}", status_code=204)
async def set_state(slot: str, body: b.NewValue, session: TheSession, caller: Staff) -> None:
    """Replace a slot's value."""
    await session.set_state(slot, body.value, caller=caller)
