"""What stands between a trial and a tool's body. Validation and approvals happen as they always do."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from freewheel.authoring import Definition
from freewheel.authoring.approvals import Approval, Gate
from freewheel.authoring.context import ToolContext, ToolError
from freewheel.authoring.state import Slot
from freewheel.authoring.tools import Tool
from freewheel.evals.matching import mismatch
from freewheel.evals.names import means, members
from freewheel.evals.sandbox import SETUP
from freewheel.log.outcomes import Gated

_AS_GIVEN = "the model's arguments"


@dataclass
class Stub:
    tool: str
    output: Any
    input: Any
    error: str | None
    state: dict[Slot[Any], Any]
    summary: str | None
    used: bool = False

    def answer(self) -> Any:
        if self.error is not None:
            raise ToolError(self.error)
        for slot, value in self.state.items():
            slot.update(partial(lambda new, _: new, value))
        return self.output


class Stubs:
    def __init__(self, definition: Definition, allowed: list[str]) -> None:
        self.refusals: list[str] = []
        """Calls that would have changed the world."""
        self.crashes: list[str] = []
        """What tools raised, and where. The session's log has only the type."""
        self._definition, self._allowed = definition, allowed
        self._stubs: list[Stub] = []
        self._fresh: set[str] = set()
        self._lock = threading.Lock()
        for prefix, agent in members(definition):
            for name, tool in agent.tools.items():
                # A copy, since built-ins are shared by every agent in the process.
                agent.tools[name] = guarded = tool.named(name)
                guarded.inputs = _Guard(self, prefix + name, tool)
                guarded.gate = _StubbedGate(self, prefix + name, tool)

    def add(self, stub: Stub) -> None:
        """The first for a tool since the last input takes the place of its earlier ones."""
        with self._lock:
            if stub.tool not in self._fresh:
                self._stubs = [each for each in self._stubs if each.tool != stub.tool]
            self._fresh.add(stub.tool)
            self._stubs.append(stub)

    def next_input(self) -> None:
        self._fresh.clear()

    def fitting(self, path: str, arguments: dict[str, Any]) -> list[Stub]:
        return [
            each for each in self._stubs if means(each.tool, path) and not mismatch(each.input, arguments, "")
        ]

    def take(self, path: str, tool: Tool[..., Any], arguments: dict[str, Any]) -> Stub | None:
        """The next stub that fits, or the last again. None if the body should run."""
        with self._lock:
            if fitting := self.fitting(path, arguments):
                stub = next((each for each in fitting if not each.used), fitting[-1])
                stub.used = True
                return stub
        if tool.plan.changes_world and not any(means(name, path) for name in self._allowed):
            setup = self._definition.package.show(self._definition.directory / SETUP)
            self.refusals.append(
                f"{path} can change the world, so it wasn't run. Give it a result with "
                f'trial.stub("{path}", ...), or call sandbox.allow("{path}") in {setup}.'
            )
            raise ToolError("This tool is switched off in evals.")
        return None

    @contextmanager
    def watching(self, path: str) -> Iterator[None]:
        try:
            yield
        except ToolError:
            raise
        except Exception as error:
            blamed = self._definition.package.explain(error, self._definition.directory)
            self.crashes.append(f"{path} raised at {blamed}")
            raise


class _StubbedGate(Gate):
    """An approval's summary may look up what an earlier call would have made, had that not been stubbed."""

    def __init__(self, stubs: Stubs, path: str, tool: Tool[..., Any]) -> None:
        super().__init__(tool.approval or Approval(), tool.inputs.names)
        self._stubs, self._path = stubs, path

    def request(
        self, tool: str, arguments: dict[str, Any], values: dict[str, Any], ctx: ToolContext
    ) -> Gated:
        for stub in self._stubs.fitting(self._path, arguments):
            if stub.summary:
                gate = Gate(replace(self._approval, when=None, summary=stub.summary), [])
                return gate.request(tool, arguments, values, ctx)
        with self._stubs.watching(self._path):
            return super().request(tool, arguments, values, ctx)


class _Guard:
    """A tool's `Inputs`, which is where its body is called."""

    def __init__(self, stubs: Stubs, path: str, tool: Tool[..., Any]) -> None:
        self._stubs, self._path, self._tool = stubs, path, tool
        self.schema, self.names = tool.inputs.schema, tool.inputs.names

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._tool.inputs.validate(arguments) | {_AS_GIVEN: arguments}

    def call(self, fn: Callable[..., Any], values: dict[str, Any], ctx: ToolContext) -> Any:
        with self._stubs.watching(self._path):
            stub = self._stubs.take(self._path, self._tool, values[_AS_GIVEN])
            result = stub.answer() if stub else self._tool.inputs.call(fn, values, ctx)

        async def finish() -> Any:
            with self._stubs.watching(self._path):
                return result if stub else await result

        return finish() if self._tool.is_async else result
