"""OpenAI's Chat Completions, which Ollama, vLLM and llama.cpp also serve."""

from collections.abc import Iterator
from typing import Any

from freewheel.log.values import Block, Message, Prompt
from freewheel.providers.draft import Draft
from freewheel.providers.openai_terms import call_id, data_url, function, output, pdf, tokens
from freewheel.providers.schemas import spec_for
from freewheel.providers.translation import turns

PATH = "/chat/completions"

_STOPS = {"length": "max_tokens", "content_filter": "refusal", "abort": None, "error": None}
"""Other servers end with the last two when they give up, which is no end."""


def body(model: str, prompt: Prompt, messages: list[Message]) -> dict[str, Any]:
    chat = [{"role": "system", "content": prompt.system}] if prompt.system.strip() else []
    for role, blocks in turns(messages, "openai"):
        chat += _from_user(blocks) if role == "user" else [_from_assistant(blocks)]
    return {
        "model": model,
        "max_completion_tokens": prompt.max_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
        "tools": [spec_for(spec, "openai") for spec in prompt.tools] or None,
        "messages": chat,
    }


def apply(event: Any, draft: Draft) -> None:
    draft.model = event.get("model") or draft.model
    if usage := event.get("usage"):
        draft.tokens = tokens(usage, "prompt_tokens", "completion_tokens")
    for choice in (event.get("choices") or ())[:1]:
        delta = choice.get("delta") or {}
        draft.say({"type": "thinking", "provider": "openai"}, "thinking", delta.get("reasoning_content"))
        draft.say({"type": "text"}, "text", delta.get("content") or delta.get("refusal"))
        for call in delta.get("tool_calls") or ():
            _apply_call(call, draft)
        if delta.get("refusal"):
            draft.stop = "refusal"
        elif reason := choice.get("finish_reason"):
            draft.stop = draft.stop or _STOPS.get(reason, "end_turn")


def _apply_call(call: dict[str, Any], draft: Draft) -> None:
    key, called = call.get("index"), call.get("function") or {}
    # Some servers give every call the same index, and tell them apart by id.
    if key not in draft.places or (
        called.get("name") and call.get("id") not in (None, "", draft.block(key)["id"])
    ):
        draft.open(key, {"type": "tool_use", "id": call.get("id"), "name": "", "input": {}})
    draft.block(key)["name"] = called.get("name") or draft.block(key)["name"]
    draft.write(key, "input", called.get("arguments"))


def _from_assistant(blocks: list[Block]) -> dict[str, Any]:
    calls = [
        {"id": call_id(block["id"]), "type": "function", "function": function(block)}
        for block in blocks
        if block["type"] == "tool_use"
    ]
    # Servers that stream their reasoning want it back along with their calls.
    reasoning = "".join(block["thinking"] for block in blocks if block["type"] == "thinking")
    return {
        "role": "assistant",
        "content": "".join(block["text"] for block in blocks if block["type"] == "text") or None,
        **({"tool_calls": calls} if calls else {}),
        **({"reasoning_content": reasoning} if reasoning else {}),
    }


def _from_user(blocks: list[Block]) -> Iterator[dict[str, Any]]:
    parts = []
    for block in blocks:
        if block["type"] == "tool_result":
            yield {"role": "tool", "tool_call_id": call_id(block["tool_use_id"]), "content": output(block)}
        else:
            parts.append(_part(block))
    if parts:
        plain = len(parts) == 1 and parts[0]["type"] == "text"
        yield {"role": "user", "content": parts[0]["text"] if plain else parts}


def _part(block: Block) -> dict[str, Any]:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    if block["type"] == "image":
        return {"type": "image_url", "image_url": {"url": data_url(block)}}
    return {"type": "file", "file": pdf(block)}
