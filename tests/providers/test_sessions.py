"""Durable sessions on each provider."""

import os

import pytest

from freewheel import tool
from freewheel.providers import provider_for
from freewheel.testing import Reply, call, thinking

from ..conftest import log_of
from .conftest import APIS, only

PRICE = '''
    from freewheel import tool

    @tool(effect="read")
    def price(service: str) -> dict:
        """The price of a service."""
        return {"price": "$55.00"}
'''


def agent(model, **more):
    arguments = ", ".join(f"{name}={value!r}" for name, value in {"model": model, **more}.items())
    return {"agent.py": f"from freewheel import Agent\nagent = Agent({arguments})", "tools/price.py": PRICE}


def quote(conversation):
    if conversation.results:
        return f"{conversation.results[0].json['price']}, after {len(conversation.messages)} messages."
    return [thinking(), {**call("price", service=conversation.user_text), "id": "call_0"}]


@only("openai", "responses", "gemini")
async def test_a_session_calls_tools_retries_and_survives_a_restart(world, api):
    api.server.respond = quote
    api.server.script(Reply("Half a reply", fault="cut"))
    await world.start(agent(api.provider.model), providers=provider_for)
    session = world.session()
    turn = await session.ask("bleed")
    assert (turn.text, turn.calls[0].input) == ("$55.00, after 3 messages.", {"service": "bleed"})
    assert [event.fault for event in await log_of(session, "step.failed")] == ["transient"]
    await world.restart(providers=provider_for)
    assert (await session.ask("again")).text == "$55.00, after 7 messages."


async def test_a_session_changes_provider_between_turns(world, serve):
    await world.connect()
    session = world.session()
    for number, name in enumerate([*APIS, "anthropic"]):
        async with serve(name) as api:
            api.server.respond = quote
            await world.restart(agent(api.provider.model), providers=provider_for)
            assert (await session.ask("bleed")).text == f"$55.00, after {4 * number + 3} messages."
            assert len(api.server.requests) == 2


@pytest.fixture
def real_model(no_keys, monkeypatch):
    if not os.getenv("TEST_MODEL_URL"):
        pytest.skip("TEST_MODEL_URL doesn't name an OpenAI-compatible server")
    monkeypatch.setenv("OPENAI_BASE_URL", os.environ["TEST_MODEL_URL"])
    return "openai:" + os.getenv("TEST_MODEL", "default")


async def test_a_session_chats_across_a_restart_on_a_real_server(real_model, world):
    files = agent(real_model, max_tokens=200, max_steps=4, options={"temperature": 0})
    await world.start(files, providers=provider_for)
    session = world.session()
    first = await session.ask("What is the capital of France?")
    await world.restart(providers=provider_for)
    second = await session.ask("What is the capital of Italy?")
    assert (first.status, second.status) == ("completed", "completed")
    assert "Paris" in first.text and "Rome" in second.text
    assert [bool(step.usage.output) for step in await log_of(session, "step.completed")] == [True, True]


async def test_a_real_server_makes_a_call_and_takes_its_result(real_model):
    @tool(effect="read")
    def price(service: str) -> str:
        """The price of a service."""
        return "$55.00"

    settings = {"tools": [price], "max_tokens": 60, "temperature": 0}
    async with provider_for(real_model) as provider:
        question = "Call the price tool for service brake bleed."
        reply = await provider.generate(question, tool_choice="required", **settings)
        assert [(made.name, made.input) for made in reply.calls] == [("price", {"service": "brake bleed"})]
        after = await provider.generate(reply.followed_by(reply.calls[0].result("$55.00")), **settings)
    assert after.usage.total - after.usage.output > reply.usage.total
