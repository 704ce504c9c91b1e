"""What came of one input: a refusal, a plain yes, or the turn that answered it."""

from pydantic import Field

from freewheel.log import events as e
from freewheel.log.calls import Call, fold_call
from freewheel.log.values import Record, Refusal, Request, Usage


class Turn(Record):
    status: e.TurnStatus
    number: int | None = None
    """None if no turn ran, as when a person holds the session."""
    text: str = ""
    """The last thing that the model said."""
    error: str | None = None
    """Why the turn failed, and the fix."""
    calls: list[Call] = []
    requests: list[Request] = []
    """The session's open approvals and questions."""
    usage: Usage = Field(default_factory=Usage)


class Answer(Record):
    refusal: tuple[Refusal, str] | None = None
    turn: Turn | None = None
    pending: bool = False
    """The workflow can't say here. Follow the log instead."""


class Listener:
    """Reads the log, from the start of the turn in which an input arrived, until that input is settled."""

    def __init__(self, input_id: str, since: int) -> None:
        self.answer: Answer | None = None
        self._input_id, self._since = input_id, since
        self.heard = False
        self._awaited: int | None = None
        """The event that has to enter the transcript."""
        self._call: str | None = None
        """The call that has to move on."""
        self._turn: int | None = None
        self._calls: dict[str, Call] = {}
        self._touched: dict[str, None] = {}

    def hear(self, event: e.Event) -> None:
        if self.answer:
            return
        if call := fold_call(self._calls, event):
            self._touched[event.into if isinstance(event, e.CallMerged) else call.id] = None
        if self._is_own(event):
            self._hear_input(event)
        elif self.heard:
            self._hear_sequel(event)
        if isinstance(event, e.TurnEnded):
            if event.turn == self._turn:
                self.answer = Answer(turn=self._ended(event))
            if self._call is None or self._call not in self._touched:
                self._touched = {}

    def _is_own(self, event: e.Event) -> bool:
        if event.input_id != self._input_id or event.seq < self._since:
            return False
        # Only an edit of state has a second event: its outcome.
        is_outcome = isinstance(event, e.StateChanged) or (isinstance(event, e.InputRejected) and event.edit)
        return not self.heard or bool(is_outcome)

    def _hear_input(self, event: e.Event) -> None:
        self.heard = True
        match event:
            case e.InputRejected():
                self.answer = Answer(refusal=(event.code, event.reason))
            case e.MessageReceived(held=True) | e.Notified(held=True, wake=True):
                self.answer = Answer(turn=Turn(status="waiting"))
            case e.MessageReceived() | e.Notified(wake=True) | e.RetryRequested():
                self._awaited = event.seq
            case e.RequestClosed():
                self._call = event.call_id
            case e.StateRequested():
                pass
            case _:
                self.answer = Answer()

    def _hear_sequel(self, event: e.Event) -> None:
        if self._turn is not None:
            return
        match event:
            case e.TurnStarted() | e.StepStarted() if self._awaited in event.takes:
                self._turn = event.turn
            case e.CallStarted() | e.CallDelegated() if event.call_id == self._call:
                self._turn = event.turn
            case e.CallFinished() if event.call_id == self._call:
                self._awaited = event.seq
                if not event.wake:
                    status: e.TurnStatus = "waiting" if event.status != "output-error" else "cancelled"
                    self.answer = Answer(turn=Turn(status=status, calls=[self._calls[event.call_id]]))
            case e.TakeoverStarted() if self._awaited:
                self.answer = Answer(turn=Turn(status="waiting"))
            case e.SessionEnded() if self._awaited:
                self.answer = Answer(turn=Turn(status="cancelled"))

    def _ended(self, event: e.TurnEnded) -> Turn:
        return Turn(
            status=event.status,
            number=event.turn,
            text=event.text,
            error=event.error,
            calls=[self._calls[touched] for touched in self._touched if touched in self._calls],
            requests=event.requests,
            usage=event.usage,
        )
