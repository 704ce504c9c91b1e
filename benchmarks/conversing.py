"""Quote turns in a session that is long enough to be summarised, after which the model's count of them starts again."""

from time import perf_counter

from freewheel.client import Session

from . import quote


async def converse(session: Session, turns: int) -> list[float]:
    """Each turn's milliseconds."""
    taken = []
    for _ in range(turns):
        began = perf_counter()
        turn = await session.ask(quote.QUESTION)
        taken.append((perf_counter() - began) * 1000)
        if "$55.00" not in turn.text:
            raise RuntimeError(f"A turn got the wrong reply: {turn}")
    return taken
