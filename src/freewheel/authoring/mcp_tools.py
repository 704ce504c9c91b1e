"""An MCP server's tools, as tools of an agent."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from mcp import MCPError, types
from pydantic import ValidationError
from pydantic_core import to_json
from referencing import Registry

from freewheel.authoring import builtins
from freewheel.authoring.approvals import as_approval
from freewheel.authoring.connections import MCPServer
from freewheel.authoring.context import ToolContext, ToolError
from freewheel.authoring.definition import Definition
from freewheel.authoring.inputs import InvalidArguments
from freewheel.authoring.mcp_link import CONNECT_TIMEOUT, Link, Unreachable, cause_of
from freewheel.authoring.tools import Tool, check_name
from freewheel.authoring.values import loggable, seconds, suggest
from freewheel.errors import AgentError
from freewheel.log.inputs import MAX_PROBLEMS
from freewheel.log.values import Plan

_AS_GIVEN = "arguments as given"


@asynccontextmanager
async def connect(agent: Definition, name: str) -> AsyncIterator[None]:
    """While it is open, the connection's tools are among the agent's."""
    server = agent.connections[name]
    link = Link(name, server, agent.directory)
    own = agent.tools
    try:
        tools = dict(own)
        for listed in _chosen(server, await _list_tools(link)):
            try:
                tool = _as_tool(listed, name, server, link)
                if tool.name in tools or tool.name in builtins.NAMES:
                    raise AgentError(f"There is already a tool named {tool.name}.")
            except AgentError as error:
                raise AgentError(
                    f"The server's tool {listed.name!r} can't be used. {error} Or leave it out with allow=."
                ) from error
            tools[tool.name] = tool
        agent.tools = dict(sorted(tools.items()))
        yield
    finally:
        agent.tools = own
        await link.close()


async def _list_tools(link: Link) -> dict[str, types.Tool]:
    try:
        client = await link.client()
    except Unreachable as error:
        raise AgentError(
            f"The MCP server can't be reached ({error.cause}). Check its command or URL, and its credentials."
        ) from None
    tools: dict[str, types.Tool] = {}
    cursor, asked = None, set[str | None]()
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT):
            # An empty cursor is a cursor. A server that means the end by it starts again, and so repeats one.
            while cursor not in asked:
                asked.add(cursor)
                page = await client.list_tools(cursor=cursor)
                tools |= {tool.name: tool for tool in page.tools}
                cursor = page.next_cursor
    except (MCPError, ValidationError, TimeoutError) as error:
        if cursor != "":  # Or else it refuses its own.
            raise AgentError(
                f"The MCP server didn't list its tools ({cause_of(error)}). Check that it has some, and that "
                "the credentials allow them."
            ) from None
    return tools


def _chosen(server: MCPServer, listed: dict[str, types.Tool]) -> list[types.Tool]:
    # A misspelt name under approval= would otherwise leave a tool unguarded.
    for argument in ("allow", "effects", "approval"):
        names = getattr(server, argument)
        for name in names if names and (argument == "allow" or isinstance(names, Mapping)) else ():
            if name not in listed:
                raise AgentError(
                    f"{argument}= names {name}, which the server lacks. {suggest(name, list(listed))}"
                )
    return [tool for name, tool in listed.items() if server.allow is None or name in server.allow]


def _as_tool(listed: types.Tool, connection: str, server: MCPServer, link: Link) -> Tool[..., Any]:
    effects, approval = server.effects, server.approval
    plan = Plan(
        effect=effects.get(listed.name, "at_most_once") if isinstance(effects, Mapping) else effects,
        timeout=seconds(server.timeout, "timeout"),
    )

    async def call(arguments: dict[str, Any]) -> Any:
        return _output(await link.call(listed.name, arguments, once=plan.effect == "at_most_once"))

    name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{connection}_{listed.name}")
    check_name(name)
    tool = Tool(
        call,
        name=name,
        description=(listed.description or "").strip() or listed.title or listed.name,
        plan=plan,
        inputs=_Schema(listed.input_schema),
        approval=as_approval(approval.get(listed.name) if isinstance(approval, Mapping) else approval),
    )
    tool.spec_for("anthropic")  # Raises if no API would take the schema.
    return tool


def _output(result: types.CallToolResult) -> Any:
    text = "\n".join(_text(block) for block in result.content)
    if result.is_error:
        raise ToolError(
            text or (to_json(result.structured_content).decode() if result.structured_content else "")
        )
    return text if result.structured_content is None else result.structured_content


def _text(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ResourceLink():
            return f"{block.name}: {block.uri}"
    return f"[{block.type} content was left out]"


class _Schema:
    """Input that is described by a server's JSON Schema."""

    def __init__(self, schema: dict[str, Any]) -> None:
        kind = validator_for(schema, default=Draft202012Validator)
        try:
            kind.check_schema(schema)
        except SchemaError as error:
            raise AgentError(f"Its schema is invalid: {error.message}.") from None
        self.schema = schema
        properties = schema.get("properties", {})
        self.names = list(properties)
        self._defaults = {
            name: part.get("default") if isinstance(part, dict) else None for name, part in properties.items()
        }
        closed = {"additionalProperties": False, **schema} if "properties" in schema else schema
        # An empty registry, or a `$ref` could make the worker fetch a URL of the server's choosing.
        self._validator = kind(closed, registry=Registry())

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if errors := list(self._validator.iter_errors(arguments))[:MAX_PROBLEMS]:
            found = (
                f"{error.json_path.removeprefix('$.')}: {loggable(error.message, 300)}" for error in errors
            )
            raise InvalidArguments("; ".join(found))
        return self._defaults | arguments | {_AS_GIVEN: arguments}

    def call(self, fn: Callable[..., Any], values: dict[str, Any], ctx: ToolContext) -> Any:
        return fn(values[_AS_GIVEN])
