import asyncio
import hashlib
import os
import socket
import uuid

import pytest

from freewheel.cache import Cache
from freewheel.errors import StoreError
from freewheel.keys import Keyring
from freewheel.log.events import NoteAdded
from freewheel.log.values import FORMAT, INLINE_BYTES, Blob, Caller
from freewheel.store import Manifest, Store, bucket
from freewheel.store.directory import Directory

pytestmark = pytest.mark.usefixtures("clean_environment")


@pytest.fixture(params=["directory", "s3"])
def location(request, tmp_path, clean_environment, s3):
    if request.param == "directory":
        return str(tmp_path / "store")
    s3.start()
    os.environ.update(s3.env)
    return f"{s3.url}/{uuid.uuid4().hex}"


@pytest.fixture
def store(location, new_key):
    return Store(location, Keyring([new_key()]))


def manifest(session_id, owner=None, **fields):
    return Manifest(
        session_id=session_id,
        task_queue="shop",
        incarnation=uuid.uuid4().hex,
        owner=Caller(id=owner) if owner else None,
        **fields,
    )


def notes(first, last):
    return [NoteAdded(seq=seq, text="canary") for seq in range(first, last + 1)]


async def seqs(session, **bounds):
    return [event.seq async for page in session.events(**bounds) for event in page]


async def fill(store, session_id, owner):
    session = store.session(session_id)
    await session.claim_manifest(manifest(session_id, owner))
    await session.put_events(notes(1, 3))
    await session.put_history(0, "run", b"canary")
    await session.write("record", b"canary")
    return await session.put_value("canary" * INLINE_BYTES)


async def test_looking_creates_nothing(store, tmp_path):
    session = store.session("nobody")
    assert await store.identity(create=False) is None
    assert await store.sessions_of("ann") == await seqs(session) == []
    assert await session.manifest() is await session.read("record") is None
    await session.erase()
    assert await session.is_empty()
    assert list(tmp_path.iterdir()) == []


async def test_racing_processes_agree_on_one_identity_and_one_secret(location):
    stores = [Store(location) for _ in range(8)]
    [identity] = set(await asyncio.gather(*(each.identity(create=True) for each in stores)))
    assert await Store(location).identity(create=False) == identity
    assert len(set(await asyncio.gather(*(each.owner_key("ann") for each in stores)))) == 1


async def test_of_racing_claims_one_wins_and_all_learn_which(store):
    session = store.session("s")
    for name in map(str, range(10)):
        results = await asyncio.gather(*(session.claim(name, b"%d" % rival) for rival in range(12)))
        assert set(results) == {await session.read(name)}


async def test_of_racing_owners_only_the_winner_has_the_session(store):
    owners = [f"owner{number}" for number in range(6)]
    results = await asyncio.gather(
        *(store.session("s").claim_manifest(manifest("s", each)) for each in owners)
    )
    winner = await store.session("s").manifest()
    assert results == [winner] * len(owners)
    assert [each for each in owners if await store.sessions_of(each)] == [winner.owner.id]


async def test_claim_cut_short_leaves_no_session_for_its_owner(tmp_path, monkeypatch):
    store = Store(str(tmp_path))
    await store.owner_key("ann")
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(Directory, "claim", None)
        await store.session("s").claim_manifest(manifest("s", "ann"))
    await store.session("s").claim_manifest(manifest("s", "bob"))
    assert (await store.sessions_of("ann"), await store.sessions_of("bob")) == ([], ["s"])


async def test_any_id_gets_a_place_of_its_own(store, tmp_path):
    ids = ["a", "A", "a/b", "a/blobs", "..", "../../out", "con", "%61", " ", "\x00", "é" * 500, "é" * 499]
    for each in ids:
        await store.session(each).claim_manifest(manifest(each, "ann"))
    await store.session("a").erase()
    assert await store.sessions_of("ann") == ids[1:]
    paths = [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")]
    assert all(path.startswith("store") and path == path.lower() for path in paths)


async def test_large_values_become_blobs_that_a_fork_can_copy(store):
    session, fork = store.session("s"), store.session("fork")
    assert (await session.put_value({"a": 1})).blob is None
    value = {"rows": ["x" * INLINE_BYTES]}
    stored = await session.put_value(value)
    assert stored.value is None and stored.blob
    (await session.get_value(stored))["rows"].clear()
    assert await session.get_value(stored) == value
    with pytest.raises(StoreError, match="lacks"):
        await fork.get_value(stored)
    await fork.write_blob(stored.blob, await session.get_blob(stored.blob))
    assert await fork.get_value(stored) == value


async def test_any_bytes_come_back_unchanged(location, new_key):
    session = Store(location).session("s")
    for data in (b"", Keyring([new_key()]).seal(b"looks sealed"), os.urandom(6_000_000), b"z" * 100_000):
        assert await session.get_blob(await session.put_blob(data)) == data


def test_cache_drops_the_least_recently_used():
    cache = Cache(limit=8)
    cache.put("a", b"aaaa")
    cache.put("b", b"bbbb")
    cache.get("a")
    cache.put("c", b"cccc")
    assert [cache.get(name) for name in "abc"] == [b"aaaa", None, b"cccc"]


async def test_overlapping_segments_give_each_event_once(store):
    session = store.session("s")
    for first, last in [(1, 4), (1, 6), (5, 9), (10, 12)]:
        await session.put_events(notes(first, last))
    assert await session.segments() == [(1, 4), (1, 6), (5, 9), (10, 12)]
    assert await seqs(session) == list(range(1, 13))
    assert await seqs(session, after=3, until=10) == list(range(4, 11))
    assert await seqs(session, after=12) == []


async def test_gap_in_the_events_is_an_error_only_for_readers_that_cross_it(store):
    session = store.session("s")
    await session.put_events(notes(1, 2))
    await session.put_events(notes(5, 6))
    assert (await seqs(session, until=2), await seqs(session, after=4)) == ([1, 2], [5, 6])
    with pytest.raises(StoreError, match="event 3"):
        await seqs(session)
    with pytest.raises(StoreError, match="event 7"):
        await seqs(session, after=4, until=9)


async def test_later_history_of_a_run_replaces_the_earlier(store):
    session = store.session("s")
    for order, run, data in [(10, "b", b"old"), (2, "c", b"c"), (10, "b", b"newer"), (9, "b", b"newest")]:
        await session.put_history(order, run, data)
    assert (await session.histories(), await session.get_history("b")) == (["c", "b"], b"newest")


async def test_erasure_removes_one_session_and_leaves_the_other_whole(store, tmp_path):
    erased, kept = await fill(store, "gone", "ann"), await fill(store, "kept", "ann")
    assert not await store.session("gone").is_empty()
    await store.session("gone").erase()
    assert await store.session("gone").is_empty()
    assert await store.sessions_of("ann") == ["kept"]
    assert not list(tmp_path.rglob("gone*"))
    with pytest.raises(StoreError):
        await store.session("gone").get_value(erased)
    assert b"canary" in await store.session("kept").get_blob(kept.blob)


async def test_with_keys_no_text_or_digest_of_it_is_readable(tmp_path, new_key):
    store = Store(str(tmp_path), Keyring([new_key()]))
    await fill(store, "s", "canary")
    assert (await store.session("s").put_blob(b"canary")).key != hashlib.sha256(b"canary").hexdigest()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) > 6
    assert not any("canary" in str(file) or b"canary" in file.read_bytes() for file in files)


async def test_keys_can_be_turned_on_and_rotated(location, new_key):
    old, new = new_key(), new_key()
    await fill(Store(location), "s", "ann")
    owner_key = await Store(location).owner_key("ann")
    for keys in ([old], [old, new], [new, old], [old, new]):
        store = Store(location, Keyring(keys))
        await store.check_keys()
        assert (await store.owner_key("ann"), await seqs(store.session("s"))) == (owner_key, [1, 2, 3])
    for keys in ([], [old], [new]):
        with pytest.raises(StoreError, match="FREEWHEEL_ENCRYPTION_KEYS"):
            await Store(location, Keyring(keys)).check_keys()
    with pytest.raises(StoreError, match="encrypted"):
        await Store(location).owner_key("ann")


async def test_wrong_key_writes_nothing_and_locks_nobody_out(store, new_key):
    await store.check_keys()
    for keys in ([], [new_key()]):
        with pytest.raises(StoreError, match="encrypted under key"):
            await Store(store.location, Keyring(keys)).session("s").put_blob(b"x")
    await store.check_keys()
    assert await store.session("s").is_empty()


async def test_of_first_workers_with_different_keys_only_one_starts(location, new_key):
    checks = [Store(location, Keyring([new_key()])).check_keys() for _ in range(5)]
    assert (await asyncio.gather(*checks, return_exceptions=True)).count(None) == 1


async def test_newer_format_asks_for_an_upgrade(store):
    with pytest.raises(StoreError, match="Upgrade Freewheel"):
        await store.session("s").claim_manifest(manifest("s", format=FORMAT + 1))


async def test_damaged_blob_is_reported(tmp_path):
    session = Store(str(tmp_path)).session("s")
    blob = await session.put_blob(b"x" * 10_000)
    [file] = tmp_path.rglob(blob.key)
    file.write_bytes(file.read_bytes()[:-3])
    with pytest.raises(StoreError, match="damaged"):
        await session.get_blob(blob)


async def test_unusable_location_is_reported(tmp_path):
    (tmp_path / "file").touch()
    for location, cause in [(str(tmp_path / "file"), "Not a directory"), ("ftp://host/x", "ftp://")]:
        with pytest.raises(StoreError, match=cause):
            await Store(location).identity(create=True)


async def test_missing_bucket_and_wrong_password_are_errors_and_not_absence(s3):
    s3.start()
    os.environ.update(s3.env)
    with pytest.raises(StoreError, match="NoSuchBucket"):
        await Store("s3://no-such-bucket").identity(create=False)
    os.environ["AWS_SECRET_ACCESS_KEY"] = "hunter2"
    with pytest.raises(StoreError, match="403") as caught:
        await Store(s3.url).identity(create=False)
    assert "hunter2" not in str(caught.value)


async def test_endpoint_that_lacks_credentials_or_never_answers_is_reported(monkeypatch):
    monkeypatch.setattr(bucket, "SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        os.environ.update(AWS_ENDPOINT_URL=url, AWS_METADATA_ENDPOINT=url)
        with pytest.raises(StoreError, match="no credentials"):
            await Store("s3://bucket").identity(create=False)
        os.environ.update(AWS_ACCESS_KEY_ID="id", AWS_SECRET_ACCESS_KEY="secret")
        with pytest.raises(StoreError, match="didn't answer"):
            await Store("s3://bucket").session("s").get_blob(Blob(key="0" * 64, size=1))
