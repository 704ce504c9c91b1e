"""The rules with no server: any order of inputs, results and alarms must leave a transcript that the API accepts."""

import asyncio
import json
import os
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from freewheel.activities.compaction import summarise
from freewheel.errors import StoreError
from freewheel.log import events as e
from freewheel.log import inputs as i
from freewheel.log import jobs
from freewheel.log import outcomes as o
from freewheel.log.standing import Standing
from freewheel.log.timeline import Timeline
from freewheel.log.transcript import Transcript, sheddable
from freewheel.log.values import FORMAT, Limits, Plan, Profile, Prompt, Request, SlotValue, Stored, Usage
from freewheel.providers import Completion
from freewheel.testing.prefixes import check_signatures, sign
from freewheel.testing.rules import check_request
from freewheel.workflows import hooks, intake, rules
from freewheel.workflows.ledger import Ledger, Run
from tests.engine.conftest import CUSTOMER, STAFF

START = datetime(2030, 1, 1, tzinfo=UTC)
PROFILE = Profile(limits=Limits(max_steps=6, compact_at=400, model_attempts=3), hooks={"mail": ["reply"]})
USAGE = Usage(input=20, output=5)

effects = st.sampled_from(["read", "state", "idempotent", "at_most_once", None])
"""None stands for a call whose input was cut off."""
replies = st.fixed_dictionaries(
    {
        "thinks": st.booleans(),
        "text": st.sampled_from(["", "Words."]),
        "calls": st.lists(effects, max_size=3),
        "stop": st.sampled_from(
            [None] * 8 + ["max_tokens", "pause_turn", "refusal", "model_context_window_exceeded"]
        ),
        "tokens": st.sampled_from([50, 50, 500]),
    }
)
faults = st.sampled_from(["transient", "too_long", "invalid", "fatal", "lost"])
RETURNED = o.Returned(output=Stored(value="done"))
outcomes = st.sampled_from(
    [
        RETURNED,
        o.Returned(output=Stored(value=""), writes={"slot": SlotValue(value=1)}),
        o.Raised(error="No."),
        o.Raised(error="Not now.", retryable=True),
        o.Gated(summary="This"),
        o.Gated(summary="That", who="staff"),
        o.Lost(reason="Timed out."),
        o.Gated(summary="This"),
        o.Ask(question="Which?"),
        o.HandOff(reason="Hard."),
        o.FollowUp(action="set", due=START + timedelta(days=2)),
        o.Delegate(agent="scout", task="Look."),
        None,
    ]
)
rounds = st.lists(st.tuples(replies, st.lists(outcomes, max_size=3)), max_size=3)
chatter = st.sampled_from(
    [
        i.Message(text="Hello"),
        i.Message(text="Later", queue=True),
        i.Message(text="From the desk", caller=STAFF),
        i.Notify(name="news"),
        i.Notify(name="context", wake=False),
    ]
)
interventions = st.sampled_from(
    [
        *(kind() for kind in (i.CancelTurn, i.CancelTurn, i.Retry, i.End, i.Reopen, i.Reopen)),
        *(kind(caller=STAFF) for kind in (i.TakeOver, i.HandBack, i.HandBack)),
        i.Reply(text="Staff here.", caller=STAFF),
        i.SetState(slot="slot", value=2, caller=STAFF),
    ]
)


class Summariser:
    name = "anthropic"

    async def complete(self, prompt, messages, on_delta):
        return Completion([{"type": "text", "text": "Notes."}], "end_turn", USAGE, "model")


def fold(events):
    transcript = Transcript()
    for event in events:
        transcript.apply(event, {})
    return transcript


class Session(RuleBasedStateMachine):
    """It plays the workflow's shell and all of the activities."""

    def __init__(self):
        super().__init__()
        self.ledger = Ledger("session", now=START)
        self.ledger.record(e.SessionStarted(owner=CUSTOMER))
        self.ledger.record(e.AgentChanged(profile=PROFILE))
        self.ids, self.prompt = count(), "first"
        self.requests, self.effects = {}, Counter()
        self.timeline, self.folded = Timeline(), Standing()
        self.warm, self.warm_at = Transcript(), 0

    def advance(self):
        rules.advance(self.ledger)
        for _, command in self.ledger.commands:
            if isinstance(command, Run) and isinstance(command.job, jobs.Step):
                self.requests[command.job.seq] = self.prompt, self.request(command.job)
        self.ledger.commands.clear()
        self.ledger.now += timedelta(milliseconds=1)

    def transcript(self, job):
        """As a cold worker folds it, which must be how a warm one has it."""
        cold = fold(self.ledger.book.between(job.since - 1, job.seq))
        for event in self.ledger.book.between(self.warm_at, job.seq):
            self.warm.apply(event, {})
        self.warm_at, warm = job.seq, self.warm.messages()
        assert cold.messages() == warm == json.loads(warm.as_json())
        assert cold.messages().digest("p") == warm.digest("p")
        return cold

    def request(self, job):
        messages = self.transcript(job).messages(thinking=job.prompt == self.prompt)
        body = {"model": "model", "max_tokens": 1, "system": self.prompt, "messages": messages}
        check_request(body)
        check_signatures(body)
        last = messages[-1]
        assert last["role"] == "user" or self.ledger.standing.turn.stop == "pause_turn", "That is a prefill."
        return body

    def running(self, *kinds):
        found = self.ledger.running.items()
        return [(key, run.job) for key, run in found if isinstance(run, Run) and isinstance(run.job, kinds)]

    def complete(self, key, result):
        rules.complete(self.ledger, key, None if result is None else result.model_dump_json().encode())
        self.advance()

    def send(self, item):
        item = item.model_copy(update={"id": f"input-{next(self.ids)}"})
        intake.receive(self.ledger, item.action, item.model_dump_json().encode())
        self.advance()

    def work(self, rounds):
        """Hypothesis turns rules off at random. Work after each input keeps its examples deep all the same."""
        for reply, results in rounds:
            if self.running(jobs.ModelJob):
                self.reply(**reply)
            for outcome in results:
                if self.running(jobs.Attempt):
                    self.a_tool_reports(0, outcome)

    @initialize(rounds=rounds)
    def greet(self, rounds):
        self.somebody_writes(i.Message(text="Hello"), rounds)

    @rule(item=chatter, rounds=rounds)
    def somebody_writes(self, item, rounds):
        self.send(item)
        self.work(rounds)

    @rule(item=interventions, rounds=rounds)
    def somebody_intervenes(self, item, rounds):
        self.somebody_writes(item, rounds)

    @precondition(lambda self: self.ledger.standing.requests)
    @rule(place=st.integers(0, 3), agrees=st.booleans())
    def somebody_answers(self, place, agrees):
        requests = list(self.ledger.standing.requests.values())
        request = requests[place % len(requests)]
        about = {"request_id": request.id, "caller": STAFF if request.who == "staff" else None}
        if not agrees:
            self.send(i.Deny(**about))
        else:
            self.send(i.Approve(**about) if request.kind == "approval" else i.Answer(text="Red", **about))

    def reply(self, thinks=False, text="Fine.", calls=(), stop=None, tokens=50):
        ((key, job),) = self.running(jobs.ModelJob)
        if isinstance(job, jobs.Compact):
            brief = SimpleNamespace(prompt=Prompt(model="model"), provider=Summariser())
            summary = asyncio.run(summarise(brief, self.transcript(job), job))
            return self.complete(key, jobs.ModelResult(summary=summary))
        prompt, body = self.requests[job.seq]
        blocks = [{"type": "thinking", "thinking": "Hm."}] * thinks
        blocks += [{"type": "text", "text": text}] * bool(text)
        blocks += [
            {"type": "tool_use", "id": f"use_{next(self.ids)}", "name": effect or "cut", "input": {}}
            for effect in calls
        ]
        sign(body, blocks)
        reply = jobs.Reply(
            blocks=blocks,
            stop=stop or ("tool_use" if calls else "end_turn"),
            usage=Usage(input=tokens),
            model="model",
            request="",
            plans=[effect and Plan(effect=effect, retries=1) for effect in calls],
        )
        changed = None if prompt == job.prompt else (prompt, Stored())
        self.complete(key, jobs.ModelResult(reply=reply, prompt=changed))

    @precondition(lambda self: self.running(jobs.ModelJob))
    @rule(fault=faults, said=st.sampled_from(["", "Half a"]))
    def the_model_fails(self, fault, said):
        ((key, job),) = self.running(jobs.ModelJob)
        refused = fault == "invalid" and isinstance(job, jobs.Step)
        sheds = sheddable(self.requests[job.seq][1]["messages"]) if refused else None
        result = jobs.ModelResult(
            failure=jobs.Failure(fault=fault, error="Broken.", sheds=sheds), partial=said
        )
        self.complete(key, None if fault == "lost" else result)

    @precondition(lambda self: self.running(jobs.Attempt))
    @rule(place=st.integers(0, 2), outcome=outcomes)
    def a_tool_reports(self, place, outcome):
        attempts = self.running(jobs.Attempt)
        key, job = attempts[place % len(attempts)]
        if isinstance(job, jobs.Verdict):
            outcome = o.Lost(reason="It died.", began=outcome is None)
        once = isinstance(job, jobs.Verdict) or job.effect == "at_most_once"
        if once and (isinstance(outcome, o.Returned) or (isinstance(outcome, o.Lost) and outcome.began)):
            self.effects[job.call_id] += 1
            assert self.effects[job.call_id] == 1
        self.complete(key, outcome)

    def calls(self, status):
        return [call for call in self.ledger.standing.calls.values() if call.status == status]

    @precondition(lambda self: self.calls("delegated"))
    @rule(status=st.sampled_from(["completed", "failed", "waiting"]))
    def a_subagent_reports(self, status):
        call, request = self.calls("delegated")[0], None
        if status == "waiting":
            deadline = self.ledger.now + timedelta(days=1)
            request = Request(id="r", kind="approval", call_id="c", tool="t", summary="s", deadline=deadline)
        self.send(i.ChildReport(call_id=call.id, status=status, usage=USAGE, request=request))

    @precondition(lambda self: self.calls("unknown"))
    @rule(by_staff=st.booleans())
    def an_unknown_outcome_becomes_known(self, by_staff):
        call = self.calls("unknown")[0]
        late = i.LateOutcome(call_id=call.id, attempt=call.attempt, outcome=RETURNED)
        self.send(i.Resolve(call_id=call.id, output="done", caller=STAFF) if by_staff else late)

    @precondition(lambda self: self.ledger.alarm)
    @rule()
    def the_alarm_rings(self):
        self.ledger.rung = self.ledger.alarm
        self.ledger.now = max(self.ledger.now, self.ledger.rung)
        self.advance()

    @rule()
    def the_rest_reports_and_the_run_rolls_over(self):
        for key, command in list(self.ledger.running.items()):
            if not isinstance(command, Run):
                self.complete(key, Stored())
            elif isinstance(command.job, jobs.CheckSlot):
                self.complete(key, jobs.CheckedSlot(value=SlotValue(value=2)))
            elif isinstance(command.job, jobs.RunHook):
                self.complete(key, jobs.HookResult(event=command.job.last))
        if not self.ledger.running:
            carried = self.ledger.standing.model_dump_json(exclude_none=True)
            self.ledger.standing = Standing.model_validate_json(carried)

    @rule()
    def a_deploy_changes_the_prompt(self):
        self.prompt = f"prompt {next(self.ids)}"

    @invariant()
    def the_standing_is_a_fold_of_the_stored_log(self):
        for event in e.load_events(e.dump_events(self.ledger.book.between(self.folded.seq))):
            self.folded.apply(event)
            self.timeline.apply(event)
        assert self.folded.model_dump() == self.ledger.standing.model_dump()

    def teardown(self):
        """Whatever has happened, the next message gets an answer, and none before it was lost or taken twice."""
        self.send(i.Reopen())
        self.send(i.HandBack(caller=STAFF))
        self.settle()
        self.send(i.Message(text="Are you there?"))
        self.settle()
        log = self.ledger.book.events
        ended = [event for event in log if isinstance(event, e.TurnEnded)][-1]
        assert (ended.status, ended.text) == ("completed", "Fine.")
        taken = Counter(seq for event in log for seq in getattr(event, "takes", ()))
        assert {taken[event.seq] for event in log if isinstance(event, e.MessageReceived)} == {1}

    def settle(self):
        for _ in range(500):
            if self.running(jobs.ModelJob):
                self.reply()
            elif self.running(jobs.Attempt):
                self.a_tool_reports(0, RETURNED)
            elif self.ledger.running:
                self.the_rest_reports_and_the_run_rolls_over()
            elif self.calls("delegated"):
                self.a_subagent_reports("completed")
            elif self.ledger.standing.turn:
                self.the_alarm_rings()
            else:
                return
        raise AssertionError("The session never came to rest.")


TestSession = Session.TestCase
TestSession.settings = settings(
    max_examples=int(os.getenv("RULES_EXAMPLES", "100")),
    stateful_step_count=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def owing(replies):
    ledger = Ledger("session", now=START)
    ledger.record(e.AgentChanged(profile=PROFILE))
    for _ in range(replies):
        ledger.record(e.TurnEnded(status="completed", text="Done."))
    return ledger


def test_a_hook_is_owed_every_event_however_far_behind_and_the_standing_stays_small():
    standing = owing(6000).standing

    assert (standing.backlogs["mail"].first, standing.backlogs["mail"].last) == (2, 6001)
    assert len(standing.model_dump_json()) < 2000


def test_only_its_own_failure_makes_a_hook_give_an_event_up():
    ledger = owing(1)

    def attempt(result):
        ledger.now = ledger.rung = ledger.now + timedelta(hours=1)
        rules.advance(ledger)
        rules.complete(ledger, "hook:mail", result)
        return ledger.book.events[-1]

    assert all(attempt(None).retry_at for _ in range(hooks.ATTEMPTS + 1))
    last = attempt(b'{"event": 2, "error": "OSError"}')
    assert (last.event, last.retry_at, ledger.standing.backlogs) == (2, None, {})


def test_a_late_outcome_starts_no_attempt_beside_the_verdict_on_the_last():
    ledger = Ledger("session", now=START)
    intake.accept(ledger, i.Message(text="Charge me"))
    rules.advance(ledger)
    block = {"type": "tool_use", "id": "toolu_1", "name": "charge", "input": {}}
    reply = jobs.Reply(blocks=[block], stop="tool_use", model="m", request="r", plans=[Plan()], usage=Usage())
    rules.complete(ledger, *ledger.running, jobs.ModelResult(reply=reply).model_dump_json().encode())
    rules.advance(ledger)
    [call_id] = ledger.running
    rules.complete(ledger, call_id, None)

    busy = o.Raised(error="Busy.", retryable=True)
    intake.accept(ledger, i.LateOutcome(call_id=call_id, attempt=1, outcome=busy))
    ledger.now = ledger.rung = START + timedelta(hours=1)
    rules.advance(ledger)
    assert isinstance(ledger.running[call_id].job, jobs.Verdict)

    rules.complete(ledger, call_id, o.Lost(reason="Stopped.").model_dump_json().encode())
    rules.advance(ledger)
    assert ledger.running[call_id].job.attempt == 2


def test_a_session_of_a_newer_format_is_refused_rather_than_misread():
    with pytest.raises(StoreError, match="Upgrade Freewheel"):
        jobs.Carry.model_validate({"standing": {"format": FORMAT + 1}, "last_at": START})
