"""What all providers share: `complete` for a session, and `generate` and `stream` for use without one."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import replace
from typing import Any, ClassVar, Protocol, Self

from freewheel.errors import AgentError, FreewheelError
from freewheel.log.messages import MEDIA, Messages
from freewheel.log.values import Message, Prompt, ToolSpec
from freewheel.providers.completion import Chunk, Completion
from freewheel.providers.draft import Draft, OnDelta
from freewheel.providers.faults import ModelError, Overfull
from freewheel.providers.images import with_images_fitted
from freewheel.providers.schemas import ProviderName, spec_for

SILENCE = 300.0
"""Generous, since a model that thinks, or reads a long prompt on a CPU, sends nothing meanwhile."""

_SCALING = ThreadPoolExecutor(2, "freewheel-images")
"""Off the loop, which has heartbeats to send, and few at a time, since a decoded photo is large."""


class HasSpec(Protocol):
    @property
    def spec(self) -> ToolSpec: ...


class Provider(ABC):
    name: ClassVar[ProviderName]
    server_tools: ClassVar[tuple[str, ...]] = ()

    def __init__(self, model: str, *, silence: float = SILENCE) -> None:
        named = model.startswith(f"{self.name}:") or (
            self.name == "anthropic" and model.startswith("claude-")
        )
        self.model = model if named else f"{self.name}:{model}"
        """As `provider_for` takes it."""
        self.silence = silence
        """The seconds without an event after which a stream is given up."""

    def body(self, prompt: Prompt, messages: list[Message]) -> dict[str, Any]:
        """The JSON that `complete` sends. It needs no key, and shares structure with `messages`."""
        return self._body(prompt, with_images_fitted(Messages.of(messages)))

    @abstractmethod
    def _body(self, prompt: Prompt, messages: Messages) -> dict[str, Any]: ...

    @abstractmethod
    def require_credentials(self) -> None:
        """Raise a `FreewheelError` that names the key, if it is missing."""

    @abstractmethod
    async def close(self) -> None:
        """Close the SDK's client, unless it was passed in."""

    @abstractmethod
    def _events(self, model: str, body: dict[str, Any]) -> AsyncGenerator[Any, None]:
        """Send one request and yield its events. The SDK's errors come out as `ModelError`."""

    @abstractmethod
    def _apply(self, event: Any, draft: Draft) -> None: ...

    def check(self, prompt: Prompt) -> None:
        """Raise an `AgentError` that names the tool which this provider can't express, if there is one."""
        for spec in prompt.tools:
            spec_for(spec, self.name)
        for name in prompt.server_tools:
            if name not in self.server_tools:
                raise AgentError(
                    f"{name} runs on Anthropic's servers, so {prompt.model} can't use it. "
                    f"Turn `web` off, or write tools/{name}.py to replace or disable it."
                )
        for tool, count in Counter([*(spec.name for spec in prompt.tools), *prompt.server_tools]).items():
            if count > 1:
                raise AgentError(f"{count} tools are named {tool!r}. Rename all but one.")

    async def complete(self, prompt: Prompt, messages: list[Message], on_delta: OnDelta) -> Completion:
        """Make one request, with no retry. Raises `ModelError`. Cancelling it closes the stream."""
        messages = Messages.of(messages)
        try:
            self.require_credentials()
            if "image" in messages.types:
                body = await asyncio.get_running_loop().run_in_executor(_SCALING, self.body, prompt, messages)
            else:
                body = self._body(prompt, messages)
        except FreewheelError as error:
            raise ModelError(str(error), "fatal") from error
        draft = Draft(self._model_id(prompt), on_delta)
        clock = asyncio.get_running_loop().time
        heard = clock()
        try:
            async with (
                asyncio.timeout(self.silence) as patience,
                aclosing(self._events(draft.model, body)) as events,
            ):
                async for event in events:
                    # Not on every token, since a new timer costs more than the token does.
                    if (now := clock()) - heard > self.silence / 100:
                        heard = now
                        patience.reschedule(now + self.silence)
                    self._apply(event, draft)
            if draft.stop is None:
                raise ModelError(f"The reply from {prompt.model} broke off before its end. Try again.")
            return draft.finish(draft.stop, messages.call_ids)
        except Overfull as error:
            if _only_new_files(messages):
                error.fault = "invalid"  # A summary would cost the conversation, and make no room.
            raise
        except TimeoutError:
            raise ModelError(f"{prompt.model} was silent for {self.silence:g} seconds. Try again.") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelError(
                f"The reply from {prompt.model} couldn't be read ({type(error).__name__}). "
                "If this repeats, check that the base URL leads to this provider's API."
            ) from error

    async def generate(
        self,
        messages: str | Sequence[Message],
        *,
        tools: Iterable[HasSpec | ToolSpec] = (),
        system: str = "",
        max_tokens: int = Prompt.model_fields["max_tokens"].default,
        **options: Any,
    ) -> Completion:
        """One reply. Tools are offered, not run. `options` go to the API as they are."""
        prompt = self._prompt(tools, system, max_tokens, options)
        return await self._ask(prompt, messages, lambda *_: None)

    async def stream(
        self,
        messages: str | Sequence[Message],
        *,
        tools: Iterable[HasSpec | ToolSpec] = (),
        system: str = "",
        max_tokens: int = Prompt.model_fields["max_tokens"].default,
        **options: Any,
    ) -> AsyncGenerator[Chunk | Completion, None]:
        """Like `generate`, but yields each `Chunk` as it arrives, and the `Completion` last."""
        prompt = self._prompt(tools, system, max_tokens, options)
        chunks: asyncio.Queue[Chunk | None] = asyncio.Queue()
        asking = asyncio.create_task(self._ask(prompt, messages, lambda *d: chunks.put_nowait(Chunk(*d))))
        asking.add_done_callback(lambda _: chunks.put_nowait(None))
        try:
            while chunk := await chunks.get():
                yield chunk
            yield asking.result()
        finally:
            asking.cancel()
            await asyncio.gather(asking, return_exceptions=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _model_id(self, prompt: Prompt) -> str:
        return prompt.model.removeprefix(f"{self.name}:")

    def _prompt(
        self, tools: Iterable[HasSpec | ToolSpec], system: str, max_tokens: int, options: dict[str, Any]
    ) -> Prompt:
        specs = [tool if isinstance(tool, ToolSpec) else tool.spec for tool in tools]
        prompt = Prompt(model=self.model, system=system, tools=specs, max_tokens=max_tokens, options=options)
        self.check(prompt)
        return prompt

    async def _ask(self, prompt: Prompt, given: str | Sequence[Message], on_delta: OnDelta) -> Completion:
        messages = _transcript(given)
        return replace(await self.complete(prompt, messages, on_delta), asked=messages)


def with_options(body: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """An option replaces our value of the same name, and None removes it."""
    return {name: value for name, value in {**body, **options}.items() if value is not None}


def _only_new_files(messages: list[Message]) -> bool:
    """Whether there are attachments, and all of them came after the model's last reply."""
    replied = max((place for place, m in enumerate(messages) if m["role"] == "assistant"), default=-1)
    with_files = (
        place
        for place, message in enumerate(messages)
        if any(block["type"] in MEDIA for block in message["content"])
    )
    return next(with_files, -1) > replied


def _transcript(given: str | Sequence[Message]) -> list[Message]:
    messages = []
    for index, message in enumerate(
        [{"role": "user", "content": given}] if isinstance(given, str) else given
    ):
        if not isinstance(message, dict) or message.get("role") not in ("user", "assistant"):
            raise FreewheelError(
                f'messages[{index}] must be a dict whose "role" is "user" or "assistant". '
                "A system prompt goes in system=."
            )
        content = message.get("content")
        if isinstance(content, str):
            content = [{"type": "text", "text": content}] if content.strip() else []
        if not content:
            raise FreewheelError(f"messages[{index}] is blank. Give it content, or leave it out.")
        messages.append({"role": message["role"], "content": content})
    if not messages:
        raise FreewheelError("There are no messages. Give a string, or at least one message.")
    return messages
