"""A session held in memory, and what can be worked out from its log alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic_core import from_json
from temporalio.api.history.v1 import History

from freewheel.errors import FreewheelError
from freewheel.log import events as e
from freewheel.log.calls import Call, fold_call
from freewheel.log.standing import Standing
from freewheel.log.transcript import Transcript, blobs_shown
from freewheel.log.values import Blob, Message, Prompt, SlotValue, Stored
from freewheel.providers import provider_for


class RecordingError(FreewheelError):
    """A file can't be read as a session, or a recording lacks what was asked of it."""


@dataclass
class ModelRequest:
    """What one step sent to the model."""

    step: int
    """The `seq` of its `step.started` event."""
    prompt: Prompt
    messages: list[Message]
    verified: bool | None
    """Whether it has the digest that the step recorded. None for a step that didn't complete, and so has none."""

    @cached_property
    def body(self) -> dict[str, Any]:
        """The JSON for the provider's API."""
        return provider_for(self.prompt.model).body(self.prompt, self.messages)


@dataclass
class Recording:
    session_id: str
    events: list[e.Event] = field(default_factory=list)
    blobs: dict[str, bytes] = field(default_factory=dict)
    children: dict[str, "Recording"] = field(default_factory=dict)
    """Its subagents' sessions, by id."""
    runs: list[History] = field(default_factory=list)
    """Temporal's histories, oldest first and decrypted."""
    gaps: list[str] = field(default_factory=list)
    """What is missing from it, in words."""
    start: Standing | None = None
    """Where the session stood when its only run began, if the events before that run are missing."""

    @property
    def first(self) -> int:
        return self.events[0].seq if self.events else 1

    @property
    def head(self) -> int:
        return self.events[-1].seq if self.events else 0

    def family(self) -> Iterator["Recording"]:
        """This session and every subagent's under it."""
        yield self
        for child in self.children.values():
            yield from child.family()

    def until(self, seq: int) -> list[e.Event]:
        """The events up to `seq` and with it."""
        if not self.first <= seq <= self.head:
            held = f"Its events are {self.first} to {self.head}." if self.events else "It has no events yet."
            raise RecordingError(f"The session {self.session_id} has no event {seq}. {held}")
        return self.events[: seq - self.first + 1]

    def value(self, stored: Stored) -> Any:
        """A value from an event. One whose blob is missing comes as `{"$blob": ...}`."""
        if stored.blob is None:
            return stored.value
        data = self.blobs.get(stored.blob.key)
        return {"$blob": stored.blob.model_dump()} if data is None else from_json(data)

    def call(self, call_id: str) -> Call | None:
        """As it stood in the end, with all of its output."""
        calls: dict[str, Call] = {}
        for event in self.events:
            fold_call(calls, event)
        return self.filled(calls[call_id]) if call_id in calls else None

    def filled(self, call: Call) -> Call:
        """A call, with its output even if that is in a blob."""
        return call.model_copy(update={"output": self.value(Stored(blob=call.blob))}) if call.blob else call

    def standing_at(self, seq: int) -> Standing:
        """All that was open just after an event."""
        standing = self.start.model_copy(deep=True) if self.start else Standing()
        if seq < standing.seq:
            raise RecordingError(
                f"This history knows the state only from event {standing.seq} on. For an earlier point, "
                "open the session itself, or a file from `freewheel sessions export`."
            )
        for event in self.until(seq):
            if event.seq > standing.seq:
                standing.apply(event)
        return standing

    def slots_at(self, seq: int) -> dict[str, SlotValue]:
        slots = self.standing_at(seq).slots.items()
        return {name: SlotValue(value=self.value(slot), version=slot.version) for name, slot in slots}

    def state_at(self, seq: int) -> dict[str, Any]:
        """Every slot that had been written, just after an event."""
        return {name: slot.value for name, slot in self.slots_at(seq).items()}

    def transcript_at(self, seq: int) -> Transcript:
        transcript = Transcript()
        for event in self.until(seq):
            transcript.apply(event, self.blobs)
        return transcript

    def request_at(self, seq: int) -> ModelRequest | None:
        """The request of the last step to start at or before `seq`. None if none had."""
        step = next((event.seq for event in reversed(self.until(seq)) if event.type == "step.started"), None)
        if step is None:
            return None
        prompt = next(
            (event for event in reversed(self.until(step)) if isinstance(event, e.PromptChanged)), None
        )
        # A new prompt is logged when its step reports back.
        news = self._outcome_of(step)
        changed = next((event for event in news if isinstance(event, e.PromptChanged)), None)
        done = next((event for event in news if isinstance(event, e.StepCompleted)), None)
        prompt = changed or prompt
        if self.first > 1 or any(blob.key not in self.blobs for blob in blobs_of([prompt] if prompt else [])):
            raise RecordingError(
                f"The request of step {step} depends on events or blobs that this recording lacks. "
                "Open the session itself, or a file from `freewheel sessions export`."
            )
        if prompt is None:
            raise RecordingError(f"Step {step} never reported back, so its prompt wasn't recorded.")
        messages = self.transcript_at(step).messages(thinking=changed is None)
        verified = done.request == messages.digest(prompt.digest) if done else None
        return ModelRequest(step, Prompt.model_validate(self.value(prompt.prompt)), messages, verified)

    def _outcome_of(self, step: int) -> list[e.Event]:
        later = self.events[step - self.first + 1 :]
        return later[: next((n for n, event in enumerate(later) if event.type == "step.started"), None)]


def blobs_of(events: list[e.Event]) -> list[Blob]:
    """All that the events refer to in the store, each once."""
    blobs: list[Blob | None] = []
    for event in events:
        blobs += blobs_shown(event)
        match event:
            case e.PromptChanged():
                blobs.append(event.prompt.blob)
            case e.StateChanged() | e.StateRequested():
                blobs.append(event.value.blob)
            case e.SessionForked() if event.instructions:
                blobs.append(event.instructions.blob)
    return list({blob.key: blob for blob in blobs if blob}.values())
