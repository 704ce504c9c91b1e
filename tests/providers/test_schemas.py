import copy
from enum import Enum
from typing import Annotated, Any, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, TypeAdapter

from freewheel.errors import AgentError
from freewheel.log.values import Prompt, ToolSpec
from freewheel.providers import provider_for
from freewheel.providers.schemas import spec_for
from freewheel.testing import call

from .conftest import APIS, QUOTE


class Size(Enum):
    ROAD = "700c"
    TRAIL = "29"


class Rim(BaseModel):
    kind: Literal["rim"]


class Disc(BaseModel):
    kind: Literal["disc"]
    rotor: int


class Part(BaseModel):
    name: str
    parts: list["Part"] = []


class Order(BaseModel):
    counts: dict[str, int]
    anything: Any = None
    note: str | int = "none"
    size: Size = Field(Size.ROAD, description="The wheel's.")
    brake: Annotated[Rim | Disc, Field(discriminator="kind")] | None = None
    gears: tuple[int, int] = (2, 11)
    frame: Part | None = None
    discriminator: dict[str, str] = {"const": "a default, not a schema"}


class Chain(BaseModel):
    link: "Chain | None"


FULL = {
    "counts": {"spokes": 32},
    "anything": [{"a": None}],
    "note": 3,
    "size": "29",
    "brake": {"kind": "disc", "rotor": 160},
    "gears": [1, 12],
    "frame": {"name": "frame", "parts": [{"name": "fork"}]},
}
WRONG = {
    "counts": {"spokes": "many"},
    "note": [],
    "size": "26",
    "brake": {"kind": "coaster"},
    "gears": [1],
    "frame": {"name": "frame", "parts": [{}]},
    "discriminator": 1,
}


def spec(kind, name="order"):
    return ToolSpec(name=name, description="Order it.", input_schema=TypeAdapter(kind).json_schema())


async def schema_received(api, tool, arguments):
    seen = []
    api.server.respond = lambda c: (
        seen.append(c.body["tools"][0]["input_schema"]) or call(tool.name, **arguments)
    )
    assert (await api.provider.generate("Go", tools=[tool])).calls[0].input == arguments
    Draft202012Validator.check_schema(seen[0])
    return Draft202012Validator(seen[0])


async def test_valid_input_validates_against_what_the_api_receives_and_invalid_does_not(api):
    tool = spec(Order)
    before = copy.deepcopy(tool.input_schema)
    validator = await schema_received(api, tool, FULL)
    assert validator.is_valid(FULL) and validator.is_valid({"counts": {}})
    assert [name for name, value in WRONG.items() if validator.is_valid({**FULL, name: value})] == []
    assert validator.schema["properties"]["discriminator"] == before["properties"]["discriminator"]
    assert tool.input_schema == before


async def test_a_recursive_model_can_be_the_whole_input(api):
    validator = await schema_received(api, spec(Part), FULL["frame"])
    assert validator.is_valid(FULL["frame"]) and not validator.is_valid(WRONG["frame"])


async def test_a_tool_can_take_nothing(api):
    tool = ToolSpec(name="ping", description="Ping.", input_schema={"type": "object"})
    assert (await schema_received(api, tool, {})).is_valid({})


@pytest.mark.parametrize("provider", APIS)
@pytest.mark.parametrize("tool", [spec(Rim | Disc), spec(list[int]), spec(Rim, "order now")])
def test_what_no_api_takes_is_refused_by_name(provider, tool):
    model = APIS[provider][0]
    with pytest.raises(AgentError, match=tool.name):
        provider_for(model).check(Prompt(model=model, tools=[QUOTE, tool]))


@pytest.mark.parametrize(
    ("provider", "tool"),
    [
        ("gemini", spec(Chain)),
        ("gemini", spec(Rim, "2nd")),
        ("openai", spec(Rim, "x" * 65)),
        (
            "openai",
            QUOTE.model_copy(update={"input_schema": {"type": "object", "items": {"$ref": "#/gone"}}}),
        ),
    ],
)
def test_what_one_api_cannot_express_is_refused_only_for_it(provider, tool):
    with pytest.raises(AgentError, match=tool.name):
        spec_for(tool, provider)
    assert spec_for(tool, "anthropic")["name"] == tool.name


@pytest.mark.parametrize("model", ["openai:gpt-5", "gemini:gemini-3.8-flash"])
def test_server_tools_are_refused_by_name_elsewhere(model):
    with pytest.raises(AgentError, match="web_fetch"):
        provider_for(model).check(Prompt(model=model, server_tools=["web_fetch"]))


def test_two_tools_of_one_name_are_refused():
    with pytest.raises(AgentError, match="quote"):
        provider_for("claude-sonnet-5-6").check(Prompt(model="claude-sonnet-5-6", tools=[QUOTE, QUOTE]))


def test_more_tools_than_openai_takes_are_refused_but_not_for_another_server(monkeypatch):
    model, tools = "openai:gpt-5", [QUOTE.model_copy(update={"name": f"tool_{n}"}) for n in range(129)]
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    provider_for(model).check(Prompt(model=model, tools=tools[:128]))
    with pytest.raises(AgentError, match="at most 128 tools, and would be given 129"):
        provider_for(model).check(Prompt(model=model, tools=tools))
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:11434/v1")
    provider_for(model).check(Prompt(model=model, tools=tools))
