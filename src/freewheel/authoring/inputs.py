"""A tool's input: its schema from the signature, and the model's arguments validated against it."""

import inspect
import sys
from collections.abc import Callable
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Protocol, Union, get_args, get_origin, get_type_hints

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from freewheel.authoring.context import ToolContext, ToolError
from freewheel.authoring.values import parse_exactly
from freewheel.errors import AgentError
from freewheel.log.inputs import explain

INVALID = "Invalid arguments, so the tool didn't run."
NO_TOOL = "There is no tool"


class Inputs(Protocol):
    schema: dict[str, Any]
    names: list[str]
    """What an approval can ask for by name."""

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A value for each of `names`. Raises `InvalidArguments`."""

    def call(self, fn: Callable[..., Any], values: dict[str, Any], ctx: ToolContext) -> Any: ...


class InvalidArguments(ToolError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"{INVALID} {reason}")


class _Untitled(GenerateJsonSchema):
    """Generated titles only repeat the names, and cost tokens on every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    """The input of a Python function: its parameters, or the fields of its one pydantic model."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._contexts: list[str] = []
        declared: dict[str, tuple[Any, Any]] = {}
        for name, parameter in signature_of(fn).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise AgentError(
                    f"A model passes arguments by name, so `{parameter}` must be a plain parameter."
                )
            if parameter.annotation is parameter.empty:
                example = "ToolContext" if name == "ctx" else "str"
                raise AgentError(
                    f"The parameter {name} has no type. Write, for example, `{name}: {example}`."
                )
            hint = hint_of(fn, parameter)
            if is_context(hint):
                self._contexts.append(name)
            else:
                declared[name] = (hint, ... if parameter.default is parameter.empty else parameter.default)
        self._parameters = list(declared)
        hints = [hint for hint, _ in declared.values()]
        self._whole = self._parameters[0] if len(hints) == 1 and _is_model(hints[0]) else None
        try:
            model = hints[0] if self._whole else _model_of(declared)
            self._adapter: TypeAdapter[Any] = TypeAdapter(model)
            self.schema = _object_schema(self._adapter)
        except PydanticUserError as error:
            raise AgentError(
                "A parameter has a type that a model can't write as JSON. Use plain types, enums, "
                f"dataclasses or pydantic models. ({error.message.splitlines()[0].split('. ')[0]})"
            ) from error
        self._attributes = dict(
            zip(model.model_fields if self._whole else declared, model.model_fields, strict=True)
        )
        self.names = list(dict.fromkeys([*self._parameters, *self._attributes]))

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            parsed = parse_exactly(self._adapter, to_json(arguments))
        except ValidationError as error:
            known = ", ".join(self.schema["properties"]) or "none"
            raise InvalidArguments(f"{explain(error)}. Its parameters are: {known}.") from None
        values = {name: getattr(parsed, attribute) for name, attribute in self._attributes.items()}
        return values | {self._whole: parsed} if self._whole else values

    def call(self, fn: Callable[..., Any], values: dict[str, Any], ctx: ToolContext) -> Any:
        return fn(**{name: values[name] for name in self._parameters}, **dict.fromkeys(self._contexts, ctx))


def signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    """From Python 3.14 an unquoted annotation may name what only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(fn, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn)


def hint_of(fn: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """One parameter's type. The others, and the return type, may exist only for a type checker."""
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return get_type_hints(holder, getattr(inspect.unwrap(fn), "__globals__", {}), include_extras=True)[
            "hint"
        ]
    except NameError as error:
        raise AgentError(
            f"The type of {parameter.name} is missing ({error}). Import or define it above the function."
        ) from error


def is_context(hint: Any) -> bool:
    return hint is ToolContext or (get_origin(hint) in (Union, UnionType) and ToolContext in get_args(hint))


def _is_model(hint: Any) -> bool:
    return inspect.isclass(hint) and issubclass(hint, BaseModel) and not hint.__pydantic_root_model__


def _model_of(declared: dict[str, tuple[Any, Any]]) -> type[BaseModel]:
    # Under aliases, since a parameter may have a name that pydantic keeps for itself, such as `json`.
    fields: dict[str, Any] = {
        f"parameter {name}": (Annotated[_described(hint), Field(alias=name)], default)
        for name, (hint, default) in declared.items()
    }
    return create_model("Input", __config__=ConfigDict(extra="forbid"), **fields)


def _described(hint: Any) -> Any:
    """Pydantic passes over the text in `Annotated[int, "How many"]`, which the author means the model to read."""
    if get_origin(hint) is not Annotated:
        return hint
    base, *marks = get_args(hint)
    return Annotated[base, *(Field(description=mark) if isinstance(mark, str) else mark for mark in marks)]


def _object_schema(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    schema = adapter.json_schema(schema_generator=_Untitled)
    definitions = schema.get("$defs", {})
    if "$ref" in schema:
        # A recursive model's root is a reference, and the APIs want an object there.
        schema |= definitions[schema.pop("$ref").rpartition("/")[2]]
    for part in (schema, *definitions.values()):
        part.pop("title", None)
    return schema
