"""Claude, through Anthropic's Messages API or one of the SDK's cloud clients."""

from collections.abc import AsyncGenerator
from typing import Any

import anthropic
import httpx2
from pydantic_core import to_json

from freewheel.errors import FreewheelError
from freewheel.log.messages import Messages
from freewheel.log.values import Prompt
from freewheel.providers.draft import Draft
from freewheel.providers.faults import ModelError, refusal, unreachable, wait_asked
from freewheel.providers.provider import SILENCE, Provider, with_options
from freewheel.providers.schemas import spec_for
from freewheel.providers.searches import without_remains

Client = (
    anthropic.AsyncAnthropic
    | anthropic.AsyncAnthropicBedrock
    | anthropic.AsyncAnthropicBedrockMantle
    | anthropic.AsyncAnthropicVertex
)

# Called directly, these need no code-execution container, which not every model has.
_SERVER_TOOLS: dict[str, dict[str, Any]] = {
    "web_search": {"type": "web_search_20260318", "name": "web_search", "allowed_callers": ["direct"]},
    "web_fetch": {"type": "web_fetch_20260318", "name": "web_fetch", "allowed_callers": ["direct"]},
}
_TOKENS = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read_input_tokens": "cache_read",
    "cache_creation_input_tokens": "cache_write",
}
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
    "validationException": 400,  # Bedrock's
}
"""An error inside a stream has status 200. This is the status that each type has outside one."""


class Anthropic(Provider):
    name = "anthropic"
    server_tools = tuple(_SERVER_TOOLS)

    def __init__(
        self, model: str = "claude-sonnet-5-6", *, client: Client | None = None, silence: float = SILENCE
    ) -> None:
        super().__init__(model, silence=silence)
        if client is not None and not isinstance(client, Client):
            raise FreewheelError(
                f"client= takes one of the SDK's async clients, not {type(client).__name__}."
            )
        self._client = client and client.with_options(max_retries=0)
        self._owns_client = client is None

    def _body(self, prompt: Prompt, messages: Messages) -> dict[str, Any]:
        tools = [spec_for(spec, self.name) for spec in prompt.tools]
        tools += [_SERVER_TOOLS[name] for name in prompt.server_tools]
        offered = [tool.get("name", "") for tool in prompt.options.get("tools") or tools]
        body = {
            "model": self._model_id(prompt),
            "max_tokens": prompt.max_tokens,
            "stream": True,
            "cache_control": {"type": "ephemeral"},
            "system": prompt.system if prompt.system.strip() else None,
            "tools": tools or None,
            "messages": without_remains(_without_foreign_blocks(messages), offered),
        }
        return with_options(body, prompt.options)

    def require_credentials(self) -> None:
        self._connect()

    async def close(self) -> None:
        if self._owns_client and self._client:
            client, self._client = self._client, None
            await client.close()

    def _connect(self) -> Client:
        if self._client is None:
            try:
                client = anthropic.AsyncAnthropic(max_retries=0, timeout=httpx2.Timeout(None, connect=10))
            except anthropic.AnthropicError as error:
                raise FreewheelError(
                    f"Set ANTHROPIC_API_KEY, or mend Anthropic's profile: {error}"
                ) from error
            if not (client.api_key or client.auth_token or client.credentials):
                raise FreewheelError(f"{self.model} needs a key. Set ANTHROPIC_API_KEY.")
            self._client = client
        return self._client

    async def _events(self, model: str, body: dict[str, Any]) -> AsyncGenerator[Any, None]:
        client = self._connect()
        if isinstance(client, anthropic.AsyncAnthropicBedrock) and "cache_control" in body:
            body = _with_breakpoint(body)
        # The SDK walks a body in Python, which is slow on a long transcript. Bytes skip that, but cloud
        # clients and middleware must rewrite the body. Casting to `object` builds no model per event.
        plain = type(client) is anthropic.AsyncAnthropic and not client.middleware
        try:
            stream = await client.post(
                "/v1/messages",
                content=_as_json(body) if plain else None,
                body=None if plain else body,
                cast_to=object,
                stream=True,
                stream_cls=anthropic.AsyncStream[object],
            )
            async with stream:
                async for event in stream:
                    yield event
        except anthropic.APIStatusError as error:
            status = _STATUSES.get(error.type or "", 500) if error.status_code == 200 else error.status_code
            raise refusal(
                "Anthropic",
                "ANTHROPIC_API_KEY",
                status,
                str(error.api_message or error.message),
                f"{error.type} {error.error_code}",
                wait_asked(error.response.headers),
            ) from error
        except anthropic.CredentialsError as error:
            raise ModelError(f"Anthropic's credentials can't be loaded: {error}", "fatal") from error
        except Exception as error:
            raise unreachable("Anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", error) from error

    def _apply(self, event: Any, draft: Draft) -> None:
        match event["type"]:
            case "content_block_delta":
                _apply_delta(event["index"], event["delta"], draft)
            case "content_block_start":
                draft.open(event["index"], event["content_block"])
            case "message_start":
                draft.model = event["message"].get("model") or draft.model
                _count(event["message"], draft)
            case "message_delta":
                draft.stop = event["delta"].get("stop_reason") or draft.stop
                _count(event, draft)


def _with_breakpoint(body: dict[str, Any]) -> dict[str, Any]:
    """Bedrock's InvokeModel refuses `cache_control` on a request, and takes it on the last block."""
    body = dict(body)
    *earlier, last = body["messages"]
    content = [*last["content"][:-1], {**last["content"][-1], "cache_control": body.pop("cache_control")}]
    return {**body, "messages": [*earlier, {**last, "content": content}]}


def _apply_delta(index: int, delta: dict[str, Any], draft: Draft) -> None:
    match delta["type"]:
        case "text_delta":
            draft.write(index, "text", delta["text"])
        case "input_json_delta":
            draft.write(index, "input", delta["partial_json"])
        case "thinking_delta":
            draft.write(index, "thinking", delta["thinking"])
        case "citations_delta":
            block = draft.block(index)
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        case "signature_delta" | "compaction_delta":
            draft.block(index).update({name: value for name, value in delta.items() if name != "type"})


def _count(holder: dict[str, Any], draft: Draft) -> None:
    usage = holder.get("usage") or {}
    draft.tokens.update({ours: usage[name] for name, ours in _TOKENS.items() if usage.get(name) is not None})


def _as_json(body: dict[str, Any]) -> bytes:
    if not isinstance(messages := body.get("messages"), Messages):
        return to_json(body)
    return b'%b,"messages":%b}' % (to_json(body, exclude={"messages"})[:-1], messages.as_json())


def _without_foreign_blocks(messages: Messages) -> Messages:
    """Leave out the thinking blocks in which other providers keep their extras."""
    if "provider" not in messages.fields:
        return messages
    kept = ({**m, "content": [block for block in m["content"] if "provider" not in block]} for m in messages)
    return Messages(message for message in kept if message["content"])
