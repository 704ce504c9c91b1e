"""Finds the `temporal` program, or fetches it."""

import asyncio
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from freewheel.errors import Unavailable

OLDEST_SERVER = (1, 31)
PACKAGE = "temporalio-cli >=1.7,<2"


async def find_temporal() -> Path:
    """`temporal` from PATH if it is new enough, or else conda-forge's, kept in the user's cache directory."""
    on_path = shutil.which("temporal")
    if on_path and await asyncio.to_thread(_server_version, on_path) >= OLDEST_SERVER:
        return Path(on_path)
    try:
        prefix = await fetch("temporal-1.7", [PACKAGE])
    except Exception as error:  # py-rattler's errors share no base class.
        raise Unavailable(
            f"The Temporal server couldn't be fetched from conda-forge: {error}. Check the network, or put "
            "Temporal CLI 1.7 or later on PATH, or point TEMPORAL_ADDRESS at a running server."
        ) from None
    return next(file for file in prefix.glob("**/bin/temporal*") if file.stem == "temporal")


async def fetch(name: str, packages: Sequence[str]) -> Path:
    """The directory `name` in the user's cache, with conda-forge's `packages` installed there once."""
    from filelock import AsyncFileLock
    from platformdirs import user_cache_path

    prefix = user_cache_path("freewheel") / name
    prefix.parent.mkdir(parents=True, exist_ok=True)
    complete = prefix / ".complete"
    async with AsyncFileLock(f"{prefix}.lock"):
        if not complete.exists():
            import rattler

            notice = f"Fetching {', '.join(packages)} from conda-forge into {prefix}. This happens once."
            print(notice, file=sys.stderr, flush=True)
            records = await rattler.solve(
                ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
            )
            await rattler.install(records, prefix, show_progress=sys.stderr.isatty())
            complete.touch()
    return prefix


def _server_version(program: str) -> tuple[int, ...]:
    # The server's version, since some builds call the CLI itself 0.0.0.
    try:
        said = subprocess.run(
            [program, "--version"], capture_output=True, timeout=20, stdin=subprocess.DEVNULL
        )
    except (OSError, subprocess.TimeoutExpired):
        return ()
    match = re.search(rb"[Ss]erver (\d+)\.(\d+)", said.stdout)
    return tuple(map(int, match.groups())) if match else ()
