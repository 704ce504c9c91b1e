"""The ways in which a call finishes."""

from typing import Any

from freewheel.log.events import CallFinished
from freewheel.log.open import OpenCall
from freewheel.log.values import Stored
from freewheel.workflows.ledger import Ledger


def finish(ledger: Ledger, call: OpenCall, output: Stored | None, **fields: Any) -> None:
    # The model speaks up about a late result, unless the user had told it to stop or a person holds the session.
    wake = call.answered and call.status != "straggling" and not ledger.standing.takeover
    defaults = {"status": "output-available", "wake": wake}
    ledger.record(
        CallFinished(call_id=call.id, name=call.name, output=output, late=call.answered, **defaults | fields)
    )


def fail(ledger: Ledger, call: OpenCall, error: str, **fields: Any) -> None:
    finish(ledger, call, None, error=error, **{"status": "output-error"} | fields)
