import pytest

from freewheel.debugger import read_file
from tests.cli.commands import cli  # noqa: F401
from tests.compatibility.test_recorded import LATEST

TOOLS = LATEST / "tools.freewheel.gz"


@pytest.fixture
def live(world, monkeypatch):
    """A world that the command reaches too."""
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    return world


@pytest.fixture
async def recording():
    return await read_file(TOOLS)


def first(recording, type, **fields):
    events = (event for event in recording.events if event.type == type)
    return next(
        event for event in events if all(getattr(event, name) == value for name, value in fields.items())
    )
