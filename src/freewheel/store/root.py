"""The store as a whole: its identity, its keys and its sessions."""

import asyncio
import uuid

from freewheel.cache import Cache
from freewheel.keys import Keyring
from freewheel.store.manifest import Manifest
from freewheel.store.session import Fence, SessionStore, escape, read_manifest
from freewheel.store.vault import Vault

CACHE_BYTES = 64 * 1024 * 1024
_READS_AT_ONCE = 32


class Store:
    """`location` is a directory or an `s3://bucket/prefix` URL. Making one touches nothing."""

    def __init__(self, location: str, keyring: Keyring | None = None) -> None:
        self.location = location
        self._vault = Vault(location, keyring or Keyring())
        self._cache = Cache(CACHE_BYTES)

    def session(self, session_id: str, fence: Fence | None = None) -> SessionStore:
        return SessionStore(session_id, self._vault, self._cache, fence)

    async def identity(self, create: bool = False) -> str | None:
        """A random id that tells this store from every other. It can be read without keys."""
        found = await self._vault.backend.get("identity")
        if found is None and create:
            found = await self._vault.backend.claim("identity", uuid.uuid4().hex.encode())
        return None if found is None else found.decode(errors="replace")

    async def check_keys(self) -> None:
        """Raise unless this process holds every key that has been written under, and record its first key.

        A worker calls this before it polls, and any other process does so by its first write. A key that has
        been written under is needed for good, because Temporal's histories can't be encrypted anew.
        """
        await self._vault.check_keys()

    async def owner_key(self, owner_id: str) -> str:
        """Stands for an owner wherever the id itself must not be readable."""
        return await self._vault.owner_key(owner_id)

    async def sessions_of(self, owner_id: str) -> list[str]:
        """The ids of an owner's sessions, oldest first."""
        if await self._vault.get("secret") is None:
            return []  # Nobody owns anything yet, and a look must not create the store.
        listed = await self._manifests(f"owners/{await self.owner_key(owner_id)}")
        # An entry is written before its manifest, so it may be that of a claim that lost.
        return [each.session_id for each in listed if each.owner and each.owner.id == owner_id]

    async def children_of(self, session_id: str) -> list[str]:
        """The ids of its subagents' sessions."""
        listed = await self._manifests(f"children/{escape(session_id)}")
        return [each.session_id for each in listed if each.parent == session_id]

    async def forks_of(self, session_id: str) -> list[str]:
        listed = await self._manifests(f"forks/{escape(session_id)}")
        return [each.session_id for each in listed if each.origin == session_id]

    async def _manifests(self, folder: str) -> list[Manifest]:
        names = await self._vault.backend.names(folder)
        found: list[Manifest | None] = []
        for start in range(0, len(names), _READS_AT_ONCE):
            batch = names[start : start + _READS_AT_ONCE]
            found += await asyncio.gather(*(read_manifest(self._vault, name) for name in batch))
        return sorted(filter(None, found), key=lambda manifest: (manifest.created, manifest.session_id))
