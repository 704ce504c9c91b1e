"""The tools that every agent has. Their descriptions are short, since each is sent on every request."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from freewheel.authoring.agent import Agent
from freewheel.authoring.context import ToolContext, ToolError
from freewheel.authoring.scope import settle
from freewheel.authoring.skills import Skill
from freewheel.authoring.tools import Tool, tool
from freewheel.authoring.values import suggest
from freewheel.log.outcomes import Ask, Delegate, FollowUp, HandOff

SERVER_TOOLS: tuple[Literal["web_search", "web_fetch"], ...] = ("web_search", "web_fetch")
NAMES = ("ask_question", "hand_off", "follow_up", "load_skill", *SERVER_TOOLS)
FURTHEST = timedelta(days=3650)

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]


def builtin_tools(config: Agent, skills: Mapping[str, Skill], *, root: bool) -> list[Tool[..., Any]]:
    """Those that are on, apart from the provider's own."""
    tools: list[Tool[..., Any]] = [ask_question]
    if root:
        tools += [hand_off, _follow_up(config.zone)]
    if skills:
        tools.append(_load_skill(skills))
    return tools


@tool(effect="read", inline=True)
def ask_question(question: Text, choices: Annotated[tuple[Text, ...], Field(max_length=20)] = ()) -> Ask:
    """Ask the user something that you need answered to go on. With choices, the answer is one of them."""
    return Ask(question=question, choices=list(dict.fromkeys(choices)))


@tool(effect="read", inline=True)
def hand_off(reason: Text) -> HandOff:
    """Pass the conversation to staff, when the user asks for a person or you can't help."""
    return HandOff(reason=reason)


def _follow_up(zone: tzinfo) -> Tool[..., FollowUp]:
    # Not a read: those run together, and a list could overtake the cancel before it.
    @tool(effect="state", inline=True)
    def follow_up(
        action: Literal["set", "list", "cancel"],
        at: Annotated[str, Field(description="Local time, as YYYY-MM-DDTHH:MM")] = "",
        minutes: Annotated[float, Field(description="From now")] = 0,
        note: str = "",
        id: str = "",
    ) -> FollowUp:
        """Timers that wake you later. set takes a note, and at or minutes; cancel takes an id."""
        if action == "cancel" and not id:
            raise ToolError("Give the id of the follow-up to cancel. The list action shows them.")
        if action != "set":
            return FollowUp(action=action, id=id or None)
        if not 0 < len(note.strip()) <= 4000:
            raise ToolError(
                "Give a note, of up to 4000 characters, that says what to do when the time comes."
            )
        return FollowUp(action="set", due=_due(at, minutes, zone), note=note.strip())

    return follow_up


def _due(at: str, minutes: float, zone: tzinfo) -> datetime:
    if bool(at) == bool(minutes):
        raise ToolError("Give either at or minutes.")
    now = datetime.now(UTC)
    try:
        if at and len(at) <= len("YYYY-MM-DD"):
            raise ValueError("A bare date would mean midnight.")
        due = datetime.fromisoformat(at) if at else now + timedelta(minutes=minutes)
        due = due.replace(tzinfo=due.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ToolError("That isn't a time. Give at as YYYY-MM-DDTHH:MM, or minutes from now.") from None
    if not now < due <= now + FURTHEST:
        fault = "has passed" if due <= now else "is more than ten years away"
        raise ToolError(f"That time {fault}. It is now {now.astimezone(zone):%A %Y-%m-%dT%H:%M} ({zone}).")
    return due


def _load_skill(skills: Mapping[str, Skill]) -> Tool[..., str]:
    @tool(effect="read", inline=True)
    def load_skill(name: str, ctx: ToolContext) -> str:
        """Read one of the skills that your instructions list."""
        if name not in skills:
            raise ToolError(f"There is no skill {name}. {suggest(name, sorted(skills))}")
        playbook = settle(skills[name](ctx))
        if playbook is not None and not isinstance(playbook, str):
            raise TypeError(f"The skill {name} must return text or None.")
        return playbook or "This skill has nothing for this user. Go on without it."

    return load_skill


def delegation(name: str, description: str) -> Tool[..., Delegate]:
    """A subagent, as its parent sees it."""

    @tool(effect="read", inline=True, kind="subagent", name=name, description=description)
    def delegate(
        task: Annotated[str, Field(description="All that it needs to know: it can't see this conversation.")],
    ) -> Delegate:
        if not task.strip():
            raise ToolError("The task is blank. Say what the subagent should do.")
        return Delegate(agent=name, task=task)

    return delegate
