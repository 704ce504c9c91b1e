"""`freewheel dev`: the prompt opens first, and the worker starts behind it."""

import asyncio
import os
from contextlib import AsyncExitStack
from importlib import import_module

from freewheel.cli.chat.screen import open_screen
from freewheel.cli.options import AGENT, NOBODY, AgentDir, Port, Who
from freewheel.cli.process import stop_on_signals
from freewheel.embedded.sharing import embedded_server, make_data_dir
from freewheel.errors import FreewheelError

YOU = "you"


async def dev(
    *,
    agent: AgentDir = AGENT,
    session: str | None = None,
    new: bool = False,
    port: Port = 8000,
    temporal_port: Port = 7233,
    who: Who = NOBODY,
) -> int:
    """Run a server, the agent and a chat.

    Args:
        session: The session to open. By default, the one that you had last.
        new: Start a new session.
        port: The web console's. If it is taken, or 0, any free one is used.
        temporal_port: The embedded server's, likewise. Its UI is 1000 higher.
    """
    if new and session is not None:
        raise FreewheelError("Give --new or --session, not both.")
    you = who.caller(YOU)
    assert you
    if not agent.is_dir():
        from freewheel.authoring import load_agent

        load_agent(agent)  # It says what is wrong, before anything is written here.
    stop_on_signals()
    from freewheel.settings import DATA_DIR, load_settings

    settings = load_settings()
    make_data_dir(DATA_DIR)
    async with AsyncExitStack() as stack:
        server = None
        if not (os.getenv("TEMPORAL_ADDRESS") or os.getenv("TEMPORAL_PROFILE")):
            server = await stack.enter_async_context(embedded_server(DATA_DIR, port=temporal_port))
        screen = await stack.enter_async_context(open_screen(history=DATA_DIR / "history"))
        # Importing the model's SDK takes twice as long as all of the above. The user can type meanwhile.
        await asyncio.to_thread(import_module, "freewheel.cli.workbench")
        from freewheel.cli.workbench import Workbench

        bench = stack.enter_context(Workbench(agent, settings, screen))
        return await bench.run(server, port, session=session, new=new, you=you, named=who != NOBODY)
