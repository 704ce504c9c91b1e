"""How a run begins: afresh, from the run before it, or from what the store holds of a session that had stopped."""

import asyncio
from typing import NamedTuple

from pydantic import ValidationError
from temporalio import workflow
from temporalio.exceptions import FailureError

from freewheel.log import events as e
from freewheel.log import inputs, jobs
from freewheel.log.book import RESIDENT, Book
from freewheel.workflows import commands, rules
from freewheel.workflows.ledger import Ledger, Run
from freewheel.workflows.rollover import ARCHIVE_SECONDS
from freewheel.workflows.spacing import mark_task

OPEN_SECONDS = 2
"""A local activity holds one of its worker's few workflow tasks, so a slow store is waited for in a remote one."""


class Opening(NamedTuple):
    opened: jobs.Opened
    carry: jobs.Carry | None
    message: inputs.Message | None
    """A subagent's task."""


async def open_run(ledger: Ledger, given: bytes) -> Opening:
    info, problem = workflow.info(), None
    try:
        start = jobs.Start() if given.strip() in (b"", b"null") else jobs.Start.model_validate_json(given)
    except ValidationError as error:
        if info.continued_run_id:
            raise  # Better a stuck task, which a deploy can mend, than a session that starts afresh.
        start, problem = jobs.Start(), inputs.explain(error)
    if start.carry:
        _take_up(ledger, start.carry)
        job = jobs.Open(owner=ledger.standing.owner, parent=ledger.standing.parent)
    else:
        job = jobs.Open(incarnation=info.first_execution_run_id, owner=start.owner, parent=start.parent)
    # Joined with the next task, this one would change which results of local activities come together.
    mark_task()
    try:
        result = await asyncio.shield(commands.start(Run(job, "open", OPEN_SECONDS, local=True)))
    except FailureError:
        result = await asyncio.shield(commands.start(Run(job, "open", ARCHIVE_SECONDS, insist=True)))
    opened = jobs.Opened.model_validate_json(result.payload.data)
    ledger.now = workflow.now()
    if opened.resumed:
        _take_up(ledger, opened.resumed)
        rules.abandon(ledger)
    if not ledger.standing.seq:
        ledger.record(e.SessionStarted(owner=opened.owner, parent=start.parent))
    if opened.profile.digest != ledger.standing.profile.digest:
        ledger.record(e.AgentChanged(profile=opened.profile))
    if problem:
        ledger.record(e.InputRejected(action="start", code="invalid", reason=problem))
    RESIDENT[info.run_id] = ledger.book
    return Opening(opened, start.carry or opened.resumed, start.message)


def _take_up(ledger: Ledger, carry: jobs.Carry) -> None:
    ledger.standing, ledger.last_at, ledger.traces = carry.standing, carry.last_at, carry.traces or {}
    ledger.book = Book(first=carry.standing.seq - len(carry.tail) + 1, events=list(carry.tail))
    ledger.book.heads[0] = ledger.book.head
