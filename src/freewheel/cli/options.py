"""The options that commands share. Write `agent: AgentDir = AGENT`, `json: Json = False`, `who: Who = NOBODY`."""

import getpass
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from freewheel.errors import FreewheelError

if TYPE_CHECKING:
    from freewheel.log.values import Caller

AGENT = Path("agent")
AgentDir = Annotated[Path, Parameter(name="--agent", help="The agent's directory.")]
Json = Annotated[bool, Parameter(name="--json", negative=(), help="Print JSON.")]
Port = Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))]
SessionId = Annotated[str, Parameter(help="The session's id.")]


@Parameter(name="*", group="Who is acting")
@dataclass(frozen=True, kw_only=True)
class Who:
    id: Annotated[str | None, Parameter(name="--as", help="The caller's id.")] = None
    role: Annotated[str | None, Parameter(help="The caller's role, such as customer or staff.")] = None
    attribute: Annotated[
        tuple[str, ...],
        Parameter(help="NAME=VALUE, such as tier=member. May be repeated.", show_default=False),
    ] = ()

    def caller(self, id: str | None = None, role: str = "customer") -> "Caller | None":
        """None if no option names one. `id` and `role` are defaults, and so for staff is the login name."""
        role = self.role or role
        if self.id is not None:
            id = self.id
        elif id is None and role in ("staff", "system"):
            id = _login_name()
        if id is None:
            if self.role or self.attribute:
                raise FreewheelError("--role and --attribute describe a caller. Name one with --as ID.")
            return None
        return make_caller(id, role, self.attribute)


@Parameter(name="*", group="Whose session it is, if this begins it")
@dataclass(frozen=True, kw_only=True)
class Whose:
    owner: Annotated[
        str | None, Parameter(help="The owner's id. By default the caller's, unless that is staff.")
    ] = None
    owner_attribute: Annotated[
        tuple[str, ...], Parameter(help="NAME=VALUE. May be repeated.", show_default=False)
    ] = ()

    def given(self, caller: "Caller | None") -> "Caller | None":
        if self.owner is not None:
            return make_caller(self.owner, "customer", self.owner_attribute)
        if self.owner_attribute:
            raise FreewheelError("--owner-attribute describes an owner. Name one with --owner ID.")
        return None if caller is None or caller.is_staff else caller


NOBODY = Who()
NOBODYS = Whose()


def make_caller(id: str, role: str, attributes: tuple[str, ...]) -> "Caller":
    from pydantic import ValidationError

    from freewheel.log.inputs import explain
    from freewheel.log.values import Caller

    try:
        return Caller(id=id, role=role, attributes=dict(map(_attribute, attributes)))
    except ValidationError as error:
        raise FreewheelError(f"The caller isn't valid. {explain(error)}.") from None


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # As in a container that runs under a bare uid.
        raise FreewheelError("There is no login name to act under. Say who you are with --as ID.") from None


def _attribute(pair: str) -> tuple[str, str | bool]:
    name, equals, value = pair.partition("=")
    if not name or not equals:
        raise FreewheelError(f"The attribute {pair!r} should be NAME=VALUE, such as tier=member.")
    # As a string, "false" would be true to any policy that tests it.
    return name, {"true": True, "false": False}.get(value, value)
