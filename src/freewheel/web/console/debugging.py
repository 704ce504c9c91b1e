"""The debugger: a session's log, and all that can be known at each event.

A page reads only the events around the chosen one. The state and the model's request depend on the whole log up to
there, so each is a panel that the browser fetches when it is open.
"""

from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request, Response

from freewheel.client import Client, SessionInfo
from freewheel.debugger import Recording, RecordingError, fork, read_session
from freewheel.debugger.diffs import diff
from freewheel.errors import AgentError, Refused, SessionNotFound
from freewheel.log import events as e
from freewheel.web.access import TheClient, TheInfo, TheSession, TheSite, staff_only
from freewheel.web.bodies import Body, Writing
from freewheel.web.console.markup import brief
from freewheel.web.console.pages import PageRoute, html, page
from freewheel.web.console.stretches import take
from freewheel.web.console.templating import pages, render
from freewheel.web.console.urls import Urls
from freewheel.web.console.waterfall import spans, turn_around
from freewheel.web.reading import MAX_SEQ

REACH = 250
"""How many events are read on each side of the chosen one."""
At = Annotated[int, Query(ge=1, le=MAX_SEQ)]
_TELLING = ("text", "summary", "error", "name", "slot", "decision", "status", "child", "stop", "reason")

router = APIRouter(prefix="/sessions/{session_id}", route_class=PageRoute, dependencies=[Depends(staff_only)])
_panels: Any = pages.get_template("panels.html").module


class Forking(Body):
    message: str = ""
    model: str = ""


@router.get("/debug")
async def debug(
    request: Request, info: TheInfo, client: TheClient, site: TheSite, at: At | None = None
) -> Response:
    at = at or await client.session(info.id).head()
    near = await _near(client, info, at)
    temporal_url = None
    if site.temporal_ui_url and info.run_id:
        path = ("namespaces", client.temporal.namespace, "workflows", info.id, info.run_id, "history")
        temporal_url = "/".join([site.temporal_ui_url.rstrip("/"), *(quote(part, safe="") for part in path)])
    names = {event.call_id: event.name for event in near if isinstance(event, e.CallRequested)}
    return page(
        request,
        "debug.html",
        "debug",
        info=info,
        listed=[(event, _gist(event, names)) for event in near if event.seq < at + REACH],
        has_later=near[-1].seq == at + REACH,
        temporal_url=temporal_url,
        **await _moment(client, info, near, at),
    )


@router.get("/moment")
async def moment(request: Request, info: TheInfo, client: TheClient, at: At) -> Response:
    values = await _moment(client, info, await _near(client, info, at), at)
    return html(render("moment.html", urls=Urls.of(request), info=info, **values))


@router.get("/changes")
async def changes(info: TheInfo, client: TheClient, since: At, at: At) -> Response:
    recording = await _up_to(client, info, at)
    before, after = recording.state_at(min(since, at)), recording.state_at(at)
    diffs = {slot: lines for slot, value in after.items() if (lines := diff(before.get(slot), value))}
    return html(_panels.changes(diffs))


@router.get("/state")
async def state(info: TheInfo, client: TheClient, at: At) -> Response:
    return html(_panels.state((await _up_to(client, info, at)).state_at(at)))


@router.get("/request")
async def model_request(info: TheInfo, client: TheClient, at: At) -> Response:
    recording = await _up_to(client, info, at)
    try:
        return html(_panels.request(recording.request_at(at)))
    except RecordingError as error:
        return html(_panels.nothing(str(error)))


@router.post("/fork")
async def fork_here(
    request: Request, body: Forking, info: TheInfo, client: TheClient, at: At
) -> dict[str, str]:
    await _near(client, info, at)
    message, model = body.message.strip() or None, body.model.strip() or None
    try:
        forked = await fork(client, info.id, at, message=message, model=model)
    except AgentError as error:
        raise Refused("invalid", str(error)) from None
    return {"url": Urls.of(request).session(forked.id, "desk")}


@router.post("/go-on", status_code=204)
async def go_on(body: Writing, info: TheInfo, session: TheSession) -> None:
    """A fork's owner can't reach it, so staff play their part."""
    if not info.origin:
        raise Refused("forbidden", "Staff can write as the customer only in a fork.")
    await session.send(body.text, id=body.id)


async def _near(client: Client, info: SessionInfo, at: int) -> list[e.Event]:
    near = await take(client.session(info.id).events(max(at - REACH, 0)), at + REACH)
    if not near or near[-1].seq < at:
        raise _no_event(at)
    return near


async def _up_to(client: Client, info: SessionInfo, at: int) -> Recording:
    # A step's prompt and digest are logged after its start.
    recording = await read_session(client, info.id, until=at + REACH, children=False)
    if recording.head < at:
        raise _no_event(at)
    return recording


def _no_event(at: int) -> Refused:
    return Refused("not_found", f"The session has no event {at}.")


async def _moment(client: Client, info: SessionInfo, near: list[e.Event], at: int) -> dict[str, Any]:
    event = near[at - near[0].seq]
    turn = turn_around(near, event)
    children = {}
    for child in {each.child for each in turn if isinstance(each, e.CallDelegated)}:
        with suppress(SessionNotFound):
            children[child] = await read_session(client, child)
    # The change that is this event, or else all that its turn has changed so far.
    scope = [event] if event.type == "state.changed" else turn
    first = next((each.seq for each in scope if each.type == "state.changed" and each.seq <= at), None)
    return {
        "event": event,
        "fields": event.model_dump(mode="json", exclude_defaults=True, exclude={"seq", "at"}),
        "turn": turn,
        "spans": list(spans(info.id, turn, children)),
        "changed_since": first and first - 1,
    }


def _gist(event: e.Event, names: dict[str, str]) -> str:
    source = event.request if isinstance(event, e.RequestOpened) else event
    tool = names.get(getattr(event, "call_id", ""), "")
    return brief(next((value for name in _TELLING if (value := getattr(source, name, None))), tool), 80)
