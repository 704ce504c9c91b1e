"""State slots: typed values that live as long as a session, and change only together with a tool's result."""

import builtins
import copy
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import Any, Generic, TypeVar, Union, cast, get_args, get_origin, overload

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json

from freewheel.authoring import scope
from freewheel.authoring.values import MIB, Unfit, parse_exactly, plain
from freewheel.errors import AgentError, FreewheelError
from freewheel.log.inputs import explain
from freewheel.log.values import SlotValue

T = TypeVar("T")
Migration = Callable[[Any, int], Any]
MAX_SLOT_BYTES = 16 * MIB
_UNSET: Any = object()


class StateError(FreewheelError):
    """A slot can't be read or written. The message is for the author, and `brief` for the model."""

    def __init__(self, brief: str, detail: str) -> None:
        super().__init__(f"{brief} {detail}")
        self.brief = brief


def _first_value(name: str, type: Any) -> Any:
    if get_origin(type) not in (Union, UnionType):
        return type
    if NoneType not in get_args(type):
        raise AgentError(f"Slot {name} may hold several types. Pass initial= to define_state.")
    return None


class Slot(Generic[T]):
    """A handle on one value per session. `define_state` makes it."""

    def __init__(
        self,
        name: str,
        type: Any,
        initial: Any,
        version: int,
        migrate: Migration | None,
        public: bool,
        module: str,
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[\w.:-]{1,128}", name):
            raise AgentError(f"{name!r} can't name a slot. Use up to 128 letters, digits and any of _.:-")
        if not isinstance(version, int) or version < 1:
            raise AgentError(f"The version of slot {name} must be a whole number, from 1.")
        if isinstance(type, dict | list | set | str | int | float | BaseModel | None):
            raise AgentError(
                f"Slot {name} takes a type, such as a pydantic model or dict[str, int]. A first value goes in initial=."
            )
        if migrate and version == 1:
            raise AgentError(f"Slot {name} has a migration that would never run. Give it version=2.")
        self.name, self.type, self.version, self.module = name, type, version, module
        self.public = public
        self._initial = _first_value(name, type) if initial is _UNSET else initial
        self._migrate = migrate
        try:
            self._adapter: TypeAdapter[T] = TypeAdapter(type)
        except PydanticUserError as error:
            raise AgentError(f"Slot {name} needs a type that pydantic can store, not {type!r}.") from error
        if "_serialize_secret" in repr(self._adapter.core_schema):
            raise AgentError(
                f"Slot {name} has a Secret type, which pydantic would save as asterisks. Use a plain type, "
                "and FREEWHEEL_ENCRYPTION_KEYS to protect it."
            )

    def __repr__(self) -> str:
        return f"<slot {self.name}>"

    def get(self) -> T:
        """This session's value. Changes made to it in place are saved, like those of `update`."""
        return cast(T, self._drafts().get(self))

    def update(self, change: Callable[[T], T | None]) -> T:
        """Replace the value with `change(value)`, and return it. `change` may instead edit its argument."""
        return cast(T, self._drafts().update(self, change))

    def initial(self) -> T:
        """The value in a session that has never written the slot."""
        try:
            value = self._initial() if callable(self._initial) else self._initial
            return self._load(self.dump(value))
        except (TypeError, ValueError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise StateError(
                f"The state {self.name} has no valid first value.",
                f"Give every field a default, or pass initial= to define_state ({cause}).",
            ) from error

    def parse(self, value: Any, version: int | None = None) -> T:
        """A stored JSON value as the slot's type, migrated if `version` is an older one."""
        brief = f"The saved state {self.name} can't be read, and was left as it is."
        if version is not None and version > self.version:
            detail = f"It has version {version}, and this code only {self.version}. Deploy the newer agent."
            raise StateError(brief, detail)
        if version is not None and version < self.version and self._migrate:
            try:
                data = self.dump(self._migrate(copy.deepcopy(value), version))
            except Exception as error:
                detail = f"Its migration from version {version} raised {type(error).__name__}."
                raise StateError(brief, detail) from error
            advice = f"Mend its migration from version {version}."
        else:
            data = to_json(value)
            advice = "Give new fields defaults, or raise version= and pass migrate= to define_state."
        try:
            return self._load(data)
        except ValidationError as error:
            raise StateError(brief, f"It doesn't fit the type ({explain(error)}). {advice}") from None

    def store(self, value: Any) -> SlotValue:
        """A typed or plain value, validated, as a session keeps it."""
        try:
            data = self.dump(self._load(self.dump(value)))
            return SlotValue(value=plain(data, MAX_SLOT_BYTES), version=self.version)
        except (ValidationError, Unfit) as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise StateError(
                f"The state {self.name} wasn't saved.", f"The value is refused: {cause}."
            ) from None

    def dump(self, value: Any) -> bytes:
        try:
            return self._adapter.dump_json(value, by_alias=False, round_trip=True, warnings=False)
        except (PydanticSerializationError, UnicodeError) as error:
            raise StateError(f"The state {self.name} wasn't saved.", "The value isn't JSON.") from error

    def _load(self, data: bytes) -> T:
        return cast(T, parse_exactly(self._adapter, data, by_name=True))

    def _drafts(self) -> "Drafts":
        active = scope.current.get()
        if active is None or active.drafts is None:
            raise StateError(
                f"The state {self.name} was used outside a tool.",
                "It belongs to a session: read it with `await session.state(slot)`, "
                "or in a test use `freewheel.testing.tool_session()`.",
            )
        return active.drafts


@overload
def define_state(
    name: str,
    type: builtins.type[T],
    *,
    initial: T | Callable[[], T] = ...,
    version: int = 1,
    migrate: Migration | None = None,
    public: bool = False,
) -> Slot[T]: ...
@overload
def define_state(
    name: str,
    type: Any,
    *,
    initial: Any = ...,
    version: int = 1,
    migrate: Migration | None = None,
    public: bool = False,
) -> Slot[Any]: ...
def define_state(
    name: str,
    type: Any,
    *,
    initial: Any = _UNSET,
    version: int = 1,
    migrate: Migration | None = None,
    public: bool = False,
) -> Slot[Any]:
    """Declare a slot of any type that pydantic can validate.

    `initial` is a value or a function that gives one; by default it is `type()`, or None for `X | None`.
    When the type changes in a way that defaults don't cover, raise `version` and pass
    `migrate(stored_json, stored_version)`. Over HTTP, customers can read the slot only if it is `public`.
    """
    return Slot(name, type, initial, version, migrate, public, sys._getframe(1).f_globals.get("__name__", ""))


@dataclass
class _Draft:
    slot: Slot[Any]
    value: Any
    """What `get` hands out."""
    clean: bytes
    """`value` as it was before the tool could touch it."""
    pending: SlotValue | None = None
    replaced: list[tuple[Any, bytes]] = field(default_factory=list)
    """Values from before each `update`. An edit to one of them would go nowhere."""


class Drafts:
    """One call's view of the state. What it was given is never changed; `writes` says what should be."""

    def __init__(self, stored: Mapping[str, SlotValue], *, writable: bool) -> None:
        self._stored = stored
        self._writable = writable
        self._by_slot: dict[str, _Draft] = {}

    def get(self, slot: Slot[Any]) -> Any:
        return self._draft(slot).value

    def update(self, slot: Slot[Any], change: Callable[[Any], Any]) -> Any:
        self._require_writable(slot)
        draft = self._draft(slot)
        before = slot.dump(draft.value)
        # A copy, so that a `change` which fails half-way leaves nothing behind.
        argument = slot.parse(from_json(before))
        result = change(argument)
        if result is None and (slot.dump(argument) != before or not _accepts_none(slot)):
            result = argument
        draft.pending = slot.store(result)
        draft.replaced.append((draft.value, slot.dump(draft.value)))
        draft.value = slot.parse(draft.pending.value)
        draft.clean = slot.dump(draft.value)
        return draft.value

    def writes(self) -> dict[str, SlotValue]:
        """The slots that have changed."""
        changed = {}
        for name, draft in self._by_slot.items():
            slot, pending = draft.slot, draft.pending
            if any(slot.dump(value) != data for value, data in draft.replaced):
                raise StateError(
                    f"The state {name} wasn't saved.",
                    "The tool edited a value that update() had replaced. Call get() again after update().",
                )
            if slot.dump(draft.value) != draft.clean:
                self._require_writable(slot)
                pending = slot.store(draft.value)
            if pending is not None and pending != self._stored.get(name):
                changed[name] = pending
        return changed

    def _draft(self, slot: Slot[Any]) -> _Draft:
        if slot.name not in self._by_slot:
            stored = self._stored.get(slot.name)
            value = slot.initial() if stored is None else slot.parse(stored.value, stored.version)
            draft = _Draft(slot, value, slot.dump(value))
            # A first value that can't be made again, such as a random id, has to be kept.
            if stored is None and self._writable and slot.dump(slot.initial()) != draft.clean:
                draft.pending = slot.store(value)
            self._by_slot[slot.name] = draft
        draft = self._by_slot[slot.name]
        if draft.slot is not slot:
            raise StateError(
                f"The state {slot.name} is defined twice.",
                f"Keep one define_state call, and import it relatively ({draft.slot.module}, {slot.module}).",
            )
        return draft

    def _require_writable(self, slot: Slot[Any]) -> None:
        if not self._writable:
            raise StateError(
                f"The state {slot.name} wasn't saved.",
                'Approvals, skills and tools with effect="read" can only read it. Declare effect="state".',
            )


def _accepts_none(slot: Slot[Any]) -> bool:
    with suppress(StateError):
        slot.parse(None)
        return True
    return False
