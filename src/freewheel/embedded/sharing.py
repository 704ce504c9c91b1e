"""One server for a data directory, however many use it.

Each user holds a lock on a file of its own, which the system releases however that user dies. Joining and
leaving happen under one further lock. The first in starts the server or adopts an orphan, and the last
out stops it.
"""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from freewheel.embedded.binary import find_temporal
from freewheel.embedded.record import Server, running_server, write_record
from freewheel.errors import Unavailable

if TYPE_CHECKING:
    from filelock import BaseFileLock

DEFAULT_PORT = 7233
ADOPT_SECONDS = 5


@asynccontextmanager
async def embedded_server(
    data_dir: Path, ui: bool = True, tuned: bool = True, port: int | None = None
) -> AsyncIterator[Server]:
    """Use the server of `data_dir`. The other arguments count only if it has to be started.

    `port` is a preference, by default 7233, and 0 takes any. `tuned=False` keeps Temporal's stock scheduling.
    """
    from filelock import AsyncFileLock

    from freewheel.embedded import process

    data_dir = data_dir.resolve()
    make_data_dir(data_dir)
    users = data_dir / "users"
    door = AsyncFileLock(data_dir / "server.lock")
    seat = seat_in(users)
    try:
        async with door:
            server = running_server(data_dir)
            # A server that others are using may be slow, but isn't ours to replace in haste.
            patience = process.START_SECONDS if anyone_in(users) else ADOPT_SECONDS
            seat.acquire()
            if server is None or not await process.answers(server, patience):
                program = await find_temporal()
                wanted = DEFAULT_PORT if port is None else port
                server = await process.start(program, data_dir, ui=ui, tuned=tuned, port=wanted)
                write_record(data_dir, server)
        yield server
    finally:
        async with door:
            seat.release()
            if not anyone_in(users):
                await process.stop(data_dir)
                (data_dir / "server.json").unlink(missing_ok=True)


def make_data_dir(data_dir: Path) -> None:
    """It holds conversations, so it is private, and kept out of git."""
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (data_dir / ".gitignore").write_text("*\n")
    except OSError as error:
        raise Unavailable(
            f"{data_dir} can't be written: {error.strerror}. Run this in a directory that you can write to."
        ) from None


def seat_in(users: Path) -> "BaseFileLock":
    """A lock to hold while this process is one of the directory's users."""
    from filelock import FileLock

    users.mkdir(parents=True, exist_ok=True)
    return FileLock(users / uuid.uuid4().hex, thread_local=False)


def anyone_in(users: Path) -> bool:
    """Whether any user's lock is held. The files of those that have gone are removed."""
    from filelock import FileLock, Timeout

    for file in users.glob("*"):
        try:
            with FileLock(file, timeout=0):
                pass
        except Timeout:
            return True
        file.unlink(missing_ok=True)
    return False
