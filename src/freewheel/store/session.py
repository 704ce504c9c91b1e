"""One session's part of the store."""

import hashlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from freewheel.cache import Cache
from freewheel.errors import NotStored, StoreError
from freewheel.log.events import Event, dump_events, load_events
from freewheel.log.standing import Standing
from freewheel.log.values import INLINE_BYTES, Blob, Stored
from freewheel.store.manifest import Manifest, load_manifest
from freewheel.store.vault import Vault

ENDED = "ended"
"""The record that a session has been ended, for when Temporal has forgotten it. It holds its standing at the time."""

Fence = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""Is given each write to carry out, so that it can keep an erased session from being written to."""


def escape(name: str) -> str:
    """A short path segment for any text. The start is for people; the digest keeps names apart."""
    start = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "x"
    return f"{start}-{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:40]}"


async def read_manifest(vault: Vault, escaped_id: str) -> Manifest | None:
    path = f"sessions/{escaped_id}/manifest"
    data = await vault.get(path)
    return None if data is None else load_manifest(data, path)


class SessionStore:
    def __init__(self, session_id: str, vault: Vault, cache: Cache, fence: Fence | None = None) -> None:
        self._fence: Fence = fence or (lambda write: write())
        self.session_id = session_id
        self._vault = vault
        self._cache = cache
        self._name = escape(session_id)
        self._prefix = f"sessions/{self._name}"

    # The manifest

    async def manifest(self) -> Manifest | None:
        return await read_manifest(self._vault, self._name)

    async def claim_manifest(self, manifest: Manifest) -> Manifest:
        """Write the manifest unless the session has one, and return the one that it has."""
        if existing := await self.manifest():
            return existing
        # The entries go first, so that no crash leaves a session that an erasure would miss.
        entries = await self._index_entries(manifest)
        for entry in entries:
            await self._vault.backend.claim(entry, b"")
        path = f"{self._prefix}/manifest"
        winner = load_manifest(await self._vault.claim(path, manifest.model_dump_json().encode()), path)
        if lost := set(entries) - set(await self._index_entries(winner)):
            await self._vault.backend.delete(list(lost))
        return winner

    async def is_half_forked(self) -> bool:
        """For a session with an origin: whether its copying never finished. Event 1 is written last."""
        return all(first != 1 for first, _ in await self.segments())

    async def _index_entries(self, manifest: Manifest) -> list[str]:
        folders = [
            manifest.owner and f"owners/{await self._vault.owner_key(manifest.owner.id)}",
            manifest.parent and f"children/{escape(manifest.parent)}",
            manifest.origin and f"forks/{escape(manifest.origin)}",
        ]
        return [f"{folder}/{self._name}" for folder in folders if folder]

    async def _put(self, path: str, data: bytes) -> None:
        await self._fence(partial(self._vault.put, path, data))

    async def _claim(self, path: str, data: bytes) -> bytes:
        winner: bytes = await self._fence(partial(self._vault.claim, path, data))
        return winner

    # Blobs and values

    async def put_blob(self, data: bytes) -> Blob:
        if self._vault.keyring:
            # A plain digest would let whoever can list the store confirm a guess at the content.
            key = await self._vault.keyed_hash(b"blob", data)
        else:
            key = hashlib.sha256(data).hexdigest()
        blob = Blob(key=key, size=len(data))
        await self.write_blob(blob, data)
        return blob

    async def write_blob(self, blob: Blob, data: bytes) -> None:
        """Keep a blob from another session or store, under the key that the copied events know it by."""
        await self._claim(self._blob_path(blob), data)

    async def get_blob(self, blob: Blob) -> bytes:
        return await self._require(self._blob_path(blob))

    async def get_blobs(self, blobs: Sequence[Blob]) -> dict[str, bytes]:
        """By key, those that the store has."""
        found = {blob.key: await self._vault.get(self._blob_path(blob)) for blob in blobs}
        return {key: data for key, data in found.items() if data is not None}

    async def put_value(self, value: Any) -> Stored:
        data = to_json(value, inf_nan_mode="null")
        if len(data) <= INLINE_BYTES:
            return Stored(value=from_json(data))
        blob = await self.put_blob(data)
        self._cache.put(self._blob_path(blob), data)
        return Stored(blob=blob)

    async def get_value(self, stored: Stored) -> Any:
        if stored.blob is None:
            return stored.value
        path = self._blob_path(stored.blob)
        data = self._cache.get(path) or await self._require(path)
        try:
            value = from_json(data)
        except ValueError:
            raise self._unreadable(path) from None
        self._cache.put(path, data)
        return value

    def _blob_path(self, blob: Blob) -> str:
        return f"{self._prefix}/blobs/{blob.key}"

    # Small named records

    async def claim(self, name: str, content: bytes) -> bytes:
        """Write a record unless it exists, and return the content that won."""
        return await self._claim(self._record_path(name), content)

    async def write(self, name: str, data: bytes) -> None:
        await self._put(self._record_path(name), data)

    async def read(self, name: str) -> bytes | None:
        return await self._vault.get(self._record_path(name))

    def _record_path(self, name: str) -> str:
        return f"{self._prefix}/records/{escape(name)}"

    # Archived events

    async def put_events(self, events: Sequence[Event]) -> None:
        """Archive consecutive events as one segment. After a retry, segments may overlap."""
        if events:
            await self._put(self._segment_path(events[0].seq, events[-1].seq), dump_events(events))

    async def segments(self) -> list[tuple[int, int]]:
        """The first and last `seq` of each segment, in order."""
        found = (re.fullmatch(r"(\d+)-(\d+)", name) for name in await self._names("events"))
        return sorted((int(match[1]), int(match[2])) for match in found if match)

    async def head(self) -> int:
        """The `seq` of the last event that is archived."""
        return _head(await self.segments())

    async def events(self, after: int = 0, until: int | None = None) -> AsyncIterator[list[Event]]:
        """Pages of the events with `after < seq <= until`. With no `until`, all that are archived."""
        if until is not None and until <= after:
            return
        segments = await self.segments()
        if until is None:
            until = _head(segments)
        while after < until:
            covering = [(first, last) for first, last in segments if first <= after + 1 <= last]
            if not covering:
                raise self._missing(f"event {after + 1}")
            first, last = max(covering, key=lambda segment: segment[1])
            path = self._segment_path(first, last)
            try:
                events = load_events(await self._require(path))
            except ValidationError:
                raise self._unreadable(path) from None
            if [event.seq for event in events] != list(range(first, last + 1)):
                raise self._unreadable(path)
            yield events[after + 1 - first : until + 1 - first]
            after = last

    async def standing(self) -> Standing:
        """The fold of all that is archived. It starts from where the session last ended, if that was kept."""
        kept = await self.read(ENDED)
        standing = Standing.model_validate_json(kept) if kept else Standing()
        async for page in self.events(standing.seq):
            for event in page:
                standing.apply(event)
        return standing

    def _segment_path(self, first: int, last: int) -> str:
        return f"{self._prefix}/events/{first:010d}-{last:010d}"

    # Archived histories

    async def put_history(self, order: int, run_id: str, data: bytes) -> None:
        """Archive a run's Temporal history, in place of any earlier copy."""
        path = f"{self._prefix}/histories/{order:010d}-{run_id.encode().hex()}"
        await self._put(path, data)
        if stale := [other for run, other in await self._histories() if run == run_id and other != path]:
            await self._vault.backend.delete(stale)

    async def histories(self) -> list[str]:
        """The id of each archived run, in order."""
        return list(dict(await self._histories()))

    async def get_history(self, run_id: str) -> bytes:
        path = dict(await self._histories()).get(run_id)
        if path is None:
            raise self._missing(f"the history of run {run_id}")
        return await self._require(path)

    async def _histories(self) -> list[tuple[str, str]]:
        found = (re.fullmatch(r"\d+-((?:[0-9a-f]{2})+)", name) for name in await self._names("histories"))
        return [
            (bytes.fromhex(match[1]).decode(), f"{self._prefix}/histories/{match[0]}")
            for match in found
            if match
        ]

    # Erasure

    async def erase(self) -> None:
        """Remove everything. The manifest goes last, so an erasure that was cut short can be run again."""
        backend = self._vault.backend
        manifest, manifest_path = await self.manifest(), f"{self._prefix}/manifest"
        paths = [path for path in await backend.walk(self._prefix) if path != manifest_path]
        for path in paths:
            self._cache.drop(path)
        await backend.delete(paths)
        if manifest:
            await backend.delete([*await self._index_entries(manifest), manifest_path])

    async def is_empty(self) -> bool:
        return not await self._vault.backend.walk(self._prefix)

    async def _names(self, folder: str) -> list[str]:
        return sorted(await self._vault.backend.names(f"{self._prefix}/{folder}"))

    async def _require(self, path: str) -> bytes:
        data = await self._vault.get(path)
        if data is None:
            raise self._missing(path.removeprefix(f"{self._prefix}/"))
        return data

    def _missing(self, what: str) -> StoreError:
        return NotStored(
            f"The store at {self._vault.location} lacks {what} of session {self.session_id!r}. "
            "Check that FREEWHEEL_STORE is the store that the workers use."
        )

    def _unreadable(self, path: str) -> StoreError:
        return StoreError(
            f"{path} in the store at {self._vault.location} is damaged, or was written by a newer Freewheel."
        )


def _head(segments: list[tuple[int, int]]) -> int:
    return max((last for _, last in segments), default=0)
