"""The `freewheel sessions` commands for staff. With no --as, the caller is the login name."""

from typing import Annotated

from cyclopts import Parameter

from freewheel.cli.given import json_from, text_from
from freewheel.cli.options import NOBODY, NOBODYS, SessionId, Who, Whose
from freewheel.cli.output import print_text
from freewheel.cli.reach import existing, existing_or_new
from freewheel.cli.settling import command
from freewheel.errors import FreewheelError

Words = Annotated[str, Parameter(help="What to write. - reads stdin.")]
Once = Annotated[str | None, Parameter(help="A second one with the same id is ignored.")]


async def take_over(session: SessionId, *, reason: str = "", who: Who = NOBODY) -> None:
    """Hold the session.

    Args:
        reason: For the log.
    """
    caller = who.caller(role="staff")
    async with existing(session) as handle:
        await handle.take_over(reason, caller=caller)
    print_text(f"The model is silent until: {command('hand-back', session)}")


async def reply(session: SessionId, text: Words, *, id: Once = None, who: Who = NOBODY) -> None:
    caller, words = who.caller(role="staff"), text_from(text)
    async with existing(session) as handle:
        await handle.reply(words, id=id, caller=caller)
    print_text("Sent.")


async def note(session: SessionId, text: Words, *, id: Once = None, who: Who = NOBODY) -> None:
    caller, words = who.caller(role="staff"), text_from(text)
    async with existing(session) as handle:
        await handle.note(words, id=id, caller=caller)
    print_text("Noted.")


async def hand_back(session: SessionId, *, who: Who = NOBODY) -> None:
    caller = who.caller(role="staff")
    async with existing(session) as handle:
        await handle.hand_back(caller=caller)
    print_text("The model has the session again.")


async def resolve(
    session: SessionId, call: str, *, output: str | None = None, error: str | None = None, who: Who = NOBODY
) -> None:
    """Record what became of a call.

    Args:
        call: The call's id, as `sessions show` gives it.
        output: It took effect, and this is its result, as JSON. - reads stdin.
        error: It had no effect, and this is why.
    """
    if (output is None) == (error is None):
        raise FreewheelError("Give --output JSON if the call took effect, or --error TEXT if it didn't.")
    caller, value = who.caller(role="staff"), ... if output is None else json_from(output, "--output")
    async with existing(session) as handle:
        await handle.resolve(call, value, error=error, caller=caller)
    print_text("Recorded.")


async def set_state(
    session: SessionId, slot: str, value: str, *, who: Who = NOBODY, whose: Whose = NOBODYS
) -> None:
    """Replace a slot's value.

    Args:
        slot: The slot's name, as `freewheel info` gives it.
        value: JSON that the slot's type accepts. - reads stdin.
    """
    caller, parsed = who.caller(role="staff"), json_from(value, "VALUE")
    async with existing_or_new(session, whose.given(caller), caller) as handle:
        await handle.set_state(slot, parsed, caller=caller)
    print_text(f"{slot} is set.")
