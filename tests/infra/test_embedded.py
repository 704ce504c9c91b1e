import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import pytest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest

from freewheel.connection import connect
from freewheel.embedded import embedded_server, running_address
from freewheel.embedded.binary import find_temporal
from freewheel.errors import Unavailable
from freewheel.settings import DATA_DIR, Settings
from tests.services import free_port

pytestmark = pytest.mark.usefixtures("clean_environment")

USER = """
import asyncio, pathlib
from freewheel.embedded import embedded_server

async def main():
    async with embedded_server(pathlib.Path(".freewheel"), port=0) as server:
        print(server.pid, flush=True)
        await asyncio.sleep(120)

asyncio.run(main())
"""


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def another_user():
    return subprocess.Popen([sys.executable, "-c", USER], stdout=subprocess.PIPE, start_new_session=True)


async def test_workflows_survive_a_killed_server():
    async with embedded_server(DATA_DIR, port=0) as first:
        client = await connect(Settings(), first.address)
        started = await client.start_workflow("Anything", id="kept", task_queue="nobody")
        os.kill(first.pid, signal.SIGKILL)
    async with embedded_server(DATA_DIR, port=0) as second:
        client = await connect(Settings(), second.address)
        assert (await client.get_workflow_handle("kept").describe()).run_id == started.result_run_id
        found = await client.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace="default")
        )
        assert found.config.workflow_execution_retention_ttl.ToTimedelta().days > 365


async def test_taken_port_is_left_alone_and_everything_stays_on_loopback():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        async with embedded_server(DATA_DIR, port=port) as server:
            assert not server.address.endswith(f":{port}")
            assert running_address(DATA_DIR) == server.address
            assert (await connect(Settings())).service_client.config.target_host == server.address
            with urllib.request.urlopen(server.ui_url) as page:
                assert b"<html" in page.read()
            assert {each.laddr.ip for each in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
    assert running_address(DATA_DIR) is None


async def test_server_outlives_ctrl_c_in_its_starter_and_stops_with_its_last_user():
    with another_user() as starter:
        pid = int(starter.stdout.readline())
        async with embedded_server(DATA_DIR, port=0) as server:
            os.killpg(starter.pid, signal.SIGINT)
            starter.wait(30)
            assert server.pid == pid
            assert await (await connect(Settings(), server.address)).service_client.check_health()
    assert not alive(pid)


@pytest.mark.parametrize("recorded", [True, False])
async def test_orphan_is_adopted_or_if_unrecorded_replaced(recorded):
    with another_user() as starter:
        pid = int(starter.stdout.readline())
        starter.kill()
    assert alive(pid)
    if not recorded:
        (DATA_DIR / "server.json").unlink()
    async with embedded_server(DATA_DIR, port=0) as server:
        assert (server.pid == pid) == alive(pid) == recorded
    assert not alive(pid) and not alive(server.pid)


async def test_process_that_inherited_the_pid_is_left_alone():
    async with AsyncExitStack() as stack:
        bystander = stack.enter_context(subprocess.Popen(["sleep", "120"]))
        stack.callback(bystander.kill)
        DATA_DIR.mkdir()
        record = {"pid": bystander.pid, "address": f"127.0.0.1:{free_port()}", "ui_url": None}
        (DATA_DIR / "server.json").write_text(json.dumps(record))
        assert running_address(DATA_DIR) is None
        async with embedded_server(DATA_DIR, port=0, ui=False) as server:
            assert server.ui_url is None
        assert bystander.poll() is None


async def test_damaged_database_is_reported_and_kept():
    DATA_DIR.mkdir()
    (DATA_DIR / "temporal.db").write_bytes(b"not a database" * 100)
    with pytest.raises(Unavailable, match=r"temporal\.db is damaged"):
        async with embedded_server(DATA_DIR, port=0):
            pass
    assert (DATA_DIR / "temporal.db").read_bytes() == b"not a database" * 100


@pytest.fixture
async def panicking(tmp_path, monkeypatch):
    """Makes the server panic at its next few starts, as it does when its port is taken at the last moment."""
    program, left = tmp_path / "temporal", tmp_path / "panics-left"
    program.write_text(
        f"""#!/bin/sh
        left=$(cat '{left}')
        [ "$1" = server ] && [ "$left" -gt 0 ] || exec '{await find_temporal()}' "$@"
        echo $((left - 1)) > '{left}'
        printf 'panic: nil pointer dereference\\n\\ngoroutine 1 [running]:\\n\\tmain.go:18\\n'
        exit 2
        """
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return lambda times: left.write_text(str(times))


async def test_server_that_dies_as_it_starts_is_started_again(panicking):
    panicking(2)
    async with embedded_server(DATA_DIR, port=0, ui=False) as server:
        assert await (await connect(Settings(), server.address)).service_client.check_health()


async def test_server_that_keeps_dying_is_reported_by_its_panic(panicking):
    panicking(3)
    with pytest.raises(Unavailable, match="didn't start: panic: nil pointer dereference"):
        async with embedded_server(DATA_DIR, port=0):
            pass


async def test_directory_with_an_awkward_name_works():
    async with embedded_server(Path("my shop #1 é 100%?"), port=0) as server:
        assert running_address(Path("my shop #1 é 100%?")) == server.address
        assert Path("my shop #1 é 100%?/temporal.db").stat().st_size > 0


async def test_unreachable_server_is_named_with_the_way_out():
    address = os.environ["TEMPORAL_ADDRESS"] = f"127.0.0.1:{free_port()}"
    with pytest.raises(Unavailable, match=f"{address}: the connection was refused.*freewheel dev"):
        await connect(Settings())
