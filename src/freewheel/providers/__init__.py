"""Model providers, for use with or without an agent. All take and return Anthropic-shaped messages."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from freewheel.errors import AgentError
from freewheel.providers.completion import Chunk, Completion, ToolCall
from freewheel.providers.faults import ModelError
from freewheel.providers.provider import Provider

if TYPE_CHECKING:
    from freewheel.providers.anthropic import Anthropic
    from freewheel.providers.gemini import Gemini
    from freewheel.providers.openai import OpenAI

__all__ = [
    "Anthropic",
    "Chunk",
    "Completion",
    "Gemini",
    "ModelError",
    "OpenAI",
    "Provider",
    "ToolCall",
    "provider_for",
]

_CLASSES = {"anthropic": "Anthropic", "openai": "OpenAI", "gemini": "Gemini"}


def provider_for(model: str) -> Provider:
    """A new provider for `"claude-…"`, `"anthropic:…"`, `"openai:…"` or `"gemini:…"`. It needs no key yet."""
    return _load(provider_name(model))(model)


def provider_name(model: str) -> str:
    """Which provider takes a model's name. This imports no SDK."""
    prefix, _, name = ("anthropic", "", model) if model.startswith("claude-") else model.partition(":")
    if prefix not in _CLASSES or not name.strip():
        raise AgentError(
            f"The model {model!r} doesn't name a provider and a model. "
            'Write "claude-sonnet-5-6", "anthropic:NAME", "openai:NAME" or "gemini:NAME".'
        )
    return prefix


def _load(prefix: str) -> type[Provider]:
    # On demand, because each SDK takes about a second to import.
    try:
        module = import_module(f"{__name__}.{prefix}")
    except ModuleNotFoundError as error:
        remedy = (
            "Freewheel depends on it, so install Freewheel again."
            if prefix == "anthropic"
            else f'Install Freewheel with its "{prefix}" extra: in a checkout, pip install ".[{prefix}]".'
        )
        raise AgentError(
            f"{_CLASSES[prefix]} models need the package {error.name}, which isn't installed. {remedy}"
        ) from error
    provider: type[Provider] = getattr(module, _CLASSES[prefix])
    return provider


def __getattr__(name: str) -> Any:
    if name not in _CLASSES.values():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _load(name.lower())
