"""The rules for a slot that staff set."""

from freewheel.log import events as e
from freewheel.log import jobs
from freewheel.workflows.ledger import Ledger, Run

SLOT = "slot"


def advance(ledger: Ledger) -> None:
    """A slot is set between tools, so that neither write undoes the other."""
    standing = ledger.standing
    if not standing.edits or SLOT in ledger.running or ledger.draining:
        return
    if all(call.status != "running" for call in standing.calls.values()):
        edit = standing.edits[0]
        job = jobs.CheckSlot(agent=standing.agent, slot=edit.slot, value=edit.value)
        ledger.start(SLOT, Run(job, f"set {edit.slot}"[:120], insist=True))


def complete(ledger: Ledger, checked: jobs.CheckedSlot) -> None:
    edit = ledger.standing.edits[0]
    if checked.value:
        ledger.record(e.StateChanged(slot=edit.slot, value=checked.value, input_id=edit.input_id, by=edit.by))
    else:
        code, reason = checked.refusal or ("invalid", "")
        ledger.record(
            e.InputRejected(
                action="set_state",
                code=code,
                reason=reason,
                edit=edit.seq,
                input_id=edit.input_id,
                by=edit.by,
            )
        )
