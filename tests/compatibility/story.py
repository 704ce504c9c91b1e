"""An agent, and sessions with it that between them hold every type of event and everything that is stored."""

import asyncio

from freewheel import Caller
from freewheel.client import File
from freewheel.debugger import fork
from freewheel.errors import Refused
from freewheel.testing import Failure, Reply, call, thinking
from tests.conftest import log_of, next_event, until

OWNER = Caller(id="customer-1", attributes={"tier": "member"})
STAFF = Caller(id="staff-1", role="staff")
LARGE = "spoke " * 3000
"""Too large to stay in an event."""

AGENT = {
    "instructions.md": "You answer for a shop.",
    "lib/notes.py": """
        from freewheel import define_state

        notes = define_state("shop.notes", list[str], initial=list)
    """,
    "tools/price.py": '''
        from freewheel import tool

        @tool(effect="read", inline=True)
        def price(job: str) -> dict:
            """What a job costs."""
            return {"job": job, "price": 45}
    ''',
    "tools/remember.py": '''
        from freewheel import tool
        from ..lib.notes import notes

        @tool(effect="state")
        def remember(note: str, times: int = 1) -> list[str]:
            """Keep a note."""
            notes.update(lambda kept: [*kept, note * times])
            return notes.get()
    ''',
    "tools/stock.py": '''
        from freewheel import ToolContext, ToolError, tool

        @tool(effect="read")
        def stock(ctx: ToolContext) -> int:
            """How many are in stock."""
            if ctx.attempt == 1:
                raise ToolError("The stockroom is busy.", retryable=True)
            return 3
    ''',
    "tools/book.py": '''
        from freewheel import tool

        @tool(approval=True)
        def book(day: str) -> str:
            """Book a repair."""
            return f"Booked for {day}"
    ''',
    "hooks/audit.py": """
        from freewheel import hook

        @hook("handoff", "end")
        def audit(event, ctx):
            pass
    """,
    "subagents/buyer/instructions.md": "You find parts.",
    "subagents/buyer/agent.py": """
        from freewheel import Agent

        agent = Agent(description="Finds parts.")
    """,
    "subagents/buyer/tools/catalogue.py": '''
        from freewheel import tool

        @tool(effect="read")
        def catalogue(part: str) -> str:
            """Look a part up."""
            return f"{part}: in stock"
    ''',
}


async def play(world):
    """Returns the sessions by name. The worker is left running."""
    await world.start(AGENT)
    sessions = {name: world.client.session(name, owner=OWNER) for name in ("tools", "people", "rolled")}
    await tools(sessions["tools"], world.model)
    await people(sessions["people"], world.model)
    quoted = (await log_of(sessions["tools"], "turn.ended"))[1]
    world.model.script(call("book", day="Sunday"), "That needs approval.")
    sessions["fork"] = await fork(
        world.client,
        "tools",
        quoted.seq,
        "fork",
        message="Book Sunday",
        model="claude-haiku-5-5",
        instructions=f"Be brief. {LARGE}",
    )
    await next_event(sessions["fork"], "turn.ended", quoted.seq)
    await world.restart(roll_at=30)
    await rolled(sessions["rolled"], world.model)
    return sessions


async def tools(session, model):
    """Left open: calls of each kind, large values, a subagent, retries and a summary."""
    model.script([thinking(), call("price", job="bleed"), call("stock")], [thinking(), "It costs 45."])
    await session.ask("What does a bleed cost?", attachments=[File("bike.png", b"\x89PNG\r\n\x1a\n")])
    model.script([thinking(LARGE), call("remember", note="spoke ", times=3000)], "Noted.")
    await session.ask("Remember my spokes")
    model.script(
        call("buyer", task="Find a chain"), call("catalogue", part="chain"), "One is in stock.", "Found."
    )
    await session.ask("Find me a chain")
    model.script(
        Failure(529, "overloaded_error", retry_after=0.01), Failure(401, "authentication_error"), "Sorry."
    )
    await session.ask("Hello?")
    await session.retry()
    model.script(
        Failure(400, "invalid_request_error", "prompt is too long"), "They asked about a bleed.", "Yes."
    )
    await session.ask("Still there?")
    await session.set_state("shop.notes", ["checked"], caller=STAFF)
    model.script(call("book", day="Friday"), "Please approve.")
    await session.ask("Book Friday")


async def people(session, model):
    """Ended, reopened and ended again: approvals, questions, staff, timers and a cancel."""
    model.script(
        call("book", day="Monday"), "Please approve.", call("book", day="Monday"), "It waits.", "Booked."
    )
    (request,) = (await session.ask("Book Monday")).requests
    await session.ask("Book it, please")
    await session.approve(request.id)
    model.script(call("ask_question", question="Which bike?", choices=["red", "blue"]), "The red one.")
    await session.answer((await session.ask("Fix it")).requests[0].id, "red")
    await _timers(session, model)
    await _cancel(session, model)
    model.script(call("hand_off", reason="They asked."))
    await session.ask("A person, please")
    await session.take_over(caller=STAFF)
    await session.reply("Hello from the shop.", caller=STAFF)
    await session.note("A regular.", caller=STAFF)
    await session.hand_back(caller=STAFF)
    await session.wait(await session.notify("repair_finished", {"ticket": 7}))
    try:
        await session.approve("req_0")
    except Refused:
        await session.end()
    await until(lambda: _is_closed(session))
    await session.reopen()
    await session.ask("I'm back")
    await session.end("Done.")
    await until(lambda: _is_closed(session))


async def rolled(session, model):
    """One turn that outlasts several runs, with an approval open all the while."""
    model.script(call("book", day="Tuesday"), "Please approve.")
    await session.ask("Book Tuesday")
    model.script(*(call("remember", note=f"part {n}") for n in range(6)), "All noted.")
    await session.ask("Note these parts")


async def _timers(session, model):
    soon, late = (call("follow_up", action="set", minutes=minutes, note="Check") for minutes in (0.005, 600))
    model.script([soon, late], "I will.")
    await session.ask("Remind me")
    fired = await next_event(session, "timer.fired")
    await next_event(session, "turn.ended", fired.seq)


async def _cancel(session, model):
    model.script(Reply("word " * 500, tokens_per_second=10))
    head = (await session.standing()).seq
    await session.send("Tell me everything")
    stream = session.stream(head)
    async with asyncio.timeout(30):
        while (await anext(stream)).type != "delta":
            pass
    await stream.aclose()
    await session.cancel_turn()
    await next_event(session, "step.interrupted", head)


async def _is_closed(session):
    return not (await session.info()).running
