"""How a command reaches a session."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from freewheel.cli.output import print_aside
from freewheel.errors import Refused, SessionNotFound, Unavailable

if TYPE_CHECKING:
    from freewheel.client import Client, Session, SessionInfo
    from freewheel.log.values import Caller

GRACE_SECONDS = 2
"""For a worker that Temporal doesn't list yet."""


@asynccontextmanager
async def connected() -> AsyncIterator["Client"]:
    from freewheel import logs
    from freewheel.client import Client

    logs.configure("error")
    async with await Client.connect() as client:
        yield client


@asynccontextmanager
async def existing(session_id: str) -> AsyncIterator["Session"]:
    async with connected() as client:
        session = client.session(session_id)
        if (await session.info()).running:
            await look_for_worker(client)
        yield session


async def readable(client: "Client", session_id: str) -> "Session":
    """An open session is read through its worker."""
    session = client.session(session_id)
    if (await session.info()).running and not await client.has_worker():
        try:
            await asyncio.wait_for(session.standing(), GRACE_SECONDS)
        except TimeoutError:
            raise Unavailable(
                f"No worker is running on the task queue {client.settings.task_queue}, and {session_id} can't be "
                "read without one. Start `freewheel worker` or `freewheel dev`."
            ) from None
    return session


@asynccontextmanager
async def existing_or_new(
    session_id: str, owner: "Caller | None", caller: "Caller | None"
) -> AsyncIterator["Session"]:
    from freewheel.log.values import same_person

    async with connected() as client:
        session = client.session(session_id, owner=owner)
        info = await info_of(session)
        # The session checks this too, but a sender who doesn't wait would never hear of the refusal.
        check_access(session_id, info.owner if info else owner, caller or owner)
        if info and owner and not same_person(info.owner, owner):
            raise Refused("forbidden", f"{session_id} exists already, and its owner isn't {owner.id}.")
        await look_for_worker(client)
        yield session
        if info is None:
            print_aside(f"Began the session {session_id}.")


async def info_of(session: "Session") -> "SessionInfo | None":
    with suppress(SessionNotFound):
        return await session.info()
    return None


def check_access(session_id: str, owner: "Caller | None", caller: "Caller | None") -> None:
    from freewheel.log.values import same_person

    if caller and not caller.is_staff and not same_person(owner, caller):
        whose = f"belongs to {owner.id}" if owner else "has no owner"
        raise Refused(
            "forbidden",
            f"The session {session_id} {whose}, so {caller.id} can't act in it. "
            "Choose another session, or add --role staff.",
        )


async def look_for_worker(client: "Client") -> None:
    if not await client.has_worker():
        print_aside(
            f"No worker is running on the task queue {client.settings.task_queue}. Whatever is sent waits for one: "
            "start `freewheel worker` or `freewheel dev`."
        )
