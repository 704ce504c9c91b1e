"""Sessions as files: our own exports, which are gzipped JSON, and the histories that Temporal's tools save."""

import gzip
import hashlib
import json
import os
import re
import tempfile
import zlib
from pathlib import Path
from typing import Annotated, Any

from google.protobuf.json_format import ParseError
from google.protobuf.message import DecodeError
from pydantic import Base64Bytes, Field, ValidationError
from pydantic_core import to_json
from temporalio.api.history.v1 import History
from temporalio.client import WorkflowHistory

from freewheel.codec import ENCODING, Codec
from freewheel.debugger.histories import carried, decrypt, first_malformed, payloads_in, start_of
from freewheel.debugger.recording import Recording, RecordingError, blobs_of
from freewheel.debugger.replaying import complete_log, replay
from freewheel.log import events as e
from freewheel.log import wire
from freewheel.log.inputs import explain
from freewheel.log.values import FORMAT, Record
from freewheel.settings import load_settings

SUFFIX = ".freewheel.gz"
MAX_BYTES = 1024**3
"""Of the JSON, however small the file is."""
NOTICE = "This file is not encrypted. It holds all that was said and done in the session."

_GZIP = b"\x1f\x8b"
_WHAT_OPENS = "Give a file from `freewheel sessions export` or `temporal workflow show -o json`."


class _Session(Record):
    id: str
    events: list[e.Event]
    blobs: dict[str, Base64Bytes]
    runs: list[Base64Bytes]
    gaps: list[str]
    children: list["_Session"]


class _Export(Record):
    freewheel_export: Annotated[int, Field(ge=1)]
    """The format's version."""
    notice: str
    sha256: str
    """Of the session. Without it, an edit to the file would be blamed on the code that replays it."""
    session: _Session


def file_name(session_id: str) -> str:
    return re.sub(r"[^\w~-]", "_", session_id)[:100] + SUFFIX


def as_export(recording: Recording) -> bytes:
    session = json.loads(_packed(recording).model_dump_json(exclude_none=True))
    export = {"freewheel_export": FORMAT, "notice": NOTICE, "sha256": _digest(session), "session": session}
    data = to_json(export)
    if len(data) > MAX_BYTES:
        raise RecordingError(
            f"The session {recording.session_id} comes to {len(data):,} bytes, and an export holds {MAX_BYTES:,}. "
            "Replay it by its id instead."
        )
    return gzip.compress(data, 6, mtime=0)


def write_export(recording: Recording, path: str | os.PathLike[str]) -> None:
    """The file appears whole or not at all, and only its owner can read it."""
    data, path = as_export(recording), Path(path)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as scratch:
            draft = Path(scratch, "draft")
            draft.touch(0o600)
            draft.write_bytes(data)
            draft.replace(path)
    except OSError as error:
        raise RecordingError(f"{path} can't be written: {error.strerror}.") from None


async def read_file(path: str | os.PathLike[str]) -> Recording:
    """An export, which needs no server and no key; or one run's history as JSON."""
    document = _load(Path(path))
    if isinstance(document, dict) and "freewheel_export" in document:
        return _from_export(document, Path(path))
    if isinstance(document, dict) and isinstance(document.get("events"), list):
        return await _from_history(document, Path(path))
    raise RecordingError(f"{path} is JSON, but not a session. {_WHAT_OPENS}")


def _load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file).read(
                MAX_BYTES + 1
            )
    except EOFError:
        raise RecordingError(f"{path} is cut short. Copy or export it again.") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise _damaged(path, str(error)) from None
    except OSError as error:
        raise RecordingError(f"{path} can't be read: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise RecordingError(f"{path} holds over {MAX_BYTES:,} bytes, which is more than any export does.")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        cause = f"isn't whole JSON ({error})" if data.strip() else "is empty"
        raise RecordingError(f"{path} {cause}. {_WHAT_OPENS}") from None


def _from_export(document: dict[str, Any], path: Path) -> Recording:
    version = document["freewheel_export"]
    if isinstance(version, int) and version > FORMAT:
        raise RecordingError(
            f"{path} has format {version}, and this Freewheel reads up to {FORMAT}. Upgrade Freewheel."
        )
    session = document.get("session")
    if isinstance(session, dict) and "id" in session and next(iter(session)) != "id":
        raise RecordingError(
            f"{path} has had its keys reordered, as `jq -S` does. Their order is part of what the model was "
            "sent, so use the file as it was exported."
        )
    if document.get("sha256") != _digest(session):
        raise _damaged(path, "it has been changed since it was exported")
    try:
        return _unpacked(_Export.model_validate(document).session)
    except ValidationError as error:
        raise _damaged(path, explain(error)) from None
    except (DecodeError, ValueError) as error:
        raise _damaged(path, str(error)) from None


def _digest(session: Any) -> str:
    """Indentation, line ends and encoding don't count. The order of keys does, as it does in a request."""
    return hashlib.sha256(json.dumps(session).encode()).hexdigest()


def _packed(recording: Recording) -> _Session:
    return _Session.model_construct(
        id=recording.session_id,
        events=recording.events,
        blobs=recording.blobs,
        runs=[run.SerializeToString() for run in recording.runs],
        gaps=recording.gaps,
        children=[_packed(child) for child in recording.children.values()],
    )


def _unpacked(session: _Session) -> Recording:
    runs = [History.FromString(run) for run in session.runs]
    for seq, event in enumerate(session.events, 1):
        if event.seq != seq:
            raise ValueError(f"event {seq} of {session.id} is missing")
    if not all(run.events for run in runs):
        raise ValueError(f"a history of {session.id} is empty")
    children = {child.id: _unpacked(child) for child in session.children}
    return Recording(session.id, session.events, session.blobs, children, runs, session.gaps)


async def _from_history(document: dict[str, Any], path: Path) -> Recording:
    try:
        run = History(events=WorkflowHistory.from_json("", document).events)
    except (ParseError, ValueError, TypeError, AttributeError) as error:
        raise RecordingError(f"{path} isn't a Temporal history ({str(error)[:300]}). {_WHAT_OPENS}") from None
    if not run.events or [event.event_id for event in run.events] != list(range(1, len(run.events) + 1)):
        raise RecordingError(f"{path} isn't a whole history: its events don't count up from 1. {_WHAT_OPENS}")
    start = start_of(run)
    if start.workflow_type.name != wire.WORKFLOW:
        raise RecordingError(
            f"{path} is the history of a workflow of the type {start.workflow_type.name!r}, not of a session."
        )
    if (event_id := first_malformed(run)) is not None:
        raise _damaged(path, f"its event {event_id} lacks what an event of its type has")
    if any(payload.metadata.get("encoding") == ENCODING for payload in payloads_in(run)):
        if not (keyring := load_settings().keyring):
            raise RecordingError(
                f"{path} is encrypted. Set FREEWHEEL_ENCRYPTION_KEYS, or ask for a file from "
                "`freewheel sessions export`, which opens with no key."
            )
        await decrypt(run, Codec(keyring))
    recording = Recording(start.workflow_id, runs=[run])
    await complete_log(recording)
    if not recording.events and (divergences := await replay(recording)):
        raise RecordingError(
            f"{path} is damaged, or from another version of Freewheel. {divergences[0].reason}"
        )
    recording.gaps.append(
        "A history holds no log to compare with: these events are as today's code replays them."
    )
    if recording.first > 1 and (carry := carried(run)):
        recording.start = carry.standing
        recording.gaps.append(
            f"This run begins at event {recording.first}. Those before it are in the store."
        )
    if blobs := blobs_of(recording.events):
        recording.gaps.append(f"A history holds no blobs, so {len(blobs)} large values are missing.")
    if any(isinstance(event, e.CallDelegated) for event in recording.events):
        recording.gaps.append("Each subagent has a history of its own, so their steps are missing.")
    return recording


def _damaged(path: Path, cause: str) -> RecordingError:
    return RecordingError(f"{path} is damaged ({cause[:300].rstrip('.')}). Copy or export it again.")
