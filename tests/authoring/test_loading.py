import os
import sys

import pytest

from freewheel.authoring import load_agent
from freewheel.errors import AgentError


def tool_file(options="", parameters="", body="pass", name="t"):
    return f'@tool({options})\ndef {name}({parameters}):\n    "Does it."\n    {body}\n'


def subagent(path):
    return {f"{path}/instructions.md": "Dig.", f"{path}/agent.py": 'agent = Agent(description="Digs.")'}


SLOT = 'count = define_state("count", int)'
DISABLE = "tool = disable_tool()"


def test_instructions_alone_make_an_agent(write):
    agent = load_agent(write({}))
    prompt = agent.prompt()
    assert (agent.name, prompt.model, prompt.system) == ("agent", "claude-sonnet-5-6", "Be brief.")
    assert [spec.name for spec in prompt.tools] == ["ask_question", "follow_up", "hand_off"]
    assert prompt.server_tools == []


def test_a_tool_is_named_after_its_file(write):
    files = {"tools/quote-me.py": tool_file(), "tools/_draft.py": "oops(", "tools/.#lock.py": "oops("}
    assert load_agent(write(files)).tools["quote-me"].spec.name == "quote-me"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are evaluated at once")
def test_annotations_may_name_what_only_a_type_checker_imports(write):
    files = {
        "tools/t.py": '@tool\ndef t(n: int, ctx: ToolContext) -> Mapping:\n    "Does it."',
        "hooks/mail.py": '@hook("reply")\ndef mail(event: Event, ctx): pass',
    }
    assert load_agent(write(files)).tools["t"].json_schema["required"] == ["n"]
    with pytest.raises(AgentError, match="The type of n is missing"):
        load_agent(write({"tools/t.py": tool_file(parameters="n: list[Absent]")}))


def test_settings_reach_the_profile_and_the_prompt(write):
    settings = """
        from datetime import timedelta
        class Local:
            model = "tiny"
        agent = Agent(
            model=Local(), name="desk", max_steps=5, idle_timeout=timedelta(hours=1), max_tokens=99,
            timezone="Asia/Tokyo", options={"speed": "fast"},
        )
    """
    hook = '@hook("reply", "turn.started")\ndef mail(event, ctx): pass'
    agent = load_agent(write({"agent.py": settings, "hooks/mail.py": hook}))
    profile, prompt = agent.profile, agent.prompt("Other.")
    assert (profile.name, profile.timezone) == ("desk", "Asia/Tokyo")
    assert (profile.limits.max_steps, profile.limits.idle_timeout) == (5, 3600)
    assert profile.hooks == {"mail": ["reply", "turn.started"]}
    assert (prompt.model, prompt.max_tokens, prompt.system) == ("tiny", 99, "Other.")
    assert prompt.options == {"speed": "fast"}
    assert type(agent.provider).__name__ == "Local"


def test_a_reload_sees_an_edit_of_the_same_size_and_time(write):
    directory = write(
        {
            "lib/price.py": "CENTS = 1",
            "tools/t.py": "from ..lib.price import CENTS\n" + tool_file(body="return CENTS"),
        }
    )
    file = directory / "lib/price.py"
    before, first = file.stat(), load_agent(directory)
    write({"lib/price.py": "CENTS = 2"})
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (first.tools["t"](), load_agent(directory).tools["t"]()) == (1, 2)


def test_optional_files_are_imported_only_when_asked_for(write):
    files = {"lib/s.py": SLOT, "auth.py": "1 / 0", "evals/quote.py": "from ..lib.s import count"}
    agent = load_agent(write(files))
    assert agent.module("evals.quote").count is agent.slots["count"]
    assert agent.module("offline") is None
    with pytest.raises(AgentError, match=r"auth\.py:2: ZeroDivisionError"):
        agent.module("auth")


def test_built_ins_can_be_replaced_and_disabled(write):
    files = {"agent.py": "agent = Agent(web=True)", "tools/hand_off.py": tool_file()}
    agent = load_agent(write(files | {"tools/web_search.py": DISABLE, "tools/follow_up.py": DISABLE}))
    assert agent.builtins == {
        "ask_question": "on",
        "hand_off": "replaced",
        "follow_up": "disabled",
        "load_skill": "off",
        "web_search": "disabled",
        "web_fetch": "on",
    }
    assert list(agent.tools) == ["ask_question", "hand_off"]
    assert agent.tools["hand_off"].description == "Does it."
    assert agent.prompt().server_tools == ["web_fetch"]


def test_a_subagent_has_only_the_tools_and_slots_that_it_imports(write):
    files = subagent("subagents/digger") | {
        "agent.py": 'agent = Agent(model="openai:small")',
        "lib/s.py": SLOT,
        "lib/other.py": 'other = define_state("other", str)',
        "tools/t.py": "from ..lib import s\n" + tool_file(),
        "tools/private.py": tool_file(),
        "subagents/digger/tools/shared.py": "from ....tools.t import t",
    }
    agent = load_agent(write(files))
    child = agent.subagents["digger"]
    assert (list(child.tools), list(child.slots)) == (["ask_question", "shared"], ["count"])
    assert (child.name, child.prompt().model) == ("digger", "openai:small")
    assert (agent.tools["t"].name, agent.tools["digger"].plan.kind) == ("t", "subagent")


def test_a_tool_may_import_another(write):
    files = {
        "tools/a.py": tool_file(body="return 1"),
        "tools/b.py": "from .a import t\n" + tool_file(name="b", body="return t() + 1"),
    }
    assert load_agent(write(files)).tools["b"]() == 2


def test_an_absolute_import_cannot_make_a_second_slot(write, monkeypatch, tmp_path):
    write({"lib/s.py": SLOT, "tools/t.py": "from desk.lib.s import count\n" + tool_file()}).rename(
        tmp_path / "desk"
    )
    with pytest.raises(AgentError, match=r"t\.py:2: .*relatively"):
        load_agent(tmp_path / "desk")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        with pytest.raises(AgentError, match=r"t\.py gets count from a second copy of desk.lib.s\.py"):
            load_agent(tmp_path / "desk")
    finally:
        for name in ("desk", "desk.lib", "desk.lib.s"):
            sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "save", [lambda text: text.encode("utf-8-sig"), lambda text: text.replace("\n", "\r\n").encode()]
)
def test_markdown_reads_the_same_however_it_was_saved(write, save):
    files = {
        "instructions.md": "Café\nrules\n",
        "skills/fit.md": "---\ndescription: For fittings\n---\nMeasure.\n",
    }
    clean = load_agent(write(files)).prompt()
    assert load_agent(write({name: save(text) for name, text in files.items()})).prompt() == clean
    assert clean.system.startswith("Café\nrules") and clean.system.endswith("- fit: For fittings")


NESTED = ["subagents/a", "subagents/a/subagents/b", "subagents/a/subagents/b/subagents/c"]
MISTAKES = [
    ({"instructions.md": " \n"}, r"instructions\.md: The file is empty"),
    ({"instructions.md": "Hi".encode("utf-16")}, r"instructions\.md: .*UTF-8"),
    ({"instructions.md": "Hi".encode("utf-16-le")}, r"instructions\.md: .*UTF-8"),
    ({"tools/t.py": "def t(): pass"}, r"t\.py has no tool\. Put @tool"),
    ({"tools/t.py": tool_file() + tool_file(name="u")}, r"t\.py has more than one tool: t, u"),
    ({"tools/t.py": "import not_installed"}, r"t\.py:2: ModuleNotFoundError.*Install it"),
    ({"tools/t.py": "from ..lib.nope import x"}, r"t\.py:2: .*'agent\.lib'.*file's name"),
    ({"hook/mail.py": ""}, "hook isn't loaded. Rename it to hooks"),
    ({"tools/t.py": "from ..lib.x import y", "lib/x.py": "\ndef ("}, r"x\.py:2: SyntaxError"),
    ({"tools/t.py": "sys.exit(3)"}, r"t\.py:2: SystemExit"),
    ({"tools/t.py": "@tool\ndef t(): pass"}, r"t\.py:2: .*no description"),
    ({"tools/my tool.py": tool_file()}, r"my tool\.py: .*would refuse the name"),
    ({"tools/t.py": tool_file('name="other"')}, r"t\.py: .*Remove name="),
    ({"tools/t.py": tool_file('effect="raed"')}, r"t\.py:2: .*Did you mean read\?"),
    ({"tools/t.py": tool_file("inline=True")}, r"t\.py:2: inline=True needs"),
    ({"tools/t.py": tool_file("timeout=0")}, r"t\.py:2: timeout=0"),
    ({"tools/t.py": tool_file(parameters="x")}, r"t\.py:2: .*x has no type"),
    ({"tools/t.py": tool_file(parameters="**x: int")}, r"t\.py:2: .*plain parameter"),
    ({"tools/t.py": tool_file(parameters="x: threading.Thread")}, r"t\.py:2: .*can't write as JSON"),
    ({"tools/t.py": tool_file(body="yield")}, r"t\.py:2: .*yields"),
    (
        {"tools/t.py": tool_file("approval=lambda cost: True", "costs: int")},
        r"t\.py:2: .*Did you mean costs\?",
    ),
    ({"tools/t.py": tool_file('approval=Approval(who="boss")')}, r"t\.py:2: who='boss'"),
    ({"tools/billing/t.py": tool_file()}, r"billing: Only files directly in tools/"),
    ({"tools/web_serch.py": DISABLE}, r"web_serch\.py disables .*Did you mean web_search\.py\?"),
    ({"lib/a.py": SLOT, "lib/b.py": SLOT}, r"a\.py and .*b\.py each define a slot named count"),
    ({"lib/a.py": 'class B(BaseModel):\n    x: int\nb = define_state("b", B)'}, r"a\.py: .*pass initial="),
    ({"lib/a.py": 'b = define_state("b", {})'}, r"a\.py:2: .*takes a type.*initial="),
    ({"lib/a.py": 'b = define_state("b", int | str)'}, r"a\.py:2: .*Pass initial="),
    ({"agent.py": 'agent = Agent(instructions="Be kind.")'}, r"agent\.py:2: .*instructions\.md"),
    ({"lib/a.py": 'b = define_state("b", int, migrate=max)'}, r"a\.py:2: .*version=2"),
    ({"agent.py": "x = 1"}, r"agent\.py has no Agent"),
    ({"agent.py": "agent = Agent(max_step=1)"}, r"agent\.py:2: .*Did you mean max_steps\?"),
    ({"agent.py": "agent = Agent(max_steps=0)"}, r"agent\.py:2: .*at least 1"),
    ({"agent.py": "agent = Agent(model=3)"}, r"agent\.py:2: .*model"),
    ({"agent.py": 'agent = Agent(timezone="Mars")'}, r"agent\.py:2: .*IANA"),
    ({"hooks/h.py": '@hook("replay")\ndef h(e, c): pass'}, r"h\.py:2: .*Did you mean reply\?"),
    ({"hooks/h.py": '@hook("hook.ran")\ndef h(e, c): pass'}, r"h\.py:2: .*for ever"),
    ({"hooks/h.py": '@hook("end")\ndef h(e): pass'}, r"h\.py:2: .*\(event, ctx\)"),
    ({"skills/s.md": "---\ndescription: a: b\n---\nx"}, r"s\.md: .*quotes"),
    ({"skills/s.md": "---\ndescription: a\nx"}, r"s\.md: .*never ends"),
    ({"skills/s.py": "@skill\ndef s(ctx): pass"}, r"s\.py:2: .*no description"),
    ({"connections/c.py": 'connection = MCPServer(command="a b")'}, r"c\.py:2: .*list of strings"),
    ({"subagents/a/instructions.md": "Dig."}, r"a.agent\.py: .*needs a description"),
    ({"subagents/a/agent.py": "agent = Agent()"}, r"a.instructions\.md: No such file"),
    (subagent("subagents/t") | {"tools/t.py": tool_file()}, r"already a tool named t"),
    (
        subagent("subagents/a") | {"subagents/a/hooks/h.py": '@hook("end")\ndef h(e, c): pass'},
        r"can't have hooks",
    ),
    (
        {k: v for path in [*NESTED, f"{NESTED[-1]}/subagents/d"] for k, v in subagent(path).items()},
        r"subagents.d: Subagents can nest 3 deep",
    ),
]


@pytest.mark.parametrize(("files", "message"), MISTAKES)
def test_a_mistake_is_reported_with_its_file_and_fix(write, files, message):
    with pytest.raises(AgentError, match=message):
        load_agent(write(files))


def test_a_wrong_directory_is_explained(write, tmp_path):
    with pytest.raises(AgentError, match="no agent directory"):
        load_agent(tmp_path / "nowhere")
    with pytest.raises(AgentError, match="Did you mean the agent in"):
        load_agent(write({}).parent)
