"""`freewheel sessions export`"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from freewheel.cli.options import Json, SessionId
from freewheel.cli.output import print_aside, print_json, print_text
from freewheel.cli.reach import connected
from freewheel.debugger import read_session, write_export
from freewheel.debugger.exports import NOTICE, SUFFIX, file_name
from freewheel.errors import FreewheelError


async def export(
    session: SessionId,
    /,
    *,
    output: Annotated[
        str,
        Parameter(name=["--output", "-o"], help=f"A file, or a folder to write SESSION{SUFFIX} in."),
    ] = ".",
    force: Annotated[bool, Parameter(help="Replace the file if it exists.")] = False,
    json: Json = False,
) -> None:
    """Write a session to one file, which `freewheel replay` opens with no server and no key."""
    if output == "-":
        raise FreewheelError("An export goes to a file, not to stdout. Name one, or a folder.")
    path = Path(output)
    if output.endswith("/") and not path.is_dir():
        raise FreewheelError(f"There is no folder {output}. Make it first, or name a file.")
    if path.is_dir():
        path /= file_name(session)
    if path.exists() and not (force and path.is_file()):
        raise FreewheelError(
            f"{path} exists. Choose another place with --output, or replace a file with --force."
        )
    async with connected() as client:
        recording = await read_session(client, session, runs=True)
    write_export(recording, path)
    gaps = [gap for each in recording.family() for gap in each.gaps]
    subagents = len(list(recording.family())) - 1
    counts = {"events": recording.head, "runs": len(recording.runs), "blobs": len(recording.blobs)}
    counts["subagents"] = subagents
    if json:
        print_json({"path": str(path), **counts, "encrypted": False, "gaps": gaps})
    else:
        print_text(f"Wrote {path} ({', '.join(f'{name}: {count:,}' for name, count in counts.items())})")
    for warning in [*gaps, NOTICE]:
        print_aside(warning)
