"""Keeps recently used values, so that a large slot, prompt or image is not fetched or scaled for every step."""

from collections import OrderedDict


class Cache:
    """Holds at most `limit` bytes, and drops the least recently used first."""

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._entries: OrderedDict[str, bytes] = OrderedDict()

    def get(self, key: str) -> bytes | None:
        if key in self._entries:
            self._entries.move_to_end(key)
        return self._entries.get(key)

    def put(self, key: str, data: bytes) -> None:
        self.drop(key)
        self._entries[key] = data
        self._room -= len(data)
        while self._room < 0:
            self.drop(next(iter(self._entries)))

    def drop(self, key: str) -> None:
        self._room += len(self._entries.pop(key, b""))
