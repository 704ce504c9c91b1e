"""`freewheel sessions erase`."""

import sys

from freewheel.cli.options import Json
from freewheel.cli.output import print_aside, print_json, print_text
from freewheel.cli.reach import connected
from freewheel.errors import FreewheelError
from freewheel.terminal import brief

SHOWN = 20


async def erase(
    session: str | None = None, /, *, owner: str | None = None, yes: bool = False, json: Json = False
) -> None:
    """Remove a session, or all of an owner's, from Temporal and the store. It can't be undone.

    Args:
        session: The session's id. Its subagents' sessions go with it; its forks stay, and are listed.
        owner: Erase all of this owner's sessions instead, with their forks.
        yes: Don't ask first.
    """
    if (session is None) == (owner is None):
        raise FreewheelError("Give either a session's id or --owner.")
    async with connected() as client:
        if not yes:
            _confirm((await client.erase(session, owner=owner, dry_run=True)).sessions)
        if sys.stderr.isatty():
            print_aside("Erasing. Temporal can take a minute to delete a run.")
        erasure = await client.erase(session, owner=owner)
    if json:
        print_json(erasure)
    elif not erasure.sessions:
        print_text(f"The owner {owner!r} has no sessions on the task queue {client.settings.task_queue}.")
    else:
        print_text(f"Erased {_listed(erasure.sessions)}\nNeither Temporal nor the store has any of it now.")
        if forks := erasure.forks:
            print_text(f"Forks remain, each with a copy of the conversation, in {_listed(forks, len(forks))}")


def _confirm(session_ids: list[str]) -> None:
    if not session_ids:
        return
    print(
        f"This erases {_listed(session_ids)}\nIt can't be undone. Type yes to go on: ",
        end="",
        file=sys.stderr,
        flush=True,
    )
    if sys.stdin.readline().strip().lower() != "yes":
        raise FreewheelError("Nothing was erased. Type yes when asked, or pass --yes.")


def _listed(session_ids: list[str], most: int = SHOWN) -> str:
    # Another SDK can give a workflow any id, control characters included.
    lines = [brief(each) for each in session_ids[:most]]
    lines += [f"and {len(session_ids) - most:,} more"] if len(session_ids) > most else []
    return "\n  ".join([f"{len(session_ids):,} session{'s' * (len(session_ids) != 1)}:", *lines])
