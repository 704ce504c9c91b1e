"""Commands run in this process, against the world's worker. A few tests use a real terminal: see terminals.py."""

import shutil
import uuid

import pytest

from tests.cli.commands import cli  # noqa: F401
from tests.cli.terminals import Terminal
from tests.conftest import ROOT

COUNTER = {
    "lib/till.py": """
        from freewheel import define_state
        basket = define_state("basket", list[str])
    """,
    "tools/add.py": '''
        from freewheel import ToolContext, tool
        from ..lib.till import basket

        @tool(effect="state")
        def add(item: str):
            """Put an item in the basket."""
            basket.update(lambda items: [*items, item])
            return item
    ''',
    "tools/order.py": '''
        from freewheel import Approval, tool

        @tool(approval=Approval(summary=lambda item: f"One {item}"))
        def order(item: str):
            """Order an item."""
            return f"ordered {item}"
    ''',
    "tools/refund.py": '''
        from freewheel import Approval, tool

        @tool(approval=Approval(who="staff"))
        def refund():
            """Give the money back."""
            return "refunded"
    ''',
}


@pytest.fixture
def idle(world, monkeypatch):
    """A world that commands reach, with no worker yet."""
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    world.write(COUNTER)
    return world


@pytest.fixture
async def counter(idle):
    await idle.start()
    return idle


@pytest.fixture
def ticket():
    """A session's id. All tests share one namespace."""
    return f"ticket-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def shop(tmp_path):
    """A project with a copy of the bike shop."""
    shutil.copytree(ROOT / "agent", tmp_path / "shop/agent", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "shop"


@pytest.fixture
async def terminal(tmp_path):
    """`terminal("chat", ...)` starts the command in a pty. It and what it leaves behind are killed afterwards."""
    opened = []

    def start(*arguments, cwd=tmp_path, **options):
        opened.append(Terminal(arguments, cwd, **options))
        return opened[-1]

    yield start
    for each in opened:
        await each.close()
