"""`freewheel info`."""

import re
from collections.abc import Iterator
from json import dumps
from typing import TYPE_CHECKING, Any

from freewheel.cli.options import AGENT, AgentDir, Json
from freewheel.cli.output import print_json, print_text, prints_aside
from freewheel.terminal import brief

if TYPE_CHECKING:
    from freewheel.authoring import Definition
    from freewheel.authoring.tools import Tool

_IN_SIGNATURE = {"type", "description", "default", "title", "anyOf", "enum", "$ref", "items", "format"}


async def info(*, agent: AgentDir = AGENT, connect: bool = False, json: Json = False) -> None:
    """Show an agent.

    Args:
        connect: Open the agent as a worker does, so that its MCP servers' tools are listed too.
    """
    from freewheel import logs
    from freewheel.authoring import load_agent
    from freewheel.settings import load_settings

    load_settings()
    logs.configure("warning", messages=True)
    with prints_aside(json):
        definition = load_agent(agent)
        _check_models(definition)
        if connect:
            from freewheel.authoring.runtime import Runtime

            async with Runtime(definition):
                facts = _facts(definition)
        else:
            facts = _facts(definition)
    if json:
        print_json(facts)
    else:
        print_text("\n".join(_lines(facts)))


def _check_models(definition: "Definition") -> None:
    from freewheel.providers import provider_name

    for member in definition.family():
        with member.package.blame(member.directory / "agent.py"):
            provider_name(member.model)


def _facts(definition: "Definition") -> dict[str, Any]:
    return {
        "name": definition.name,
        "directory": str(definition.directory),
        "model": definition.model,
        "timezone": definition.config.timezone,
        "limits": definition.config.limits.model_dump(),
        "tools": {name: _tool(tool) for name, tool in sorted(definition.tools.items())},
        "builtins": definition.builtins,
        "slots": {
            name: {"type": _type_name(slot.type), "version": slot.version}
            for name, slot in definition.slots.items()
        },
        "skills": {name: skill.description for name, skill in definition.skills.items()},
        "hooks": definition.profile.hooks,
        "connections": list(definition.connections),
        "subagents": {name: _facts(child) for name, child in definition.subagents.items()},
    }


def _tool(tool: "Tool[..., Any]") -> dict[str, Any]:
    return {
        "description": tool.description,
        **tool.plan.model_dump(),
        "approval": tool.approval.who if tool.approval else None,
        "input_schema": tool.json_schema,
    }


def _type_name(kind: Any) -> str:
    return kind.__name__ if type(kind) is type else re.sub(r"<class '|'>|(\w+\.)+", "", str(kind))


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    yield f"{facts['name']}  ({facts['directory']})"
    yield f"Model: {facts['model']}"
    yield f"Time zone: {facts['timezone']}"
    yield "Limits: " + ", ".join(f"{name}={value}" for name, value in facts["limits"].items() if value)
    width = max(map(len, facts["builtins"]))
    sections = {
        "Tools": [
            text
            for name, tool in facts["tools"].items()
            for text in _tool_lines(name, tool, name in facts["subagents"])
        ],
        "Built-ins": [f"{name:<{width}}  {standing}" for name, standing in facts["builtins"].items()],
        "State": [f"{name}: {s['type']}, version {s['version']}" for name, s in facts["slots"].items()],
        "Skills": [f"{name}: {brief(description)}" for name, description in facts["skills"].items()],
        "Hooks": [f"{name}: on {', '.join(occasions)}" for name, occasions in facts["hooks"].items()],
        "MCP servers (--connect lists their tools)": facts["connections"],
        **{f"Subagent {name}": list(_lines(child)) for name, child in facts["subagents"].items()},
    }
    for title, body in sections.items():
        if body:
            yield from ("", title, *(f"  {text}".rstrip() for text in body))


def _tool_lines(name: str, tool: dict[str, Any], subagent: bool) -> Iterator[str]:
    traits = [
        tool["effect"],
        tool["inline"] and "inline",
        tool["approval"] and f"approval: {tool['approval']}",
    ]
    yield f"{name}  [{'subagent' if subagent else ', '.join(filter(None, traits))}]"
    yield f"    {brief(tool['description'])}"
    schema = tool["input_schema"]
    yield from (f"    {text}" for text in _fields(schema))
    for title, nested in schema.get("$defs", {}).items():
        yield f"    where {title} is {_type(nested)}"
        yield from (f"      {text}" for text in _fields(nested))


def _fields(schema: dict[str, Any]) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        field = field if isinstance(field, dict) else {}
        text = f"- {name}: {_type(field)}"
        if name not in schema.get("required", ()):
            text += f" = {dumps(field['default'])}" if "default" in field else ", optional"
        if rest := {key: value for key, value in field.items() if key not in _IN_SIGNATURE}:
            text += f" {brief(rest)}"
        yield f"{text}  {brief(field.get('description', ''))}"


def _type(schema: Any) -> str:
    match schema:
        case {"$ref": str(reference)}:
            return reference.rpartition("/")[2]
        case {"enum": values}:
            return " | ".join(map(dumps, values))
        case {"anyOf": options}:
            return " | ".join(map(_type, options))
        case {"items": items}:
            return f"array of ({_type(items)})"
        case {"type": kind, "format": form}:
            return f"{kind} ({form})"
        case {"type": kind}:
            return " | ".join(kind) if isinstance(kind, list) else str(kind)
    return "any"
