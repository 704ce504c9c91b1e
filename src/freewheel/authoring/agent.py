"""An agent's settings, as written in `agent.py`."""

from datetime import timedelta, tzinfo
from typing import Annotated, Any, Protocol, Self, runtime_checkable
from zoneinfo import ZoneInfo

from pydantic import (
    ConfigDict,
    Field,
    JsonValue,
    ModelWrapValidatorHandler,
    ValidationError,
    field_validator,
    model_validator,
)

from freewheel.authoring.values import seconds, suggest
from freewheel.errors import AgentError
from freewheel.log.inputs import explain
from freewheel.log.values import Limits, Prompt

_IN_FILES = {
    "instructions": "Write them in instructions.md.",
    "system_prompt": "Write it in instructions.md.",
    **{
        name: f"Put each in {name}/, where it is found." for name in ("tools", "skills", "hooks", "subagents")
    },
}
"""What other frameworks take as arguments."""


@runtime_checkable
class HasModel(Protocol):
    """A provider, as far as an agent's definition cares."""

    @property
    def model(self) -> str: ...


class Agent(Limits):
    """Write `agent = Agent(...)` in `agent.py`. It also takes each field of `Limits`."""

    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True, frozen=True)

    model: Annotated[str, Field(min_length=1)] | HasModel = "claude-sonnet-5-6"
    """An id, such as `openai:gpt-5`, or a provider. A subagent that names none has its parent's."""
    name: Annotated[str, Field(min_length=1, max_length=128)] | None = None
    """By default, the directory's."""
    description: str | None = None
    """When a parent should delegate to this agent. A subagent must have one."""
    max_tokens: int = Prompt.model_fields["max_tokens"].default
    """The longest reply in one step."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Further parameters, passed to the provider's API as they are."""
    web: bool = False
    """Turns on the built-ins `web_search` and `web_fetch`."""
    timezone: str = "UTC"
    """An IANA name. It decides today's date, and what the time of a follow-up means."""
    idle_timeout: float | timedelta | None = None  # type: ignore[assignment]

    @property
    def limits(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Limits.model_fields})

    @property
    def zone(self) -> tzinfo:
        return ZoneInfo(self.timezone)

    @field_validator("idle_timeout")
    @classmethod
    def _in_seconds(cls, value: float | timedelta | None) -> float | None:
        return None if value is None else seconds(value, "idle_timeout")

    @model_validator(mode="wrap")
    @classmethod
    def _explained(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        for name in given if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                advice = _IN_FILES.get(name) or suggest(name, list(cls.model_fields))
                raise AgentError(f"Agent has no setting {name}. {advice}")
        try:
            agent = validate(given)
        except ValidationError as error:
            raise AgentError(f"Agent has a wrong setting. {explain(error)}.") from None
        for name, value in agent:
            if type(value) is int and value < 1:
                raise AgentError(f"Agent's {name}={value} must be at least 1.")
        try:
            _ = agent.zone
        except (KeyError, ValueError, OSError):
            raise AgentError(
                f'timezone={agent.timezone!r} is unknown. Use an IANA name, such as "Europe/Paris".'
            ) from None
        return agent
