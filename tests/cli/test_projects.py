"""`freewheel init` and `freewheel info`."""

import re
import subprocess
import sys


async def test_init_writes_the_bike_shop_and_info_describes_it(cli, tmp_path):
    assert "cd 'my shop' && freewheel dev" in (await cli("init", "my shop")).out
    assert not list(tmp_path.rglob("__pycache__"))
    shown = (await cli("info", "--agent", "my shop/agent")).out
    for words in (
        "Model: claude-sonnet-5-6",
        "remember_bike  [state",
        "- wheel_size: string | null",
        "bikeshop.garage",
    ):
        assert words in shown
    booking = (await cli("info", "--agent", "my shop/agent", "--json")).json["tools"]["book_repair"]
    assert (booking["effect"], booking["approval"]) == ("idempotent", "requester")
    assert booking["input_schema"]["required"] == ["service_id", "start"]


async def test_info_shows_each_built_ins_standing_and_the_subagents(cli, tmp_path):
    await cli("init", "--template", "research")
    (tmp_path / "agent/tools/hand_off.py").write_text(
        'from freewheel import tool\n@tool\ndef hand_off():\n "Mine."'
    )
    shown = (await cli("info")).out
    for row in ("web_search +disabled", "web_fetch +on", "hand_off +replaced", "Subagent researcher"):
        assert re.search(row, shown), row


async def test_what_an_agent_prints_stays_out_of_the_json(cli, tmp_path):
    await cli("init", "--template", "minimal")
    with (tmp_path / "agent/agent.py").open("a") as file:
        file.write("print('loading')")
    shown = await cli("info", "--json")
    assert "order_status" in shown.json["tools"] and "loading" in shown.err


async def test_init_overwrites_nothing(cli, tmp_path):
    (tmp_path / ".gitignore").write_bytes(b"\xef\xbb\xbf.env\r\nnotes")
    await cli("init")
    assert (tmp_path / ".gitignore").read_text("utf-8-sig").split() == [
        ".env",
        "notes",
        ".freewheel/",
        "__pycache__/",
    ]
    (tmp_path / "agent/instructions.md").write_text("Mine.")
    assert "exists already" in (await cli("init", status=1)).err
    assert (tmp_path / "agent/instructions.md").read_text() == "Mine."
    assert "can't be written" in (await cli("init", ".gitignore", status=1)).err


async def test_info_names_a_broken_file(cli, shop):
    (shop / "agent/tools/broken.py").write_text("\nimport no_such_package")
    assert "agent/tools/broken.py:2" in (await cli("info", "--agent", shop / "agent", status=1)).err


async def test_info_names_a_model_that_no_provider_takes(cli, tmp_path):
    await cli("init", "--template", "minimal")
    (tmp_path / "agent/agent.py").write_text('from freewheel import Agent\nagent = Agent(model="gpt-5")')
    assert "agent.py: The model 'gpt-5' doesn't name a provider" in (await cli("info", status=1)).err


def test_short_commands_leave_the_heavy_libraries_alone(shop):
    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "freewheel", *arguments]
        trace = subprocess.run(command, cwd=shop, capture_output=True, text=True, check=True).stderr
        return set(re.findall(r"\| +(\w+)$", trace, re.MULTILINE))

    assert not imported("--help") & {"pydantic", "temporalio", "anthropic"}
    assert imported("info") & {"pydantic", "temporalio", "anthropic", "fastapi"} == {"pydantic"}
