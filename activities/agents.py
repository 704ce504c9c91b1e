"""The agent that a worker runs, opened, with its providers and prompts. It can be replaced while calls are running."""

import asyncio
import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from freewheel.authoring.definition import Definition
from freewheel.authoring.runtime import Runtime
from freewheel.log.transcript import GUIDE
from freewheel.log.values import Profile, Prompt
from freewheel.providers import Provider, provider_for

ProviderFor = Callable[[str], Provider]


@dataclass
class Brief:
    """What one agent sends to the model."""

    definition: Definition
    profile: Profile
    prompt: Prompt
    digest: str
    provider: Provider


def prompt_of(definition: Definition, model: str | None = None, instructions: str | None = None) -> Prompt:
    prompt = definition.prompt(instructions)
    return prompt.model_copy(update={"model": model or prompt.model, "system": f"{prompt.system}\n\n{GUIDE}"})


class OpenAgent:
    def __init__(self, runtime: Runtime, providers: ProviderFor | None) -> None:
        self.runtime = runtime
        self.users = 0
        self.stack = AsyncExitStack()
        self._replacement = providers
        self._providers: dict[str, Provider] = {}
        self._briefs: dict[str, Brief] = {}

    def brief(self, agent: str, model: str | None = None, instructions: str | None = None) -> Brief:
        """Raises `KeyError` for a subagent that has gone."""
        if model or instructions is not None:
            return self.brief_of(self.runtime.agent(agent), model, instructions)
        if agent not in self._briefs:
            self._briefs[agent] = self.brief_of(self.runtime.agent(agent))
        return self._briefs[agent]

    def brief_of(
        self, definition: Definition, model: str | None = None, instructions: str | None = None
    ) -> Brief:
        prompt = prompt_of(definition, model, instructions)
        digest = hashlib.sha256(prompt.model_dump_json().encode()).hexdigest()[:12]
        own = None if model or self._replacement else definition.provider
        return Brief(definition, definition.profile, prompt, digest, own or self._provider(prompt.model))

    def _provider(self, model: str) -> Provider:
        if model not in self._providers:
            provider = self._providers[model] = (self._replacement or provider_for)(model)
            self.stack.push_async_callback(provider.close)
        return self._providers[model]

    async def close_when_unused(self) -> None:
        while self.users:
            await asyncio.sleep(0.2)
        await self.stack.aclose()


class Agents:
    def __init__(self, resources: Mapping[Any, Any] | None, providers: ProviderFor | None) -> None:
        self._resources = resources
        self._providers = providers
        self._current: OpenAgent | None = None
        self._retiring: dict[OpenAgent, asyncio.Task[None]] = {}

    async def open(self, definition: Definition) -> None:
        """Make this the agent that new activities get. If it can't be opened, the one before it stays."""
        opened = OpenAgent(Runtime(definition, resources=self._resources), self._providers)
        async with opened.stack:
            await opened.stack.enter_async_context(opened.runtime)
            for member in definition.family():
                brief = opened.brief_of(member)
                brief.provider.require_credentials()
                brief.provider.check(brief.prompt)
            opened.stack = opened.stack.pop_all()
        if old := self._current:
            self._retiring[old] = asyncio.create_task(old.close_when_unused())
            self._retiring[old].add_done_callback(lambda _: self._retiring.pop(old))
        self._current = opened

    async def close(self) -> None:
        for opened in [*self._retiring, *filter(None, [self._current])]:
            await opened.stack.aclose()
        for task in list(self._retiring.values()):
            task.cancel()
        self._current = None

    @contextmanager
    def use(self) -> Iterator[OpenAgent]:
        opened = self._current
        assert opened
        opened.users += 1
        try:
            yield opened
        finally:
            opened.users -= 1
