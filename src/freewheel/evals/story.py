"""What happened in a trial: a session's timeline, with the calls that the provider ran and those of subagents."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from freewheel.debugger import Recording
from freewheel.log import events as e
from freewheel.log.calls import Call
from freewheel.log.timeline import Item, Timeline
from freewheel.log.transcript import STORED_BLOCK


def items_of(recording: Recording, after: int = 0) -> list[Item]:
    """Those that were new, or moved on, after an event."""
    timeline, served = Timeline(), dict[str, Call]()
    touched: dict[int, Item] = {}
    for event in recording.events:
        changed: list[Item] = [*_served(recording, event, served), *timeline.apply(event)]
        if isinstance(event, e.CallMerged):
            touched.pop(id(changed[0]), None)
            changed = [timeline.calls[event.into]]
        if event.seq > after:
            touched |= {id(item): item for item in changed}
    return [recording.filled(item) if isinstance(item, Call) else item for item in touched.values()]


def calls_of(recording: Recording, after: int = 0, prefix: str = "") -> Iterator[Call]:
    """A subagent's calls follow the call that it served, under names such as `researcher/search`."""
    for item in items_of(recording, after):
        if isinstance(item, Call):
            yield item.model_copy(update={"name": prefix + item.name})
            if child := recording.children.get(item.child or ""):
                yield from calls_of(child, prefix=f"{prefix}{item.name}/")


def _served(recording: Recording, event: e.Event, calls: dict[str, Call]) -> Iterator[Call]:
    """A server tool such as `web_search` leaves no call in the log, only blocks in the model's reply."""
    for block in event.blocks if isinstance(event, e.StepCompleted) else ():
        if block["type"] == STORED_BLOCK:
            block = from_json(recording.blobs.get(block["blob"]["key"], b'{"type": "missing"}'))
        if block["type"] == "server_tool_use":
            calls[block["id"]] = Call(id=block["id"], name=block["name"], input=block["input"], seq=event.seq)
            yield calls[block["id"]]
        elif call := calls.get(block.get("tool_use_id", "")):
            content: Any = block.get("content")
            if isinstance(content, dict) and "error_code" in content:
                call.status, call.error = "output-error", content["error_code"]
            else:
                call.status, call.output = "output-available", content
            yield call
