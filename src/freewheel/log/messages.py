"""A request's messages, with all that would otherwise take a pass over each of them on every request."""

import hashlib
from collections.abc import Iterable

from pydantic_core import to_json

from freewheel.log.values import Message

MEDIA = ("image", "document")
THINKING = ("thinking", "redacted_thinking")


class Messages(list[Message]):
    """Not to be changed. Extending `before` costs only what the new messages do."""

    def __init__(self, new: Iterable[Message] = (), before: "Messages | None" = None) -> None:
        super().__init__(before or ())
        self.types: set[str] = set(before.types if before else ())
        self.fields: set[str] = set(before.fields if before else ())
        """The types that its blocks have, and their fields."""
        self.call_ids: set[str] = set(before.call_ids if before else ())
        self._encoded: list[bytes | None] = list(before._encoded if before else ())
        self._hash: hashlib._Hash = before._hash.copy() if before else hashlib.sha256()
        for message in new:
            self._take(message)

    @classmethod
    def of(cls, messages: list[Message]) -> "Messages":
        return messages if isinstance(messages, cls) else cls(messages)

    def __reduce__(self) -> tuple[type, tuple[list[Message]]]:
        """A copy is made in order to be changed, so it is a plain list."""
        return list, (list(self),)

    def as_json(self) -> bytes:
        pieces = [data or to_json(message) for data, message in zip(self._encoded, self, strict=True)]
        return b"[%b]" % b",".join(pieces)

    def digest(self, prompt: str) -> str:
        """What a step records of its request, given its prompt's digest."""
        whole = self._hash.copy()
        whole.update(prompt.encode())
        return whole.hexdigest()[:16]

    def _take(self, message: Message) -> None:
        data, light = to_json(message), True
        for block in message["content"]:
            self.types.add(block["type"])
            self.fields.update(block)
            light &= block["type"] not in MEDIA
            if block["type"] == "tool_use":
                self.call_ids.add(block["id"])
        self.append(message)
        self._hash.update(data)
        self._encoded.append(data if light else None)  # A file is too large to hold twice.
