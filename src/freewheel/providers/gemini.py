"""Gemini, through Google's Gen AI SDK."""

import base64
import json
import os
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, cast

import httpx2
from google import genai
from google.genai import errors, types

from freewheel.errors import FreewheelError
from freewheel.log.values import Block, Fault, Message, Prompt
from freewheel.providers.draft import MADE_UP_ID, Draft
from freewheel.providers.faults import ModelError, refusal, unreachable
from freewheel.providers.provider import SILENCE, Provider, with_options
from freewheel.providers.schemas import spec_for
from freewheel.providers.translation import result_text, turns

_STOPS = {"STOP": "end_turn", "MAX_TOKENS": "max_tokens", "CONTINUATION": "max_tokens"}
_MISHAPS: dict[str, Fault] = {
    "MALFORMED_FUNCTION_CALL": "transient",
    "MALFORMED_RESPONSE": "transient",
    "UNEXPECTED_TOOL_CALL": "transient",
    "TOO_MANY_TOOL_CALLS": "transient",
    "OTHER": "transient",
    "MISSING_THOUGHT_SIGNATURE": "invalid",
    "PUP_LIMITED_DISABLED": "fatal",
}
"""The finish reasons that are failures. Those that are in neither table are content filters."""

_UNSIGNED = "skip_thought_signature_validator"
"""What Gemini takes in place of a signature, on a call that another model made."""


class Gemini(Provider):
    name = "gemini"

    def __init__(self, model: str, *, client: genai.Client | None = None, silence: float = SILENCE) -> None:
        super().__init__(model, silence=silence)
        if client is not None and not isinstance(client, genai.Client):
            raise FreewheelError(f"client= takes a google.genai.Client, not {type(client).__name__}.")
        self._client = client
        self._http: httpx2.AsyncClient | None = None

    def _body(self, prompt: Prompt, messages: list[Message]) -> dict[str, Any]:
        contents = []
        calls: list[Block] = []
        for role, blocks in turns(messages, self.name):
            if role == "user":
                contents.append({"role": "user", "parts": _from_user(blocks, calls)})
            else:
                contents.append({"role": "model", "parts": _from_assistant(blocks)})
                calls = [block for block in blocks if block["type"] == "tool_use"]
        declarations = [spec_for(spec, self.name) for spec in prompt.tools]
        body = {
            "systemInstruction": {"parts": [{"text": prompt.system}]} if prompt.system.strip() else None,
            "tools": [{"functionDeclarations": declarations}] if declarations else None,
            "contents": contents,
        }
        config = {"maxOutputTokens": prompt.max_tokens, **(prompt.options.get("generationConfig") or {})}
        return with_options(body, {**prompt.options, "generationConfig": config})

    def require_credentials(self) -> None:
        self._connect()

    async def close(self) -> None:
        if self._http and self._client:
            http, self._http = self._http, None
            client, self._client = self._client, None
            client.close()
            await http.aclose()

    def _connect(self) -> genai.Client:
        if self._client is None:
            # The SDK would prefer the second, which is often set for some other service of Google's.
            if not (key := os.environ.get("GEMINI_API_KEY") or os.environ.get("GOOGLE_API_KEY")):
                raise FreewheelError(f"{self.model} needs a key. Set GEMINI_API_KEY.")
            self._http = httpx2.AsyncClient(limits=httpx2.Limits(max_connections=1000))
            options = types.HttpOptions(httpx_async_client=self._http)
            self._client = genai.Client(vertexai=False, api_key=key.strip(), http_options=options)
        return self._client

    async def _events(self, model: str, body: dict[str, Any]) -> AsyncGenerator[Any, None]:
        # `extra_body` replaces the placeholder contents, so that what is sent is exactly `body`.
        config = types.GenerateContentConfig(
            http_options=types.HttpOptions(extra_body=body, retry_options=types.HttpRetryOptions(attempts=1)),
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            automatic_continuation=False,
        )
        try:
            models = self._connect().aio.models
            stream = await models.generate_content_stream(model=model, contents="-", config=config)
            async with aclosing(cast(AsyncGenerator[Any, None], stream)):
                async for chunk in stream:
                    yield chunk
        except errors.APIError as error:
            message = str(error.message or error.status)
            quotas = " ".join(re.findall(r"'quotaId': '([\w-]+)'", str(error.details)))
            raise refusal(
                "Gemini", "GEMINI_API_KEY", error.code or 500, message, quotas, _wait(error)
            ) from error
        except Exception as error:
            raise unreachable("Gemini", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", error) from error

    def _apply(self, event: types.GenerateContentResponse, draft: Draft) -> None:
        draft.model = event.model_version or draft.model
        if usage := event.usage_metadata:
            cached = usage.cached_content_token_count or 0
            draft.tokens = {
                "input": (usage.prompt_token_count or 0) - cached,
                "output": (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0),
                "cache_read": cached,
            }
        if event.prompt_feedback and event.prompt_feedback.block_reason:
            draft.stop = "refusal"
        for candidate in (event.candidates or [])[:1]:
            for part in (candidate.content and candidate.content.parts) or ():
                _apply_part(part, draft)
            if (reason := candidate.finish_reason) and reason.value != "FINISH_REASON_UNSPECIFIED":
                if fault := _MISHAPS.get(reason.value):
                    fix = "Google has limited the account." if fault == "fatal" else "Try again."
                    raise ModelError(f"Gemini gave up on its reply ({reason.value}). {fix}", fault)
                draft.stop = _STOPS.get(reason.value, "refusal")


def _wait(error: errors.APIError) -> str | None:
    found = re.search(r"'retryDelay': '([\d.]+)s'", str(error.details))
    return found and found[1]


def _apply_part(part: types.Part, draft: Draft) -> None:
    if part.thought_signature:
        # A block of its own, just before the part that it signs, so that it is dropped with other thinking.
        data = base64.b64encode(part.thought_signature).decode()
        draft.open("signature", {"type": "redacted_thinking", "provider": "gemini", "data": data})
    if call := part.function_call:
        draft.open("call", {"type": "tool_use", "id": call.id, "name": call.name, "input": {}})
        draft.write("call", "input", json.dumps(call.args or {}, ensure_ascii=False))
    elif part.thought:
        draft.say({"type": "thinking", "provider": "gemini"}, "thinking", part.text)
    else:
        draft.say({"type": "text"}, "text", part.text)


def _identity(call: Block) -> dict[str, str]:
    return {"name": call["name"], **({} if call["id"].startswith(MADE_UP_ID) else {"id": call["id"]})}


def _from_assistant(blocks: list[Block]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    signature: dict[str, str] = {}
    for block in blocks:
        if block["type"] == "redacted_thinking":
            signature = {"thoughtSignature": block["data"]}
            continue
        if block["type"] == "tool_use":
            parts.append({"functionCall": {**_identity(block), "args": block["input"]}, **signature})
        elif block["type"] == "thinking":
            parts.append({"text": block["thinking"], "thought": True, **signature})
        else:
            parts.append({"text": block["text"], **signature})
        signature = {}
    # A reply of plain text is signed by an empty part at its end.
    parts[-1] = {**signature, **parts[-1]}
    if first_call := next((part for part in parts if "functionCall" in part), None):
        first_call.setdefault("thoughtSignature", _UNSIGNED)
    return parts


def _from_user(blocks: list[Block], calls: list[Block]) -> list[dict[str, Any]]:
    results = {block["tool_use_id"]: block for block in blocks if block["type"] == "tool_result"}
    parts: list[dict[str, Any]] = []
    # In the calls' order: where there are no ids, that is how Gemini pairs them.
    for call in calls:
        if result := results.get(call["id"]):
            response = {"error" if result.get("is_error") else "output": result_text(result)}
            parts.append({"functionResponse": {**_identity(call), "response": response}})
    for block in blocks:
        if block["type"] == "text":
            parts.append({"text": block["text"]})
        elif source := block.get("source"):
            parts.append({"inlineData": {"mimeType": source["media_type"], "data": source["data"]}})
    return parts
