"""Reading an agent's directory. Whatever is wrong is reported now, by file, and not in a conversation."""

import os
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from freewheel.authoring import builtins
from freewheel.authoring.agent import Agent
from freewheel.authoring.connections import MCPServer
from freewheel.authoring.definition import Definition
from freewheel.authoring.handles import find_handles
from freewheel.authoring.hooks import Hook
from freewheel.authoring.package import Package
from freewheel.authoring.skills import Skill, markdown_skill
from freewheel.authoring.tools import Disabled, Tool, check_name
from freewheel.authoring.values import suggest
from freewheel.decoding import decoded
from freewheel.errors import AgentError

T = TypeVar("T")
MAX_DEPTH = 3
"""Levels of subagents under the root."""

_FOLDERS = ("tools", "skills", "hooks", "connections", "subagents")
_HOW = {
    Agent: ("Agent", "Write `agent = Agent(...)`"),
    Tool: ("tool", "Put @tool on one function"),
    Hook: ("hook", 'Put @hook("reply") or the like on one function'),
    Skill: ("skill", "Put @skill on one function"),
    MCPServer: ("connection", "Write `connection = MCPServer(...)`"),
}


def load_agent(path: str | os.PathLike[str]) -> Definition:
    """Load the agent in a directory afresh. Raises `AgentError`."""
    directory = Path(path).resolve()
    if not directory.is_dir():
        raise AgentError(
            f"There is no agent directory at {path}. Pass --agent DIR, or run `freewheel init .`."
        )
    package = Package(directory)
    try:
        return _Directory(package, directory, depth=0).load(parent=None)
    except BaseException:
        package.discard()
        raise


def _markdown(file: Path) -> str:
    return decoded(file.read_bytes(), "The file").replace("\r", "\n").strip()


class _Directory:
    def __init__(self, package: Package, directory: Path, depth: int) -> None:
        self.package, self.directory, self.depth = package, directory, depth
        self.modules: list[ModuleType] = []

    def load(self, parent: Agent | None) -> Definition:
        instructions = self._instructions()
        self._check_folders()
        config = self._config(parent)
        for file in self._entries("lib"):
            if file.suffix == ".py":
                self._import(file)
        skills = self._skills()
        tools, standing = self._tools(config, skills)
        hooks = {file.stem: self._export(file, Hook) for file in self._files("hooks", ".py")}
        if hooks and parent:
            raise AgentError(
                f"{self.package.show(self.directory / 'hooks')}: A subagent can't have hooks. "
                "Move them to the root agent, where its requests surface."
            )
        connections = {file.stem: self._export(file, MCPServer) for file in self._files("connections", ".py")}
        slots, resources = find_handles(self.package, self.modules)
        return Definition(
            name=config.name or self.directory.name,
            directory=self.directory,
            package=self.package,
            config=config,
            instructions=instructions,
            subagents=self._subagents(config, tools),
            tools=dict(sorted(tools.items())),
            builtins=standing,
            slots=slots,
            resources=resources,
            hooks=hooks,
            skills=skills,
            connections=connections,
        )

    def _instructions(self) -> str:
        file = self.directory / "instructions.md"
        with self.package.blame(file):
            if not file.is_file():
                if (self.directory / "agent" / file.name).is_file():
                    raise AgentError(f"No such file. Did you mean the agent in {self.directory / 'agent'}?")
                raise AgentError("No such file. Every agent needs one: it holds the system prompt.")
            if not (text := _markdown(file)):
                raise AgentError("The file is empty. Write the agent's system prompt in it.")
            return text

    def _check_folders(self) -> None:
        """Any other folder is the author's own, but one that is nearly ours would be skipped unnoticed."""
        for entry in self._entries("."):
            meant = f"{entry.name.lower().removesuffix('s')}s"
            if meant in _FOLDERS and entry.is_dir() and not (self.directory / meant).exists():
                raise AgentError(
                    f"{self.package.show(entry)} isn't loaded. Rename it to {meant}, "
                    "or start its name with _ to have it skipped."
                )

    def _config(self, parent: Agent | None) -> Agent:
        file = self.directory / "agent.py"
        config = self._export(file, Agent) if file.is_file() else Agent()
        if parent is None:
            return config
        if not (config.description or "").strip():
            raise AgentError(
                f"{self.package.show(file)}: A subagent needs a description, which tells its parent "
                'when to use it. Write `agent = Agent(description="...")`.'
            )
        inherited = {"model", "timezone"} - config.model_fields_set
        return config.model_copy(update={name: getattr(parent, name) for name in inherited})

    def _skills(self) -> dict[str, Skill]:
        skills: dict[str, Skill] = {}
        for file in self._files("skills", ".md", ".py"):
            if file.stem in skills:
                raise AgentError(f"{self.package.show(file)}: Two skills are named {file.stem}. Rename one.")
            if file.suffix == ".py":
                skills[file.stem] = self._export(file, Skill)
            else:
                with self.package.blame(file):
                    skills[file.stem] = markdown_skill(_markdown(file))
        return skills

    def _tools(
        self, config: Agent, skills: dict[str, Skill]
    ) -> tuple[dict[str, Tool[..., Any]], dict[str, str]]:
        tools = {tool.name: tool for tool in builtins.builtin_tools(config, skills, root=self.depth == 0)}
        on = {*tools, *(builtins.SERVER_TOOLS if config.web else ())}
        standing = {name: "on" if name in on else "off" for name in builtins.NAMES}
        for file in self._files("tools", ".py"):
            name = file.stem
            with self.package.blame(file):
                check_name(name)
            found: Any = self._export(file, Tool, Disabled)
            if isinstance(found, Disabled):
                if name not in standing:
                    raise AgentError(
                        f"{self.package.show(file)} disables a built-in that doesn't exist. "
                        + suggest(name, list(standing), ".py")
                    )
                tools.pop(name, None)
                standing[name] = "disabled"
                continue
            if (
                found.name not in (name, found.fn.__name__)
                and found.fn.__module__ == self.modules[-1].__name__
            ):
                raise AgentError(
                    f"{self.package.show(file)}: In tools/, the file's name is the tool's. Remove name=, "
                    f"or rename the file to {found.name}.py."
                )
            tools[name] = found.named(name)
            if name in standing:
                standing[name] = "replaced"
        return tools, standing

    def _subagents(self, config: Agent, tools: dict[str, Tool[..., Any]]) -> dict[str, Definition]:
        """Each is also added to `tools`."""
        subagents = {}
        for folder in self._entries("subagents"):
            name = folder.name
            if not folder.is_dir() or not _visible(folder):
                continue
            with self.package.blame(folder):
                check_name(name)
                if name in tools or name in builtins.NAMES:
                    raise AgentError(f"There is already a tool named {name}. Rename the subagent.")
                if self.depth == MAX_DEPTH:
                    raise AgentError(f"Subagents can nest {MAX_DEPTH} deep. Move this one up.")
            subagents[name] = child = _Directory(self.package, folder, self.depth + 1).load(parent=config)
            tools[name] = builtins.delegation(name, child.config.description or "")
        return subagents

    def _entries(self, folder: str) -> list[Path]:
        path = self.directory / folder
        with self.package.blame(path):
            return _visible(path) if path.is_dir() else []

    def _files(self, folder: str, *suffixes: str) -> list[Path]:
        entries = self._entries(folder)
        for entry in entries:
            if entry.is_dir() and any(file.suffix in suffixes for file in _visible(entry)):
                raise AgentError(
                    f"{self.package.show(entry)}: Only files directly in {folder}/ are loaded. Move them up, "
                    "or start the folder's name with _ to have it skipped."
                )
            if entry.suffix not in suffixes and entry.suffix.lower() in suffixes:
                raise AgentError(f"{self.package.show(entry)}: Rename it to end in {entry.suffix.lower()}.")
        return [entry for entry in entries if entry.suffix in suffixes]

    def _import(self, file: Path) -> ModuleType:
        self.modules.append(self.package.load(file))
        return self.modules[-1]

    def _export(self, file: Path, kind: type[T], *others: type) -> T:
        """The one thing of a kind that a file defines, or else imports."""
        module = self._import(file)
        found = {name: value for name, value in vars(module).items() if type(value) in (kind, *others)}
        if kind in (Agent, MCPServer) and (usual := _HOW[kind][0].lower()) in found:
            found = {usual: found[usual]}
        own = [value for value in found.values() if _made_in(value, module)]
        candidates = own or ([found[file.stem]] if file.stem in found else list(found.values()))
        distinct: list[T] = list({id(value): value for value in candidates}.values())
        noun, how = _HOW[kind]
        if not distinct:
            raise AgentError(f"{self.package.show(file)} has no {noun}. {how}, or move shared code to lib/.")
        if len(distinct) > 1:
            raise AgentError(
                f"{self.package.show(file)} has more than one {noun}: {', '.join(found)}. Split the file."
            )
        return distinct[0]


def _made_in(value: Any, module: ModuleType) -> bool:
    return not hasattr(value, "fn") or bool(value.fn.__module__ == module.__name__)


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith(("_", ".")))
