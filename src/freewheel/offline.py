"""With no API key, an agent's own `offline.py` can play the model, through the stand-in and the real client."""

import inspect
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import anthropic
import structlog

from freewheel.authoring import Definition
from freewheel.errors import AgentError, FreewheelError
from freewheel.log.values import Message, Prompt
from freewheel.providers import Completion, ModelError, Provider, provider_for
from freewheel.providers.anthropic import Anthropic
from freewheel.providers.draft import OnDelta

if TYPE_CHECKING:
    from freewheel.testing import Conversation, StandIn
    from freewheel.testing.replies import Answer

log = structlog.get_logger("freewheel.offline")
_BROKEN = "offline_model_error"


class _OfflineProvider(Anthropic):
    def __init__(self, model: str, stand_in: "StandIn") -> None:
        # A proxy from the environment has no way to this machine's loopback.
        self._http = anthropic.DefaultAsyncHttpxClient(trust_env=False)
        client = anthropic.AsyncAnthropic(
            base_url=stand_in.url, api_key=stand_in.api_key, http_client=self._http
        )
        super().__init__(model, client=client)

    async def complete(self, prompt: Prompt, messages: list[Message], on_delta: OnDelta) -> Completion:
        # The stand-in answers to any name, and the log must not say that the agent's own model spoke.
        return replace(await super().complete(prompt, messages, on_delta), model="offline")

    async def close(self) -> None:
        await self._http.aclose()

    async def _events(self, model: str, body: dict[str, Any]) -> AsyncGenerator[Any, None]:
        try:
            async with aclosing(super()._events(model, body)) as events:
                async for event in events:
                    yield event
        except ModelError as error:
            # The usual message would blame Anthropic and the network for a mistake in a local file.
            cause = error.__cause__
            if isinstance(cause, anthropic.APIStatusError) and str(cause.type) == _BROKEN:
                raise ModelError(f"The offline model failed at {cause.api_message}", "fatal") from cause
            raise


class OfflineModel:
    """Pass it as `providers=` to `FreewheelPlugin`."""

    def __init__(self, stand_in: "StandIn", definition: Definition, reason: str) -> None:
        self.reason = reason
        """Which key is missing."""
        self._stand_in = stand_in
        self.load(definition)

    def __call__(self, model: str) -> Provider:
        return _OfflineProvider(model, self._stand_in)

    def load(self, definition: Definition) -> None:
        """Answer by this version's `offline.py` from now on."""
        from freewheel.testing import Failure

        file = definition.directory / "offline.py"
        shown = definition.package.show(file)
        module = definition.module("offline")
        if module is None:
            raise AgentError(f"{self.reason} There is no {shown} to play the model without one.")
        if not callable(getattr(module, "respond", None)):
            raise AgentError(f"{shown} has no function respond(conversation). Add one, or set an API key.")

        async def respond(conversation: "Conversation") -> "Answer":
            try:
                with definition.package.blame(file):
                    given = module.respond(conversation)
                    answer: Answer = await given if inspect.isawaitable(given) else given
                    _check(answer)
                    return answer
            except AgentError as error:
                log.exception("the offline model raised")
                return Failure(424, _BROKEN, str(error))

        self._stand_in.respond = respond


def _check(answer: object) -> None:
    from freewheel.testing import Failure, Reply

    if isinstance(answer, Reply | Failure):
        return
    for part in answer if isinstance(answer, list | tuple) else [answer]:
        if not (isinstance(part, str) or (isinstance(part, dict) and "type" in part)):
            raise AgentError(f"respond returned {part!r:.80}. Return text, call(...) or a list of them.")


@contextmanager
def offline_model(definition: Definition, reason: str | None = None) -> Iterator[OfflineModel | None]:
    """None if the agent has its keys. With neither those nor an `offline.py`, it raises `AgentError`.

    A `reason` chooses the offline model even so.
    """
    reason = reason or _missing_key(definition)
    if reason is None:
        yield None
        return
    from freewheel.testing import StandIn

    with StandIn(record=False) as stand_in:
        yield OfflineModel(stand_in, definition, reason)


def _missing_key(definition: Definition) -> str | None:
    for member in definition.family():
        provider = member.provider or provider_for(member.model)
        try:
            provider.require_credentials()
        except FreewheelError as error:
            return str(error)
    return None
