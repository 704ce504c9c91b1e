"""OpenAI's Responses API. It is asked to store nothing, so each request brings the whole transcript."""

from collections.abc import Iterator
from typing import Any

from freewheel.log.values import Block, Message, Prompt
from freewheel.providers.draft import Draft
from freewheel.providers.openai_terms import call_id, data_url, failure, function, output, pdf, tokens
from freewheel.providers.schemas import spec_for
from freewheel.providers.translation import turns

PATH = "/responses"

_CUT_SHORT = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}
_EXTRA = {"type": "redacted_thinking", "provider": "openai"}
"""Holds what only this API reads, just before the text or call that it belongs to."""


def body(model: str, prompt: Prompt, messages: list[Message]) -> dict[str, Any]:
    items: list[dict[str, Any]] = []
    for role, blocks in turns(messages, "openai"):
        items += _from_user(blocks) if role == "user" else _from_assistant(blocks)
    # Left to itself this API makes a schema strict, and with that each optional parameter required.
    tools = [{"type": "function", **spec_for(s, "openai")["function"], "strict": False} for s in prompt.tools]
    return {
        "model": model,
        "max_output_tokens": prompt.max_tokens,
        "stream": True,
        "store": False,
        "instructions": prompt.system if prompt.system.strip() else None,
        "tools": tools or None,
        "input": items,
    }


def apply(event: Any, draft: Draft) -> None:
    match event["type"]:
        case "response.output_text.delta":
            draft.write(event["output_index"], "text", event["delta"])
        case "response.refusal.delta":
            draft.write(event["output_index"], "text", event["delta"])
            draft.places["refusal"] = draft.places[event["output_index"]]
        case "response.function_call_arguments.delta":
            draft.write(event["output_index"], "input", event["delta"])
            draft.places["streamed", event["output_index"]] = draft.places[event["output_index"]]
        case "response.output_item.added":
            _open(event["output_index"], event["item"], draft)
        case "response.output_item.done":
            _close(event["output_index"], event["item"], draft)
        case "response.completed" | "response.incomplete":
            _end(event["response"], draft)
        case "response.failed":
            error = event["response"].get("error") or {}
            raise failure(error.get("message") or "The response failed", error.get("type"), error.get("code"))
        case "error":
            raise failure(event["message"], None, event.get("code"))


def _open(index: int, item: dict[str, Any], draft: Draft) -> None:
    match item["type"]:
        case "reasoning":
            draft.open(index, {**_EXTRA, "data": ""})
        case "function_call":
            draft.open(index, {"type": "tool_use", "id": item["call_id"], "name": item["name"], "input": {}})
        case "message":
            # A reply's text is its blocks with nothing between them.
            if "message" in draft.places:
                draft.write("message", "text", "\n\n")
            if phase := item.get("phase"):
                draft.open("phase", {**_EXTRA, "data": "", "phase": phase})
            draft.open(index, {"type": "text", "text": ""})
            draft.places["message"] = draft.places[index]


def _close(index: int, item: dict[str, Any], draft: Draft) -> None:
    if item["type"] == "reasoning":
        draft.block(index)["data"] = item.get("encrypted_content") or ""  # Only now is it whole.
    elif item["type"] == "function_call" and ("streamed", index) not in draft.places:
        draft.write(index, "input", item["arguments"])


def _end(response: dict[str, Any], draft: Draft) -> None:
    draft.model = response.get("model") or draft.model
    if usage := response.get("usage"):
        draft.tokens = tokens(usage, "input_tokens", "output_tokens")
    if response["status"] == "incomplete":
        # With any other reason it has no stop, and counts as broken off.
        draft.stop = _CUT_SHORT.get((response.get("incomplete_details") or {}).get("reason", ""))
    else:
        draft.stop = "refusal" if "refusal" in draft.places else "end_turn"


def _from_assistant(blocks: list[Block]) -> Iterator[dict[str, Any]]:
    """No item has its id, by which the API would tie it to others that a summary or a deploy may drop."""
    reasoning: list[dict[str, Any]] = []
    phase: dict[str, str] = {}
    for block in blocks:
        if block["type"] in ("text", "tool_use"):
            # Held back until here, since the API refuses reasoning that leads to nothing.
            yield from reasoning
            if block["type"] == "text":
                yield {"role": "assistant", "content": block["text"], **phase}
            else:
                yield {"type": "function_call", "call_id": call_id(block["id"]), **function(block)}
            reasoning, phase = [], {}
        elif "phase" in block:
            phase = {"phase": block["phase"]}
        elif block.get("data"):
            reasoning.append({"type": "reasoning", "summary": [], "encrypted_content": block["data"]})


def _from_user(blocks: list[Block]) -> Iterator[dict[str, Any]]:
    parts = []
    for block in blocks:
        if block["type"] == "tool_result":
            answered = call_id(block["tool_use_id"])
            yield {"type": "function_call_output", "call_id": answered, "output": output(block)}
        else:
            parts.append(_part(block))
    if parts:
        yield {"role": "user", "content": parts}


def _part(block: Block) -> dict[str, Any]:
    if block["type"] == "text":
        return {"type": "input_text", "text": block["text"]}
    if block["type"] == "image":
        return {"type": "input_image", "image_url": data_url(block), "detail": "auto"}
    return {"type": "input_file", **pdf(block)}
