"""`freewheel fork`"""

import shlex
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from freewheel import debugger
from freewheel.cli.options import Json, SessionId
from freewheel.cli.output import print_aside, print_json, print_text
from freewheel.cli.reach import connected, readable
from freewheel.cli.settling import commands_for
from freewheel.client import Session
from freewheel.decoding import decoded
from freewheel.errors import FreewheelError
from freewheel.log import events as e
from freewheel.log.standing import Standing
from freewheel.log.timeline import Timeline
from freewheel.terminal import draw, draw_request, make_console


async def fork(
    session: SessionId,
    /,
    *,
    at: Annotated[
        int, Parameter(metavar="SEQ", help="The last event to keep, as `freewheel replay` numbers them.")
    ],
    new_id: Annotated[str | None, Parameter(name="--as", metavar="ID", help="The fork's id.")] = None,
    message: Annotated[
        str | None, Parameter(metavar="TEXT", help="Replaces an unanswered message, or else follows.")
    ] = None,
    model: Annotated[str | None, Parameter(help="Another model, for this fork alone.")] = None,
    instructions: Annotated[Path | None, Parameter(help="A file to use in place of instructions.md.")] = None,
    json: Json = False,
) -> None:
    """Start a new session with the transcript and state of a point in an old one, and show its first turn."""
    text = _read(instructions) if instructions else None
    async with connected() as client:
        await readable(client, session)
        forked = await debugger.fork(
            client, session, at, new_id, message=message, model=model, instructions=text
        )
        if not json:
            print_text(
                f"Forked {session} as {forked.id}. Tools that change the world wait for approval there."
            )
        try:
            standing = await forked.standing()
            news = await _first_turn(forked, standing)
        except FreewheelError as error:
            raise FreewheelError(
                f"The fork {forked.id} is made, but its turn can't be shown. {error}"
            ) from error
    origin = next(event for event in news if isinstance(event, e.SessionForked))
    ended = next((event for event in news if isinstance(event, e.TurnEnded)), None)
    if json:
        print_json({"id": forked.id, "origin": session, "at": origin.origin_seq, "turn": ended})
    else:
        _show(news, forked.id)
    if ended and ended.status == "failed":
        raise SystemExit(1)


def _read(path: Path) -> str:
    try:
        return decoded(path.read_bytes(), str(path)).strip()
    except OSError as error:
        raise FreewheelError(
            f"--instructions takes a file, and {path} can't be read: {error.strerror}."
        ) from None


async def _first_turn(forked: Session, standing: Standing) -> list[e.Event]:
    """The events from the one that made the fork to the end of the turn that it set off, if it did."""
    if standing.fork is None:
        raise FreewheelError("No worker has been able to open it yet. The worker's log says why.")
    news: list[e.Event] = []
    async with aclosing(forked.events(standing.fork.seq - 1, follow=standing.turn is not None)) as events:
        async for event in events:
            news.append(event)
            if isinstance(event, e.TurnEnded):
                break
    return news


def _show(news: list[e.Event], session_id: str) -> None:
    console, timeline, name = make_console(), Timeline(), shlex.quote(session_id)
    for event in news:
        timeline.apply(event)
    for drawn in filter(None, map(draw, timeline.items)):
        console.print(drawn)
    for request in timeline.requests.values():
        console.print(draw_request(request))
        for command in commands_for(request, session_id):
            print_text(f"  {command}")
    print_aside(f"Carry on with: freewheel send {name} TEXT")
