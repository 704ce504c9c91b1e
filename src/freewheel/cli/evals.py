"""`freewheel eval`"""

import os
import re
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from freewheel.cli.options import AGENT, AgentDir, Json
from freewheel.cli.output import print_aside, print_json, print_text, prints_aside
from freewheel.errors import FreewheelError

app = App(name="eval", help="Run an agent's evals, on a server and a store of their own.")


@app.default
async def run(
    *names: Annotated[str, Parameter(help="Evals' names, patterns or files. By default, all.")],
    repeat: Annotated[int, Parameter(help="Trials of each eval.")] = 1,
    min_pass_rate: Annotated[float, Parameter(help="The share of an eval's trials that must pass.")] = 1.0,
    concurrency: Annotated[int, Parameter(help="Trials at a time.")] = 4,
    model: Annotated[str | None, Parameter(help="Run on this model, and fail if it has no key.")] = None,
    offline: Annotated[bool, Parameter(help="Run on the agent's offline.py, even with a key.")] = False,
    judge: Annotated[str | None, Parameter(help="The model that judges. By default, the agent's.")] = None,
    junit: Annotated[Path | None, Parameter(help="Write JUnit XML to this file.")] = None,
    export: Annotated[
        Path | None, Parameter(help="Write each failing session to this folder, for `freewheel replay`.")
    ] = None,
    agent: AgentDir = AGENT,
    json: Json = False,
) -> None:
    from asyncio import CancelledError

    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    from freewheel import logs
    from freewheel.authoring import load_agent
    from freewheel.cli.process import stop_on_signals
    from freewheel.evals import report
    from freewheel.evals.files import find_evals
    from freewheel.evals.lab import Lab, check_files, scratch_server
    from freewheel.evals.models import choose_models
    from freewheel.evals.results import as_json
    from freewheel.evals.runner import check_counts, run_evals
    from freewheel.terminal import line, make_console

    check_counts(repeat, min_pass_rate, concurrency)
    if model and offline:
        raise FreewheelError("Give either --model or --offline.")
    logs.configure("critical")
    console = make_console(file=sys.stdout, quiet=json, width=None if sys.stdout.isatty() else 160)
    with prints_aside(json):
        definition = load_agent(agent)
        chosen = find_evals(agent, names)
        check_files(definition, chosen)
        if junit:
            _write(junit, b"")
        if export:
            _make_folder(export)
        with choose_models(definition, model, judge, offline) as models:
            console.print(line((definition.name, "bold"), f" on {models.name}\n"))
            stop_on_signals()
            columns = BarColumn(), MofNCompleteColumn(), "trials"
            try:
                with Progress(
                    *columns, console=console, transient=True, disable=json or not console.is_terminal
                ) as bar:
                    task = bar.add_task("", total=len(chosen) * repeat)
                    async with scratch_server() as temporal:
                        scores = await run_evals(
                            Lab(agent, temporal, models),
                            chosen,
                            repeat=repeat,
                            min_pass_rate=min_pass_rate,
                            concurrency=concurrency,
                            exports=export,
                            tried=lambda: bar.advance(task),
                            done=lambda score: console.print(report.draw_score(score, max(map(len, chosen)))),
                        )
            except CancelledError:
                print_aside("Stopped before the evals had finished.")
                raise SystemExit(130) from None
    if junit:
        _write(junit, report.junit(definition.name, scores, models))
    if json:
        print_json(as_json(scores, models))
    for fault in (fault for score in scores for fault in report.draw_faults(score)):
        console.print(fault)
    console.print(report.draw_summary(scores, models))
    if not all(score.passed for score in scores):
        raise SystemExit(1)


@app.command
async def record(
    source: Annotated[str, Parameter(help="A session's id, or a file from `freewheel sessions export`.")],
    /,
    *,
    name: Annotated[str | None, Parameter(help="The eval's name. By default, the session's id.")] = None,
    run_reads: Annotated[
        bool,
        Parameter(help="Run the tools that only read, and check their results, instead of stubbing them."),
    ] = False,
    force: Annotated[bool, Parameter(help="Replace the file if it exists.")] = False,
    agent: AgentDir = AGENT,
) -> None:
    """Write a session as an eval, with its tools' results."""
    from freewheel import debugger
    from freewheel.cli.reach import connected
    from freewheel.evals.recorder import write_eval

    if not (agent / "instructions.md").is_file():
        raise FreewheelError(f"There is no agent directory at {agent}. Pass --agent DIR.")
    if name is not None and not re.fullmatch(r"[^\W_][\w-]{0,99}(/[^\W_][\w-]{0,99})*", name):
        raise FreewheelError(
            "An eval's name is letters, digits, _ and -, with no _ or - first: --name wrong_quote."
        )
    if os.path.isfile(source):
        recording = await debugger.read_file(source)
    else:
        async with connected() as client:
            recording = await debugger.read_session(client, source, runs=True)
    name = name or re.sub(r"[\W_]+", "_", recording.session_id)[:60].strip("_") or "recorded"
    file = agent / "evals" / f"{name}.py"
    if file.exists() and not force:
        raise FreewheelError(f"{file} exists. Choose another --name, or replace it with --force.")
    _write(file, write_eval(recording, name, run_reads=run_reads).encode())
    print_text(f"Wrote {file}. Its checks say what the agent did: change them to what it should do.")
    for gap in (gap for each in recording.family() for gap in each.gaps):
        print_aside(gap)
    print_aside(
        "It holds the user's words and the tools' results. Take out personal data before you commit it."
    )


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FreewheelError(f"The folder {folder} can't be made: {error.strerror}.") from None


def _write(file: Path, data: bytes) -> None:
    _make_folder(file.parent)
    try:
        file.write_bytes(data)
    except OSError as error:
        raise FreewheelError(f"{file} can't be written: {error.strerror}.") from None
