"""What a session waits for, and the commands that settle it."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from freewheel.cli.output import print_aside, print_json, print_text
from freewheel.errors import FreewheelError

if TYPE_CHECKING:
    from freewheel.client import Session, Turn
    from freewheel.log.values import Request


def command(action: str, session_id: str, *words: str, options: Sequence[str] = ()) -> str:
    """A command that is safe to paste into a shell."""
    rest = (
        [*options, "--", session_id, *words] if session_id.startswith("-") else [session_id, *words, *options]
    )
    return shlex.join(["freewheel", "sessions", action, *rest])


def commands_for(request: "Request", session_id: str) -> list[str]:
    who = []
    if request.who == "staff":
        who = ["--role", "staff"]
    elif request.requester_is_staff:
        who = [f"--as={request.requester}", "--role", "staff"]
    if request.kind == "question":
        return [command("answer", session_id, request.id, "ANSWER", options=who)]
    return [command(action, session_id, request.id, options=who) for action in ("approve", "deny")]


async def report(session: "Session", turn: "Turn", json: bool) -> None:
    """The reply goes to stdout, and all else to stderr. Raises if the turn gave no answer."""
    if json:
        print_json(turn)
    else:
        if turn.text:
            print_text(turn.text)
        if turn.requests or turn.status == "waiting":
            info = await session.info()
            if "handoff" in info.needs or not turn.requests:
                print_aside("The session waits for a person.")
            for request in turn.requests:
                how = "\n  ".join(commands_for(request, session.id))
                print_aside(f"{request.id} waits: {' '.join(request.summary.split())}\n  {how}")
    if turn.status == "failed":
        raise FreewheelError(f"The turn failed. {turn.error}\nTo try again: {command('retry', session.id)}")
    if turn.status == "cancelled":
        raise FreewheelError("The turn was cancelled.")
