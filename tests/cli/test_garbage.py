"""A command that runs for weeks frees evicted sessions, which are cycles that have reached the oldest generation."""

import pytest

from freewheel.testing import call

LITTER = '''
    import gc
    import weakref
    from freewheel import tool

    class Cycle:
        def __init__(self):
            self.itself = self

    @tool(effect="read")
    def litter():
        """Drop an old cycle, allocate as a busy worker does, and say whether the cycle was freed."""
        cycle = Cycle()
        watched = weakref.ref(cycle)
        gc.collect()
        del cycle
        kept = [[] for _ in range(300_000)]
        return watched() is None
'''


@pytest.mark.parametrize(
    ("command", "ready"), [(["worker"], "worker started"), (["dev", "--port", 0], "New session")]
)
async def test_an_old_cycle_is_freed_unasked(terminal, idle, ticket, command, ready):
    idle.write({"tools/litter.py": LITTER})
    idle.model.script(call("litter"), "Done.")
    await terminal(*command, "--agent", idle.agent, env=idle.env).sees(ready)
    await idle.connect()
    turn = await idle.client.session(ticket).ask("Go")
    assert turn.calls[0].output is True
