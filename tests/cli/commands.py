"""Running the `freewheel` command in the tests' own process."""

import asyncio
import gc
import json
import sys
from dataclasses import dataclass

import pytest
import structlog

from freewheel.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """`await cli(...)` runs on a thread, so that a worker on this loop can answer. The status must be `status`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr("freewheel.logs.configure", lambda *_, **__: None)  # It would outlive the test.
    for module in ("dev", "process"):  # Only the main thread can.
        monkeypatch.setattr(f"freewheel.cli.{module}.stop_on_signals", lambda: None)
    monkeypatch.setattr(
        "gc.freeze", lambda: None
    )  # Nothing that the tests had made so far would be collected.
    thresholds = gc.get_threshold()

    def run(arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code or 0

    async def command(*arguments, stdin="", status=0):
        given = tmp_path / "stdin"
        given.write_bytes(stdin.encode() if isinstance(stdin, str) else stdin)
        capsys.readouterr()
        with given.open() as stream:
            monkeypatch.setattr(sys, "stdin", stream)
            result = Result(await asyncio.to_thread(run, arguments), *capsys.readouterr())
        assert result.status == status, result
        return result

    with structlog.testing.capture_logs():  # Or the worker's would pass for the command's output.
        yield command
    gc.set_threshold(*thresholds)
