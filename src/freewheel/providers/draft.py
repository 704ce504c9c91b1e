"""A reply in the making. Whatever a model streams in, what comes out can be logged and sent back."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable
from secrets import token_hex
from typing import Any

from freewheel.log.values import Block, Usage, too_deep
from freewheel.providers.completion import Completion, DeltaKind

OnDelta = Callable[[int, DeltaKind, str | None, str], None]
"""Gets a block's index, the kind of text, the tool's name if it is a call, and the new text."""

MADE_UP_ID = "toolu_"
"""How a call's id starts when the API gave none that can be used."""

_CUT_SHORT = ("max_tokens", "model_context_window_exceeded", "refusal")
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,128}")


class Draft:
    def __init__(self, model: str, on_delta: OnDelta) -> None:
        self.model = model
        self.blocks: list[Block] = []
        self.stop: str | None = None
        self.tokens: dict[str, int] = {}
        """The fields of `Usage`."""
        self.places: dict[object, int] = {}
        """Where each block is, by whatever the API knows it by."""
        self._on_delta = on_delta
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)

    def open(self, key: object, block: Block) -> None:
        self.places[key] = len(self.blocks)
        self.blocks.append(block)

    def block(self, key: object) -> Block:
        return self.blocks[self.places[key]]

    def say(self, block: Block, field: str, text: str | None) -> None:
        """For APIs that don't mark where blocks start: add to the last block if it is of this type."""
        if text:
            if not self.blocks or self.blocks[-1]["type"] != block["type"]:
                self.open(field, block)
            self.write(field, field, text)

    def write(self, key: object, field: str, text: str | None) -> None:
        """Add to one field of a block. The field `"input"` takes JSON text."""
        if not text:
            return
        index = self.places[key]
        self._pieces[index, field].append(text)
        if field == "text":
            self._on_delta(index, "text", None, _mended(text))
        elif field == "input" and self.blocks[index]["type"] == "tool_use":
            self._on_delta(index, "tool_input", _tool_name(self.blocks[index]), _mended(text))

    def finish(self, stop: str, used_ids: set[str]) -> Completion:
        for (index, field), pieces in self._pieces.items():
            block, text = self.blocks[index], "".join(pieces)
            block[field] = _parsed(text) if field == "input" else (block.get(field) or "") + text
        calls = [block for block in self.blocks if block["type"] == "tool_use"]
        taken = set(used_ids)
        broken = []
        for call in calls:
            # Some servers number each reply's calls from zero, or give them no id.
            if call.get("id") in taken or not _CALL_ID.fullmatch(call.get("id") or ""):
                call["id"] = MADE_UP_ID + token_hex(12)
            taken.add(call["id"])
            call["name"] = _tool_name(call)
            # Arguments that were cut off can still parse.
            if stop == "schema_enforcement_failed" or (stop in _CUT_SHORT and call is self.blocks[-1]):
                call["input"] = None
            if not _usable(call["input"]):
                broken.append(call["id"])
        for block in self.blocks:
            if "input" in block and block["type"].endswith("tool_use") and not _usable(block["input"]):
                block["input"] = {}
        if stop in ("end_turn", "tool_use"):
            stop = "tool_use" if calls else "end_turn"
        blocks = json.loads(_mended(json.dumps(_without_blanks(self.blocks), ensure_ascii=False)))
        return Completion(blocks, stop, Usage(**self.tokens), self.model, broken)


def _mended(text: str) -> str:
    """Join surrogate pairs that arrived in two pieces, and replace the lone ones, which UTF-8 can't hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _tool_name(call: Block) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", call["name"] or "unnamed")[:128]


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError):
        return None


def _usable(arguments: Any) -> bool:
    return isinstance(arguments, dict) and not too_deep(arguments)


def _without_blanks(blocks: list[Block]) -> list[Block]:
    kept: list[Block] = []
    for block in blocks:
        if block["type"] != "text" or block["text"].strip():
            kept.append(block)
        elif kept and kept[-1]["type"] == "text":
            # The space between two cited passages comes as a block of its own.
            kept[-1]["text"] += block["text"]
    return kept
