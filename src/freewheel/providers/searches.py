"""What is left of Anthropic's own tools when a transcript is cut or interrupted.

A call and its result can be in two replies: after a pause, or when the call was made beside one of ours. A message can
then come between them, and a summary can take the first away, or the result that later words cite. The API refuses
each of these remains, in this request and all that follow.
"""

from collections.abc import Collection, Iterator

from freewheel.log.messages import THINKING, Messages
from freewheel.log.values import Block, Message

_PARTS = ("server_tool_use", "web_search_tool_result", "web_fetch_tool_result")


def without_remains(messages: Messages, offered: Collection[str]) -> list[Message]:
    """`offered` names the request's tools."""
    if messages.types.isdisjoint(_PARTS) and "citations" not in messages.fields:
        return messages
    whole, urls = _whole_calls(messages, offered), set[str]()
    kept = (
        {**message, "content": list(_mended(message["content"], whole, urls))}
        if message["role"] == "assistant"
        else message
        for message in messages
    )
    return [message for message in kept if any(block["type"] not in THINKING for block in message["content"])]


def _whole_calls(messages: list[Message], offered: Collection[str]) -> set[str]:
    """The ids of the calls that have their result, or that this request will run."""
    whole: set[str] = set()
    waiting: dict[str, str] = {}
    for message in messages:
        for block in message["content"]:
            if message["role"] == "user":
                if block["type"] != "tool_result":
                    waiting.clear()
            elif block["type"] == "server_tool_use":
                waiting[block["id"]] = block["name"]
            elif waiting.pop(block.get("tool_use_id", ""), None):
                whole.add(block["tool_use_id"])
    return whole | {call for call, name in waiting.items() if name in offered}


def _mended(blocks: list[Block], whole: set[str], urls: set[str]) -> Iterator[Block]:
    """Adds the pages that were found to `urls`."""
    changed = False
    for block in blocks:
        kind = block["type"]
        if kind in _PARTS and block.get("tool_use_id", block.get("id")) not in whole:
            changed = True
        elif changed and kind in THINKING:
            pass  # It was bound to what has gone.
        elif any(_is_lost(citation, urls) for citation in block.get("citations") or ()):
            yield {"type": "text", "text": block["text"]}
        else:
            if kind == "web_search_tool_result" and isinstance(block["content"], list):
                urls.update(page["url"] for page in block["content"])
            yield block


def _is_lost(citation: Block, urls: set[str]) -> bool:
    return citation["type"] == "web_search_result_location" and citation["url"] not in urls
