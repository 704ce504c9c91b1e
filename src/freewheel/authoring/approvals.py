"""Approvals: which calls wait for a person, who that is, and what they read."""

import inspect
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from freewheel.authoring.context import ToolContext
from freewheel.authoring.inputs import hint_of, is_context, signature_of
from freewheel.authoring.scope import settle
from freewheel.authoring.values import loggable, seconds, suggest
from freewheel.errors import AgentError
from freewheel.log.outcomes import SUMMARY_CHARACTERS, Gated

Predicate = Callable[..., bool | Awaitable[bool]]


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A tool's call waits for a person.

    `when` and `summary` may be sync or async, and may read state. Each names whichever of the tool's
    parameters it wants, and `ctx` for the `ToolContext`.
    """

    when: Predicate | None = None
    """Which calls need it. By default, all."""
    who: Literal["requester", "staff"] = "requester"
    deadline: timedelta | float = timedelta(days=7)
    """How long the request stays open before it counts as denied."""
    summary: Callable[..., str | Awaitable[str]] | str | None = None
    """What the person approves. If it reads differently once they have, they are asked again."""

    def __post_init__(self) -> None:
        if self.who not in ("requester", "staff"):
            raise AgentError(f'who={self.who!r} must be "requester" or "staff".')
        if self.when is not None and not callable(self.when):
            raise AgentError("when= must be a function. Leave it out to ask about every call.")
        seconds(self.deadline, "deadline")


ApprovalOption = bool | Predicate | Approval | None


def as_approval(option: ApprovalOption) -> Approval | None:
    if option is None or isinstance(option, Approval):
        return option
    if isinstance(option, bool):
        return Approval() if option else None
    if not callable(option):
        raise AgentError(f"approval={option!r} must be True, a function or an Approval(...).")
    return Approval(when=option)


class Gate:
    """An `Approval` fitted to one tool's parameters."""

    def __init__(self, approval: Approval, names: list[str]) -> None:
        self._approval = approval
        self._when = _Policy(approval.when, names, "when") if approval.when else None
        self._summary = _Policy(approval.summary, names, "summary") if callable(approval.summary) else None
        self.is_async = any(policy and policy.is_async for policy in (self._when, self._summary))

    def applies(self, values: dict[str, Any], ctx: ToolContext) -> bool:
        return self._when is None or bool(self._when(values, ctx))

    def request(
        self, tool: str, arguments: dict[str, Any], values: dict[str, Any], ctx: ToolContext
    ) -> Gated:
        approval = self._approval
        summary = (
            self._summary(values, ctx) if self._summary else approval.summary or _describe(tool, arguments)
        )
        if not isinstance(summary, str) or not summary.strip():
            raise TypeError("An approval's summary must return text.")
        return Gated(
            summary=loggable(summary, SUMMARY_CHARACTERS),
            who=approval.who,
            seconds=seconds(approval.deadline, "deadline"),
        )


class _Policy:
    """A function that takes, by name, some of a tool's parameters."""

    def __init__(self, fn: Callable[..., Any], names: list[str], role: str) -> None:
        self._fn = fn
        self.is_async = inspect.iscoroutinefunction(fn)
        self._wanted: list[str] = []
        self._contexts: list[str] = []
        for name, parameter in signature_of(fn).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self._wanted += names
            elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise AgentError(
                    f"The approval's {role}= gets its arguments by name, so it can't take `{parameter}`."
                )
            elif name in names:
                self._wanted.append(name)
            elif name == "ctx" or is_context(hint_of(fn, parameter)):
                self._contexts.append(name)
            elif parameter.default is parameter.empty:
                raise AgentError(
                    f"The approval's {role}= takes {name}, which isn't a parameter of the tool. "
                    + suggest(name, [*names, "ctx"])
                )

    def __call__(self, values: dict[str, Any], ctx: ToolContext) -> Any:
        wanted = {name: values[name] for name in self._wanted}
        return settle(self._fn(**wanted, **dict.fromkeys(self._contexts, ctx)))


def _describe(tool: str, arguments: dict[str, Any]) -> str:
    # Values stay quoted, so that one can't pass itself off as further arguments. Sorted, because the
    # summary is compared after the input has been through storage that may not keep its order.
    parts = [
        f"{name.replace('_', ' ')}: {json.dumps(value, ensure_ascii=False, sort_keys=True)}"
        for name, value in sorted(arguments.items())
    ]
    if sum(len(part) + 2 for part in parts) > (room := SUMMARY_CHARACTERS - 200):
        # Each is cut to its share, or a long one would push the others out of sight.
        parts = [loggable(part, max(room // len(parts) - 40, 40)) for part in parts]
    title = tool.replace("_", " ").replace("-", " ").strip().capitalize()
    return f"{title} ({', '.join(parts)})" if parts else title
