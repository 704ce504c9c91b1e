"""Hooks: functions that tell the outside world about a session's events."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

from freewheel.authoring.context import ToolContext
from freewheel.authoring.inputs import signature_of
from freewheel.authoring.values import suggest
from freewheel.errors import AgentError
from freewheel.log.events import OCCASIONS, Event

HookFunction = Callable[[Any, ToolContext], Any]


@dataclass(frozen=True)
class Hook:
    fn: HookFunction
    occasions: tuple[str, ...]

    def __call__(self, event: Event, ctx: ToolContext) -> Any:
        return self.fn(event, ctx)


def hook(*occasions: str) -> Callable[[HookFunction], Hook]:
    """Run `fn(event, ctx)` on these occasions or event types.

    A hook that fails is run again, so pass `ctx.idempotency_key` on to whatever it calls.
    """
    if not occasions or not all(isinstance(occasion, str) for occasion in occasions):
        raise AgentError(
            f'Say when the hook runs, as in @hook("reply"). Choose from: {", ".join(OCCASIONS)}.'
        )
    types = [event.model_fields["type"].default for event in get_args(get_args(Event)[0])]
    known = [*OCCASIONS, *(name for name in types if name != "hook.ran")]
    for occasion in occasions:
        if occasion == "hook.ran":
            raise AgentError("A hook can't run on hook.ran: it would set itself off for ever.")
        if occasion == "session.forked":
            raise AgentError("A hook can't run on session.forked: a fork runs no hooks.")
        if occasion not in known:
            raise AgentError(f"A hook can't run on {occasion!r}. {suggest(occasion, known)}")

    def decorate(fn: HookFunction) -> Hook:
        try:
            signature_of(fn).bind("event", "ctx")
        except TypeError:
            raise AgentError("A hook takes two parameters: (event, ctx).") from None
        return Hook(fn, tuple(dict.fromkeys(occasions)))

    return decorate
