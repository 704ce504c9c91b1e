"""OpenAI, and the servers that speak its APIs."""

import os
import re
from collections.abc import AsyncGenerator
from typing import Any

import httpx2
import openai

from freewheel.errors import AgentError, FreewheelError
from freewheel.log.values import Message, Prompt
from freewheel.providers import openai_chat, openai_responses
from freewheel.providers.draft import Draft
from freewheel.providers.faults import unreachable, wait_asked
from freewheel.providers.openai_terms import failure
from freewheel.providers.provider import SILENCE, Provider, with_options

_NEEDS_RESPONSES = re.compile(
    r"responses/|gpt-(5\.([4-9]|\d\d)|[6-9]|[12]\d)(\.\d+)?(-|$)|(gpt-5|o\d).*-(pro|codex)\b"
)
"""From GPT-5.4 on, Chat Completions refuses tools to a model that reasons. It never served the other two kinds."""

MAX_CHAT_TOOLS = 128


class OpenAI(Provider):
    name = "openai"

    def __init__(
        self, model: str, *, client: openai.AsyncOpenAI | None = None, silence: float = SILENCE
    ) -> None:
        super().__init__(model, silence=silence)
        if client is not None and not isinstance(client, openai.AsyncOpenAI):
            raise FreewheelError(f"client= takes an openai.AsyncOpenAI, not {type(client).__name__}.")
        self._client = client and client.with_options(max_retries=0)
        self._owns_client = client is None
        # By the name alone, which a session records, so that its requests can be rebuilt anywhere.
        needs_responses = _NEEDS_RESPONSES.match(self.model.removeprefix("openai:"))
        self._api = openai_responses if needs_responses else openai_chat

    def check(self, prompt: Prompt) -> None:
        super().check(prompt)
        address = str(self._client.base_url) if self._client else os.environ.get("OPENAI_BASE_URL")
        # Other servers that speak this API have limits of their own, or none.
        at_openai = not address or "api.openai.com" in address
        if at_openai and self._api is openai_chat and len(prompt.tools) > MAX_CHAT_TOOLS:
            raise AgentError(
                f"{prompt.model} takes at most {MAX_CHAT_TOOLS} tools, and would be given {len(prompt.tools)}. "
                "Move some to a subagent, or take fewer from MCP servers."
            )

    def _model_id(self, prompt: Prompt) -> str:
        return re.sub(r"^(responses|chat)/", "", super()._model_id(prompt))

    def _body(self, prompt: Prompt, messages: list[Message]) -> dict[str, Any]:
        return with_options(self._api.body(self._model_id(prompt), prompt, messages), prompt.options)

    def require_credentials(self) -> None:
        self._connect()

    async def close(self) -> None:
        if self._owns_client and self._client:
            client, self._client = self._client, None
            await client.close()

    def _connect(self) -> openai.AsyncOpenAI:
        if self._client is None:
            key = os.environ.get("OPENAI_API_KEY", "").strip()
            if not key and not os.environ.get("OPENAI_BASE_URL"):
                raise FreewheelError(
                    f"{self.model} needs a key. Set OPENAI_API_KEY, or OPENAI_BASE_URL for your own server."
                )
            # The SDK insists on a key, which a local server ignores.
            self._client = openai.AsyncOpenAI(
                api_key=key or "none", max_retries=0, timeout=httpx2.Timeout(None, connect=10)
            )
        return self._client

    async def _events(self, model: str, body: dict[str, Any]) -> AsyncGenerator[Any, None]:
        try:
            stream = await self._connect().post(
                self._api.PATH,
                body=body,
                options={"security": {"bearer_auth": True}},
                cast_to=object,
                stream=True,
                stream_cls=openai.AsyncStream[object],
            )
            async with stream:
                async for chunk in stream:
                    yield chunk
        except openai.APIConnectionError as error:
            raise unreachable("OpenAI", "OPENAI_API_KEY", "OPENAI_BASE_URL", error) from error
        except openai.APIError as error:
            status = wait = None
            if isinstance(error, openai.APIStatusError):
                status, wait = error.status_code, wait_asked(error.response.headers)
            message = error.body.get("message") if isinstance(error.body, dict) else None
            raise failure(str(message or error), error.type, error.code, status, wait) from error
        except Exception as error:
            raise unreachable("OpenAI", "OPENAI_API_KEY", "OPENAI_BASE_URL", error) from error

    def _apply(self, event: Any, draft: Draft) -> None:
        self._api.apply(event, draft)
