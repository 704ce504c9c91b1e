"""`freewheel sessions show`, `state` and `events`."""

from collections.abc import Iterator
from json import dumps
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter, validators

from freewheel.cli.options import Json, SessionId
from freewheel.cli.output import print_json, print_text
from freewheel.cli.reach import connected, readable
from freewheel.cli.settling import command, commands_for
from freewheel.errors import FreewheelError
from freewheel.terminal import brief, draw_request, hang, line, make_console, moment

if TYPE_CHECKING:
    from rich.console import RenderableType

    from freewheel.client import Client, Session
    from freewheel.log.standing import Standing
    from freewheel.log.timeline import Item, Timeline

Count = Annotated[int, Parameter(validator=validators.Number(gte=0))]


async def show(session: SessionId, *, last: Count = 2000, detail: bool = False, json: Json = False) -> None:
    """Show a conversation.

    Args:
        last: Read only this many events, from the end. 0 reads them all.
        detail: Add the model's steps and the changes of state, and show values whole.
    """
    from freewheel.cli.nesting import draw_nested, read_timeline

    async with connected() as client:
        handle = await readable(client, session)
        standing = await handle.standing()
        after = max(standing.seq - last, 0) if last else 0
        timeline = await read_timeline(handle, after)
        items, unknown = timeline.items, await _unknown(handle, standing, timeline)
        if json:
            summary = _summary(standing, unknown)
            return print_json(
                {"id": session, **summary, "after": after, "items": await _plain(client, handle, items)}
            )
        console = make_console()
        console.print(_heading(session, standing))
        if after:
            console.print(line(f"({after:,} earlier events are left out. --last 0 shows them.)", style="dim"))
        console.print()
        for item in items:
            if detail:
                await _fetch_output(handle, item)
            if drawn := await draw_nested(client, item, detail=detail):
                console.print(drawn)
        for waiting, commands in _open_matters(session, standing, unknown):
            console.print()
            console.print(waiting)
            for each in commands:
                # Unwrapped, so that it can be copied.
                console.print(line(f"  {each}", style="cyan"), soft_wrap=True)


async def state(session: SessionId, slot: str | None = None, *, json: Json = False) -> None:
    """Print a session's state, which is JSON with or without --json.

    Args:
        slot: Only this slot's value.
    """
    async with connected() as client:
        slots = await (await readable(client, session)).state()
    if slot is not None and slot not in slots:
        raise FreewheelError(
            f"{session} has never written {slot}. It has written {', '.join(slots) or 'none'}."
        )
    print_json(slots if slot is None else slots[slot])


async def events(session: SessionId, *, after: Count = 0, follow: bool = False, json: Json = False) -> None:
    """Print a session's log, an event a line.

    Args:
        after: Start after the event of this number.
        follow: Go on printing until the session ends.
    """
    async with connected() as client:
        handle = await readable(client, session)
        async for event in handle.events(after, follow=follow):
            if json:
                print_json(event, indent=None)
            else:
                rest = event.model_dump(mode="json", exclude={"seq", "at", "type"}, exclude_defaults=True)
                print_text(
                    f"{event.seq:>5}  {event.at.astimezone():%H:%M:%S}  {event.type:<17} {brief(rest, 200)}"
                )


def _heading(session_id: str, standing: "Standing") -> "RenderableType":
    status = "ended" if standing.ended else "a turn is running" if standing.turn else "open"
    owner = f"owner {brief(standing.owner.id)}" if standing.owner else "no owner"
    facts = [status, owner, f"turns: {standing.turns:,}", f"tokens: {standing.tokens:,}"]
    if standing.parent:
        facts.append(f"a subagent of {standing.parent.session_id}")
    return line((session_id, "bold"), (f"  {' · '.join(facts)}", "dim"))


def _open_matters(
    session_id: str, standing: "Standing", unknown: list[dict[str, Any]]
) -> Iterator[tuple["RenderableType", list[str]]]:
    """Each with the commands that settle it."""

    def matter(text: str) -> "RenderableType":
        return hang("! ", line(text, style="yellow"), "yellow")

    for request in standing.requests.values():
        if standing.parent:
            yield draw_request(request), [command("show", standing.parent.session_id)]
        else:
            yield draw_request(request), commands_for(request, session_id)
    for call in unknown:
        ways = (("--output", "JSON"), ("--error", "TEXT"))
        given = dumps(call["input"], ensure_ascii=False)
        yield (
            matter(f"It is unknown whether {call['name']} took effect: {given}"),
            [command("resolve", session_id, call["id"], options=way) for way in ways],
        )
    if takeover := standing.takeover:
        text = f"{takeover.by.id} holds the session." if takeover.by else "It was handed off to a person."
        yield (
            matter(f"{text} {takeover.reason}".strip()),
            [command("reply", session_id, "TEXT"), command("hand-back", session_id)],
        )
    if "failed" in standing.needs:
        yield matter("The last turn failed."), [command("retry", session_id)]
    for timer in standing.timers.values():
        yield hang("· ", line(f"Follow-up {timer.id} is due {moment(timer.due)}: {timer.note}")), []
    if standing.ended and not standing.parent:
        yield line("To carry on:", style="dim"), [command("reopen", session_id)]


async def _unknown(session: "Session", standing: "Standing", timeline: "Timeline") -> list[dict[str, Any]]:
    """The calls whose outcome is unknown, with the inputs that staff need in order to find out."""
    calls = [call for call in standing.calls.values() if call.status == "unknown"]
    # The standing doesn't keep a finished call's input, and the timeline may begin after it.
    inputs = {call.id: call.input for call in timeline.calls.values()}
    if any(inputs.get(call.id) is None for call in calls):
        inputs = {
            event.call_id: event.input async for event in session.events() if event.type == "call.requested"
        }
    return [{"id": call.id, "name": call.name, "input": inputs[call.id]} for call in calls]


def _summary(standing: "Standing", unknown: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        **standing.model_dump(include={"owner", "parent", "ended", "takeover", "seq", "turns", "tokens"}),
        "needs": standing.needs,
        "requests": list(standing.requests.values()),
        "timers": list(standing.timers.values()),
        "unknown": unknown,
    }


async def _plain(client: "Client", session: "Session", items: list["Item"]) -> list[dict[str, Any]]:
    from freewheel.cli.nesting import child_items
    from freewheel.log.calls import Call

    plain = []
    for item in items:
        await _fetch_output(session, item)
        plain.append({"item": type(item).__name__.lower(), **vars(item)})
        if isinstance(item, Call) and item.child:
            child = client.session(item.child)
            plain[-1]["items"] = await _plain(client, child, await child_items(child))
    return plain


async def _fetch_output(session: "Session", item: "Item") -> None:
    from freewheel.log.calls import Call
    from freewheel.log.values import Stored

    if isinstance(item, Call) and item.blob:
        item.output = await session.value(Stored(blob=item.blob))
