"""The client: one agent's sessions."""

import asyncio
from collections.abc import AsyncIterator
from typing import Self

import temporalio.client

from freewheel.client.erasure import Eraser, Erasure
from freewheel.client.feed import Feeds
from freewheel.client.link import Link
from freewheel.client.listing import SessionInfo, list_sessions
from freewheel.client.remote import Remote, reaching
from freewheel.client.session import Session
from freewheel.connection import connect, encrypting
from freewheel.errors import Refused
from freewheel.live import Live
from freewheel.log.inputs import Need, Retry
from freewheel.log.values import Caller
from freewheel.settings import Settings, load_settings
from freewheel.store import Store

MAX_ID_BYTES = 255
"""The least that any of Temporal's databases holds."""


class Client:
    """Make one for a process, and share it. If there are keys, it encrypts whether or not `temporal` does."""

    def __init__(self, temporal: temporalio.client.Client, settings: Settings | None = None) -> None:
        self.settings = settings = settings or load_settings()
        keyring = settings.keyring
        self.temporal = encrypting(temporal, keyring)
        self.live = Live(settings.redis_url, keyring, temporal.namespace)
        self._remote = Remote(self.temporal, settings.task_queue, Store(settings.store, keyring), keyring)
        self._feeds = Feeds()

    @classmethod
    async def connect(cls, settings: Settings | None = None) -> Self:
        """By Temporal's own settings, or else to the server that `freewheel dev` runs in this directory."""
        settings = settings or load_settings()
        return cls(await connect(settings), settings)

    def session(self, id: str, *, owner: Caller | None = None) -> Session:
        """A handle, which costs nothing. The session begins with its first input, and `owner` is then fixed."""
        if not id.strip() or not id.isprintable() or len(id.encode()) > MAX_ID_BYTES:
            raise Refused("invalid", f"A session's id is printable text of 1 to {MAX_ID_BYTES} bytes.")
        return Session(Link(self._remote, id, owner), self._feeds, self.live)

    async def sessions(
        self,
        *,
        owner: str | None = None,
        needs: list[Need] | None = None,
        ended: bool | None = None,
        children: bool = False,
    ) -> AsyncIterator[SessionInfo]:
        """The open ones first, and the newest first among them. `needs` keeps those that have any of the needs."""
        await self._remote.check_keys()
        with reaching():
            async for info in list_sessions(self._remote, owner, needs or [], ended, children):
                yield info

    async def retry_failed(self) -> list[str]:
        """Retry the last turn of every session in which it failed, and return their ids."""
        failed = [info.id async for info in self.sessions(needs=["failed"], ended=False)]
        for start in range(0, len(failed), 50):
            await asyncio.gather(
                *(Link(self._remote, id, None).signal(Retry()) for id in failed[start : start + 50])
            )
        return failed

    async def erase(
        self, session_id: str | None = None, *, owner: str | None = None, dry_run: bool = False
    ) -> Erasure:
        """Remove a session, or all of an owner's with their forks, for good. It returns once they are seen to be gone.

        If it is interrupted, call it again. With `dry_run` it only says what it would erase.
        """
        if (session_id is None) == (owner is None) or not (session_id or owner or "").strip():
            raise Refused("invalid", "Name either a session or an owner to erase.")
        eraser = Eraser(self._remote, await self.store(), session_id and self.session(session_id).id, owner)
        with reaching():
            if dry_run:
                return await eraser.plan()
            erasure = await eraser.erase()
        for erased in erasure.sessions:
            self._remote.distrust(erased)
        return erasure

    async def has_worker(self) -> bool:
        """False tells at once what a time-out would tell later. Temporal lists a dead worker for some minutes more."""
        return await self._remote.polls() != []

    async def check(self) -> None:
        """Raise unless the store and the keys are the workers'. For a service's start: otherwise first use tells."""
        await (await self.store()).check_keys()

    async def store(self) -> Store:
        """The blob store, once it has been checked to be the one that the workers use."""
        return await self._remote.store()

    async def close(self) -> None:
        await self._feeds.close()
        await self.live.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
