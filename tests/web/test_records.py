"""Exporting and erasing."""

import pytest

from freewheel import Caller
from freewheel.debugger import read_file, replay
from tests.web.conftest import ask, id_of, log, new_path, ok, refusal


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr("freewheel.client.erasure.SETTLE_SECONDS", 0.2)


async def test_staff_download_an_export_that_replays_and_the_owner_cannot(shop, tmp_path):
    path = f'{new_path()} "é'
    await ask(shop.ana, path, "add much")
    refusal(await shop.ana.get(f"{path}/export"), 403)

    response = await shop.staff.get(f"{path}/export")

    assert response.headers["content-disposition"].endswith("__%C3%A9.freewheel.gz")
    (file := tmp_path / "export").write_bytes(response.content)
    recording = await read_file(file)
    assert (recording.head, len(recording.blobs) > 0) == (len(await log(shop.staff, path)), True)
    assert await replay(recording) == []


async def test_a_session_with_the_longest_id_is_exported_with_its_subagent(shop, path, tmp_path):
    path += "é" * 122
    await ask(shop.ana, path, "delegate")
    response = await shop.staff.get(f"{path}/export")
    assert response.is_success, response.text
    (file := tmp_path / "export").write_bytes(response.content)
    assert len((await read_file(file)).children) == 1


async def test_staff_erase_an_owners_sessions_after_a_dry_run_and_a_slip_erases_nothing(shop, path):
    id, owner = id_of(path), f"owner-of-{id_of(path)}"
    await shop.client.session(id, owner=Caller(id=owner)).ask("Hi")
    plan = {"sessions": [id], "forks": []}

    async def erase(user=shop.staff, **body):
        return await user.post("/v1/erase", json=body)

    refusal(await erase(shop.ana, session=id), 403)
    assert "dryrun" in refusal(await erase(session=id, dryrun=True), 422)
    for body in ({}, {"session": id, "owner": owner}, {"session": " "}):
        assert "either" in refusal(await erase(**body), 422)
    assert ok(await erase(session=id, dry_run=True)) == plan
    ok(await shop.staff.get(path))

    assert ok(await erase(owner=owner)) == plan
    refusal(await shop.staff.get(path), 404)
    refusal(await erase(session=id), 404)
