import asyncio
from datetime import date
from enum import Enum
from typing import Annotated

import jsonschema
import pytest
import structlog
from pydantic import BaseModel, Field
from structlog.testing import capture_logs

from freewheel import Caller, ToolContext, define_state, resource, tool
from freewheel.errors import FreewheelError
from freewheel.log.outcomes import Raised
from freewheel.testing import tool_session


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Part(BaseModel):
    name: str
    parts: list["Part"] = []


@tool(effect="read")
def order(
    ctx: ToolContext,
    counts: dict[str, int],
    part: Part,
    when: date | int,
    size: Size = Size.SMALL,
    json: Annotated[str, Field(description="A name that pydantic uses")] = "",
):
    """Orders parts."""


@tool
def build(part: Part):
    """Builds it."""
    return part.name


TREE = {"name": "wheel", "parts": [{"name": "hub", "parts": []}]}


@pytest.mark.parametrize("provider", ["anthropic", "openai", "gemini"])
@pytest.mark.parametrize(
    ("subject", "valid"),
    [(order, {"counts": {"a": 1}, "part": TREE, "when": "2030-01-01", "size": "large"}), (build, TREE)],
)
def test_each_providers_schema_takes_valid_input_only(provider, subject, valid):
    spec = subject.spec_for(provider)
    schema = spec.get("input_schema") or spec.get("parametersJsonSchema") or spec["function"]["parameters"]
    assert schema["type"] == "object"
    jsonschema.validate(valid, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({}, schema)


def test_the_schema_hides_the_context_and_keeps_descriptions():
    properties = order.json_schema["properties"]
    assert list(properties) == ["counts", "part", "when", "size", "json"]
    assert properties["json"] == {"type": "string", "default": "", "description": "A name that pydantic uses"}


def test_a_tool_is_still_a_plain_function():
    assert build(Part(name="fork")) == "fork"
    assert (build.name, build.description, build.plan.effect) == ("build", "Builds it.", "at_most_once")


ECHO = """
    from datetime import date
    class Bike(BaseModel):
        make: str
    @tool
    def t(day: date, ctx: ToolContext, bike: Bike | None = None):
        "Echoes."
        ids = [ctx.session_id, ctx.turn_id, ctx.agent_name, ctx.caller.id, ctx.idempotency_key]
        return [day.year, bike, *ids]
"""


async def test_a_tool_gets_typed_input_and_its_context(start, call):
    runtime = await start({"tools/t.py": ECHO})
    outcome = await runtime.run(
        call("t", {"day": "2030-05-06", "bike": {"make": "Surly"}}, caller=Caller(id="ann"))
    )
    assert outcome.output.value == [2030, {"make": "Surly"}, "s1", 2, "agent", "ann", "key"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({}, "day: Field required"),
        ({"day": "soon"}, "day: Input should be a valid date"),
        ({"day": "2030-05-06", "ctx": {}}, "ctx: no such field"),
        ({"day": "2030-05-06", "bike": {"make": "a", "colour": "b"}}, "bike.colour: no such field"),
        (["2030-05-06"], "JSON object"),
    ],
)
async def test_invalid_arguments_are_explained_to_the_model(start, call, arguments, complaint):
    outcome = await (await start({"tools/t.py": ECHO})).run(call("t", arguments))
    assert "didn't run" in outcome.error and complaint in outcome.error


async def test_one_model_is_the_whole_input_also_with_postponed_annotations(start, call):
    source = b"""from __future__ import annotations
from pydantic import BaseModel
from freewheel import ToolContext, tool
class Bike(BaseModel, extra="allow"):
    make: str
@tool
async def t(bike: Bike, ctx: ToolContext) -> OnlyForTypeCheckers:
    "Echoes."
    return bike
"""
    outcome = await (await start({"tools/t.py": source})).run(call("t", {"make": "Surly", "year": 2012}))
    assert outcome.output.value == {"make": "Surly", "year": 2012}


async def test_a_tool_or_subagent_that_has_gone_is_an_error_for_the_model(start, call):
    runtime = await start({})
    assert "Did you mean hand_off?" in (await runtime.run(call("handoff"))).error
    assert "no longer exists" in (await runtime.run(call("t", agent="gone"))).error


@pytest.mark.parametrize("keyword", ["def", "async def"])
@pytest.mark.parametrize(
    "error", ["ValueError", "SystemExit", "KeyboardInterrupt", "StopIteration", "asyncio.CancelledError"]
)
async def test_the_model_learns_only_an_exceptions_type(start, call, keyword, error):
    runtime = await start(
        {"tools/t.py": f'@tool\n{keyword} t():\n    "Fails."\n    raise {error}("hunter2")'}
    )
    with capture_logs() as logs:
        outcome = await runtime.run(call("t"))
    name = "RuntimeError" if (keyword, error) == ("async def", "StopIteration") else error.rpartition(".")[2]
    assert outcome == Raised(error=f"The tool raised {name}.")
    assert (logs[0]["call"], type(logs[0]["exc_info"]).__name__) == ("c3", name)


async def test_a_tool_error_chooses_its_message_and_retry(start, call):
    source = '@tool\ndef t():\n    "Fails."\n    raise ToolError("Busy \\ud800", retryable=True)'
    assert await (await start({"tools/t.py": source})).run(call("t")) == Raised(
        error="Busy ?", retryable=True
    )


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("object()", "isn't JSON"),
        ("b'\\xff'", "UTF-8"),
        ("'\\ud800'", "UTF-8"),
        ("__import__('json').loads('[' * 70 + ']' * 70)", "64 deep"),
        ("'x' * 2**26", "larger than 64 MiB"),
    ],
)
async def test_a_result_that_cannot_be_kept_is_an_error(start, call, value, complaint):
    runtime = await start({"tools/t.py": f'@tool\ndef t():\n    "Returns."\n    return {value}'})
    outcome = await runtime.run(call("t"))
    assert "ran to its end" in outcome.error and complaint in outcome.error


async def test_a_tool_is_unit_tested_without_a_server():
    basket = define_state("basket", list[str])

    @resource
    def prices():
        yield {}

    @tool(effect="state")
    async def add(item: str, ctx: ToolContext):
        """Adds an item."""
        await asyncio.sleep(0)
        basket.update(lambda items: [*items, item])
        return ctx.caller.id, prices.get()[item]

    with tool_session(
        state={basket: ["tube"]}, resources={prices: {"bell": 9}}, caller=Caller(id="ann")
    ) as s:
        assert await add("bell", s.ctx) == ("ann", 9)
    assert s.state(basket) == ["tube", "bell"]
    with pytest.raises(FreewheelError, match="outside a tool"):
        basket.get()
    with pytest.raises(FreewheelError, match="prices isn't open"):
        prices.get()


def test_plain_text_in_annotated_describes_the_parameter():
    @tool
    def lend(days: Annotated[int, "How long", Field(gt=0)]):
        """Lend a bike."""

    days = lend.json_schema["properties"]["days"]
    assert days == {"type": "integer", "description": "How long", "exclusiveMinimum": 0}


def test_a_tools_logger_names_the_call_as_the_workers_does():
    with tool_session() as session, structlog.testing.capture_logs() as lines:
        session.ctx.log.info("priced")
    assert lines[0].keys() - {"event", "log_level"} == {"agent", "session", "turn", "call", "attempt"}
