"""Starts and stops the server's process."""

import asyncio
import os
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path

import psutil

from freewheel.embedded.record import ARGUMENTS, DATABASE, Server, verified_process
from freewheel.errors import Unavailable
from freewheel.ports import LOOPBACK, listen_locally

START_SECONDS = 60
STOP_SECONDS = 0.5
RETENTION = timedelta(days=3650)

ALWAYS = {"frontend.enableServerVersionCheck": "false"}
TUNED = {
    # By default the queue is read 20 times a second, which costs a lone turn 50 ms for each hop.
    "history.transferProcessorMaxPollRPS": "10000",
    "system.enableActivityEagerExecution": "true",
    # By default a second query during a workflow task is refused, and the SDK waits a second to try again.
    "history.MaxBufferedQueryCount": "100",
    # Otherwise a run that has just closed can't be deleted until the queue's next checkpoint, 30 s apart.
    "history.transferProcessorEnsureCloseBeforeDelete": "false",
    # Otherwise a run that rolls over within a second of its start waits out the rest of that second.
    "history.workflowIdReuseMinimalInterval": '"0s"',
}


async def start(program: Path, data_dir: Path, *, ui: bool, tuned: bool, port: int) -> Server:
    """Start a server on `port` if that is free, and on another if not."""
    await stop(data_dir)
    log = data_dir / "temporal.log"
    # Anyone can take a port between our look and the server's bind, the server's own services included.
    # It then dies in one of several ways, and not all of them name the port.
    for wanted in (port, 0, 0):
        grpc_port, ui_port = _free_ports(wanted, wanted + 1000 if 0 < wanted < 64536 else 0)
        flags = [f"--port={grpc_port}", f"--ui-port={ui_port}" if ui else "--headless"]
        child = _spawn(program, data_dir, flags, tuned, log)
        server = Server(child.pid, f"{LOOPBACK}:{grpc_port}", f"http://{LOOPBACK}:{ui_port}" if ui else None)
        if await answers(server, START_SECONDS):
            return server
        hangs = verified_process(data_dir, child.pid)
        await stop(data_dir)
        if hangs:
            break
    cause = f"it gave no answer in {START_SECONDS} s" if hangs else _last_words(log)
    raise Unavailable(
        f"The embedded Temporal server didn't start: {cause}. Its log is {log}. "
        f"If {data_dir / DATABASE} is damaged, move it away to start afresh."
    )


async def answers(server: Server, seconds: float) -> bool:
    """Wait for the server to be ready for use. False if it dies or takes too long."""
    # Not at the top: the import takes as long as the server's start, and here the two overlap.
    from temporalio.service import RPCError

    with suppress(TimeoutError, psutil.Error):
        process = psutil.Process(server.pid)
        async with asyncio.timeout(seconds):
            while process.status() != psutil.STATUS_ZOMBIE:
                # Only once the port is this process's, so that we never talk to a stranger.
                if any(
                    each.laddr and each.laddr.port == server.port for each in process.net_connections("tcp4")
                ):
                    with suppress(RuntimeError, RPCError):
                        await _keep_closed_runs(server.address)
                        return True
                await asyncio.sleep(0.02)
    return False


async def stop(data_dir: Path) -> None:
    """Stop whatever server has `data_dir`'s database, even one whose starter died before it made a record."""
    for process in filter(None, (verified_process(data_dir, pid) for pid in psutil.pids())):
        # Every commit is on disk already, so there is no reason to wait for long polls to drain.
        with suppress(psutil.NoSuchProcess):
            process.terminate()
            deadline = time.monotonic() + STOP_SECONDS
            while process.is_running() and not _exited(process):
                if time.monotonic() > deadline:
                    process.kill()
                await asyncio.sleep(0.01)


def _last_words(log: Path) -> str:
    """A panic's message comes before its stack trace."""
    lines = log.read_text(errors="replace").strip().splitlines() or ["it exited without a word"]
    return next((line for line in lines if line.startswith("panic:")), lines[-1])[:300]


def _exited(process: psutil.Process) -> bool:
    # An orphan may never be reaped, and its other threads hold its ports for a moment after the first ends.
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1


def _spawn(
    program: Path, data_dir: Path, flags: list[str], tuned: bool, log: Path
) -> subprocess.Popen[bytes]:
    settings = ALWAYS | TUNED if tuned else ALWAYS
    command = [str(program.absolute()), *ARGUMENTS, f"--ip={LOOPBACK}", *flags]
    command += [f"--dynamic-config-value={name}={value}" for name, value in settings.items()]
    command += ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"]
    command += ["--disable-config-env", "--disable-config-file"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
    if tuned:
        environment = {"GOGC": "800", "GOMEMLIMIT": "1GiB", **environment}
    with log.open("wb") as output:
        child = subprocess.Popen(
            command,
            cwd=data_dir,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            # A group of its own, so that Ctrl-C in the terminal doesn't reach it.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
    threading.Thread(target=child.wait, name="freewheel-temporal", daemon=True).start()
    return child


async def _keep_closed_runs(address: str) -> None:
    from temporalio.api.namespace.v1 import NamespaceConfig
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, UpdateNamespaceRequest
    from temporalio.service import ConnectConfig, ServiceClient

    service = (await ServiceClient.connect(ConnectConfig(target_host=address))).workflow_service
    namespace = await service.describe_namespace(DescribeNamespaceRequest(namespace="default"))
    if namespace.config.workflow_execution_retention_ttl.ToTimedelta() < RETENTION:
        config = NamespaceConfig()
        config.workflow_execution_retention_ttl.FromTimedelta(RETENTION)
        await service.update_namespace(UpdateNamespaceRequest(namespace="default", config=config))


def _free_ports(*wanted: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(listen_locally(port)).getsockname()[1] for port in wanted]
