import copy

import pytest
from pydantic import Secret, SecretBytes, SecretStr, create_model
from structlog.testing import capture_logs

from freewheel import define_state
from freewheel.errors import AgentError, Refused
from freewheel.log.values import SlotValue

LIB = """
    from pydantic import Field
    from uuid import uuid4
    class Bike(BaseModel):
        make: str
        wheel_size: str = Field("700c", alias="wheelSize")
    class Garage(BaseModel):
        bikes: dict[str, Bike] = {}
    def migrate(old, version):
        return {"bikes": {label: {"make": bike.pop("brand")} for label, bike in old["bikes"].items()}}
    garage = define_state("garage", Garage, version=2, migrate=migrate)
    note = define_state("note", str | None, initial="hello")
    cart = define_state("cart", str, initial=lambda: uuid4().hex)
    anything = define_state("anything", list)
    def add(g):
        g.bikes["a"] = Bike(make="Surly")
    def add_and_fail(g):
        add(g)
        raise ValueError
"""
SURLY = {"bikes": {"a": {"make": "Surly", "wheel_size": "700c"}}}


@pytest.fixture
def run(start, call):
    async def run(*lines, effect="state", **state):
        body = "".join(f"\n    {line}" for line in lines)
        source = f'from ..lib.s import *\n@tool(effect="{effect}")\ndef t():\n    "Does it."{body}'
        runtime = await start({"lib/s.py": LIB, "tools/t.py": source})
        before = copy.deepcopy(state)
        outcome = await runtime.run(call("t", state=state))
        assert state == before
        return outcome

    return run


@pytest.mark.parametrize(
    "lines",
    [
        ["garage.update(lambda g: Garage(bikes={'a': Bike(make='Surly')}))"],
        ["garage.update(lambda g: {'bikes': {'a': {'make': 'Surly'}}})"],
        ["garage.update(add)"],
        ["add(garage.get())"],
        ["add(garage.update(lambda g: g))"],
        ["g = garage.get()", "add(g)", "garage.update(lambda _: g)"],
    ],
)
async def test_every_way_of_writing_is_saved(run, lines):
    outcome = await run(*lines, "return garage.get().bikes['a'].make")
    assert outcome.output.value == "Surly"
    assert outcome.writes == {"garage": SlotValue(value=SURLY, version=2)}


async def test_only_changed_slots_are_written(run):
    outcome = await run("garage.update(add)", "note.get()", garage=SlotValue(value=SURLY, version=2))
    assert outcome.writes == {}


async def test_an_optional_slot_can_be_cleared(run):
    assert (await run("note.update(lambda _: None)")).writes == {"note": SlotValue(value=None)}


async def test_a_random_first_value_is_kept(run):
    outcome = await run("return cart.get()")
    assert outcome.writes["cart"].value == outcome.output.value


async def test_an_update_that_fails_half_way_leaves_nothing(run):
    outcome = await run("try: garage.update(add_and_fail)", "except ValueError: return garage.get()")
    assert (outcome.output.value, outcome.writes) == ({"bikes": {}}, {})


@pytest.mark.parametrize(
    ("effect", "lines", "logged"),
    [
        ("read", ["garage.update(add)"], 'effect="state"'),
        ("read", ["add(garage.get())"], 'effect="state"'),
        ("state", ["garage.update(lambda g: {'bikes': 3})"], "bikes: Input should be"),
        ("state", ["garage.get().bikes['a'] = {'mark': 'x'}"], "make: Field required"),
        ("state", ["g = garage.get()", "garage.update(lambda g: g)", "add(g)"], "get() again"),
        ("state", ["note.update(lambda _: 'x' * 2**24)"], "16 MiB"),
        ("state", ["note.update(lambda _: '\\ud800')"], "isn't JSON"),
        ("state", ["for _ in range(70): anything.update(lambda v: [v])"], "64 deep"),
    ],
)
async def test_a_write_that_cannot_be_saved_fails_the_call(run, effect, lines, logged):
    with capture_logs() as logs:
        outcome = await run(*lines, effect=effect)
    assert "wasn't saved" in outcome.error
    assert logged in str(logs[0]["exc_info"])


async def test_a_new_field_takes_its_default(run):
    stored = SlotValue(value={"bikes": {"a": {"make": "Surly"}}}, version=2)
    outcome = await run("return garage.get().bikes['a'].wheel_size", effect="read", garage=stored)
    assert (outcome.output.value, outcome.writes) == ("700c", {})


async def test_an_older_version_is_migrated(run):
    stored = SlotValue(value={"bikes": {"a": {"brand": "Surly"}}}, version=1)
    outcome = await run("garage.update(lambda g: g)", garage=stored)
    assert outcome.writes == {"garage": SlotValue(value=SURLY, version=2)}


@pytest.mark.parametrize(
    ("stored", "logged"),
    [
        (
            SlotValue(value={"bikes": {"a": {"make": "x", "colour": "secret"}}}, version=2),
            "colour: no such field",
        ),
        (SlotValue(value=SURLY, version=3), "version 3"),
        (SlotValue(value={"cycles": {}}, version=1), "migration from version 1 raised KeyError"),
    ],
)
async def test_a_stored_value_that_no_longer_fits_is_left_alone(run, stored, logged):
    with capture_logs() as logs:
        outcome = await run("garage.update(add)", garage=stored)
    assert outcome.error == "The saved state garage can't be read, and was left as it is."
    assert logged in str(logs[0]["exc_info"]) and "secret" not in str(logs[0]["exc_info"])


async def test_a_value_from_staff_is_validated(start):
    runtime = await start({"lib/s.py": LIB})
    stored = await runtime.check_slot("", "garage", {"bikes": {"a": {"make": "Surly"}}})
    assert stored == SlotValue(value=SURLY, version=2)
    for name, value, code in [("garage", {"bikez": {}}, "invalid"), ("garages", {}, "not_found")]:
        with pytest.raises(Refused) as refusal:
            await runtime.check_slot("", name, value)
        assert refusal.value.code == code


@pytest.mark.parametrize("secret", [SecretStr, SecretBytes, Secret[int]])
def test_a_secret_that_would_be_saved_as_asterisks_is_refused(secret):
    with pytest.raises(AgentError, match="asterisks"):
        define_state("login", create_model("Login", tokens=(list[secret], [])))


def test_an_optional_slot_starts_as_none():
    assert define_state("order", str | None).initial() is None
