"""How a slot or a resource, which is a module-level handle, finds the call that it is used in."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from freewheel.authoring.state import Drafts


@dataclass
class Scope:
    resources: Mapping[tuple[str, str], Any]
    """The open resources, by `Resource.key`."""
    drafts: "Drafts | None" = None
    wait: Callable[[Coroutine[Any, Any, Any]], Any] = asyncio.run
    """Runs a coroutine for sync code, and blocks until it is done."""


current: ContextVar[Scope | None] = ContextVar("freewheel_scope", default=None)


def settle(result: Any) -> Any:
    """From sync code, the result of calling an author's function, which may have been async."""
    if not inspect.isawaitable(result):
        return result
    scope = current.get() or Scope({})
    return scope.wait(_awaited(result))


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result
