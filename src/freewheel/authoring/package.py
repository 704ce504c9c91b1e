"""An agent's directory as a Python package: a new one on each load, so that an edit is always seen."""

import importlib
import itertools
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from freewheel.authoring.values import Unfit
from freewheel.errors import AgentError, FreewheelError

_PREFIX = "_freewheel_agent_"
_numbers = itertools.count(1)


class _Uncached(SourceFileLoader):
    """Python trusts a .pyc whose source has the same size and second, as a quick edit can."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return (
            _spec(name, Path(path[0], name.rpartition(".")[2])) if path and name.startswith(_PREFIX) else None
        )


def _spec(name: str, stem: Path) -> ModuleSpec | None:
    for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
        if file.is_file():
            return spec_from_file_location(name, file, loader=_Uncached(name, str(file)))
    return _folder_spec(name, stem) if stem.is_dir() else None


def _folder_spec(name: str, folder: Path) -> ModuleSpec:
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    return spec


class Package:
    def __init__(self, directory: Path) -> None:
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)
        self.directory = directory
        self.name = f"{_PREFIX}{next(_numbers)}"
        sys.modules[self.name] = module_from_spec(_folder_spec(self.name, directory))

    def load(self, file: Path) -> ModuleType:
        parts = file.relative_to(self.directory).with_suffix("").parts
        with self.blame(file):
            if "." in parts[-1]:
                raise AgentError("Python can't import a file with a dot in its name. Rename it.")
            return importlib.import_module(".".join([self.name, *parts]))

    def owns(self, module: str) -> bool:
        return module.partition(".")[0] == self.name

    def discard(self) -> None:
        for name in [name for name in list(sys.modules) if self.owns(name)]:
            del sys.modules[name]

    def show(self, file: Path | str) -> str:
        """A path as its author would write it: `agent/tools/x.py`."""
        path = Path(file)
        return str(path.relative_to(self.directory.parent) if path.is_relative_to(self.directory) else path)

    @contextmanager
    def blame(self, file: Path) -> Iterator[None]:
        """Turn whatever goes wrong into an `AgentError` that names the author's file and line."""
        try:
            yield
        except (Exception, SystemExit) as error:
            raise AgentError(self.explain(error, file)) from error

    def explain(self, error: BaseException, file: Path | None = None) -> str:
        """The cause, after the last line of the author's that the error passed through, or else after `file`."""
        place = self._place(error) or (file and self.show(file))
        return f"{place}: {self._cause(error)}" if place else self._cause(error)

    def _place(self, error: BaseException) -> str | None:
        places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            places.append((error.filename, error.lineno))
        for name, line in reversed(places):
            if (
                name.startswith(f"{self.directory}{os.sep}")
                and "site-packages" not in name[len(str(self.directory)) :]
            ):
                return f"{self.show(name)}:{line}"
        return None

    def _cause(self, error: BaseException) -> str:
        if isinstance(error, FreewheelError):
            return str(error)
        if isinstance(error, Unfit):
            return str(error.__cause__ or error)
        text = error.msg if isinstance(error, SyntaxError) else str(error)
        cause = f"{type(error).__name__}: {text.replace(self.name, self.directory.name)}"
        if not isinstance(error, ModuleNotFoundError) or not error.name:
            return cause
        top = error.name.partition(".")[0]
        if self.owns(error.name):
            return f"{cause}. Check the file's name, and the number of dots in the import."
        if top == self.directory.name or _spec(top, self.directory / top):
            return (
                f"{cause}. Import the agent's own files relatively, as in `from ..lib.shop import catalog`."
            )
        return (
            f"{cause}. Install it in the environment that runs the worker, or put its folder on PYTHONPATH."
        )
