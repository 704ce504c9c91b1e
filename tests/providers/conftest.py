import base64
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

from freewheel.log.values import Prompt, ToolSpec
from freewheel.providers import ModelError, Provider, provider_for
from freewheel.testing import StandIn
from freewheel.testing.scripted import ScriptedModel

from .gemini_stand_in import GeminiStandIn
from .openai_stand_in import OpenAIStandIn, file_block
from .responses_stand_in import ResponsesStandIn

APIS = {
    "anthropic": ("claude-sonnet-5-6", StandIn),
    "openai": ("openai:gpt-5", OpenAIStandIn),
    "responses": ("openai:gpt-6-sol", ResponsesStandIn),
    "gemini": ("gemini:gemini-3.8-flash", GeminiStandIn),
}
QUOTE = ToolSpec(
    name="quote",
    description="The price of a service.",
    input_schema={"type": "object", "properties": {"service": {"type": "string"}}},
)
PNG = file_block("image/png", base64.b64encode(b"\x89PNG\r\n\x1a\n\xfb\xff\xfe").decode())
PDF = file_block("application/pdf", base64.b64encode(b"%PDF-1.7").decode())


def text(words):
    return {"type": "text", "text": words}


def user(*content):
    return {"role": "user", "content": [text(part) if isinstance(part, str) else part for part in content]}


def assistant(*content):
    return {**user(*content), "role": "assistant"}


@dataclass
class Api:
    provider: Provider
    server: ScriptedModel

    def prompt(self, **fields):
        return Prompt(model=self.provider.model, **fields)

    async def answer(self, reply):
        self.server.script(reply)
        return await self.provider.generate("Hello", tools=[QUOTE])

    async def failure(self, reply="Hi"):
        with pytest.raises(ModelError) as raised:
            await self.answer(reply)
        return raised.value


@pytest.fixture
def no_keys(monkeypatch, tmp_path):
    for prefix in ("ANTHROPIC", "OPENAI", "GEMINI", "GOOGLE"):
        for name in ("API_KEY", "AUTH_TOKEN", "BASE_URL", "PROFILE", "CONFIG_DIR"):
            monkeypatch.delenv(f"{prefix}_{name}", raising=False)
    # Anthropic's SDK also looks for a profile on disk.
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)


@pytest.fixture
def serve(no_keys, monkeypatch):
    @asynccontextmanager
    async def serve(name):
        model, stand_in = APIS[name]
        with stand_in() as server:
            for variable, value in server.env.items():
                monkeypatch.setenv(variable, value)
            async with provider_for(model) as provider:
                yield Api(provider, server)
        assert server.rejected == []

    return serve


@pytest.fixture(params=APIS)
async def api(request, serve):
    async with serve(request.param) as api:
        yield api


def only(*names):
    return pytest.mark.parametrize("api", names, indirect=True)
