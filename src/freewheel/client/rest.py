"""Waiting for turns that answer no input of the caller's, such as the one after a hand-back."""

from contextlib import aclosing

from freewheel.client.session import Session
from freewheel.log.standing import Standing


async def come_to_rest(session: Session) -> None:
    """Return once no turn is running or due."""
    while _has_work(standing := await session.standing()):
        async with aclosing(session.events(standing.seq, follow=True)) as events:
            async for event in events:
                if event.type in ("turn.ended", "takeover.started"):
                    break


def _has_work(standing: Standing) -> bool:
    due = not standing.takeover and any(pending.wake for pending in standing.inbox.values())
    return not standing.ended and (standing.turn is not None or due)
