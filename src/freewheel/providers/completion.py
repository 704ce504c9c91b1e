"""A model's reply: whole, and in pieces."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_json

from freewheel.log.events import text_of
from freewheel.log.values import Block, Message, Usage

DeltaKind = Literal["text", "tool_input"]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    input: dict[str, Any]
    broken: bool = False
    """The arguments were cut off or weren't a JSON object, so `input` is empty. Don't run it."""

    def result(self, output: Any, *, is_error: bool = False) -> Block:
        """The block that answers this call. Anything but a string is sent as JSON."""
        content = output if isinstance(output, str) and output else to_json(output).decode()
        return {"type": "tool_result", "tool_use_id": self.id, "content": content, "is_error": is_error}


@dataclass(frozen=True)
class Completion:
    blocks: list[Block]
    """Safe to log, and to send back to any provider."""
    stop: str
    """Why the reply ended, in Anthropic's terms: `"end_turn"`, `"tool_use"`, `"max_tokens"` and so on."""
    usage: Usage
    model: str
    """The model that answered, as the API names it."""
    broken: list[str] = field(default_factory=list)
    """The ids of the calls that must not run."""
    asked: list[Message] = field(default_factory=list, repr=False)
    """What `generate` or `stream` was given."""

    @property
    def text(self) -> str:
        return text_of(self.blocks)

    @property
    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(block["id"], block["name"], block["input"], block["id"] in self.broken)
            for block in self.blocks
            if block["type"] == "tool_use"
        ]

    def followed_by(self, *content: str | Block) -> list[Message]:
        """The messages for the next request: the conversation, this reply, then tool results or more text."""
        blocks = [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
        latest = {"assistant": self.blocks, "user": blocks}
        return [*self.asked, *({"role": role, "content": said} for role, said in latest.items() if said)]


@dataclass(frozen=True)
class Chunk:
    """New text in one block of a reply: words, or the JSON arguments of a call to `tool`."""

    index: int
    kind: DeltaKind
    tool: str | None
    text: str
