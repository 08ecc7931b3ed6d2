"""Importing a connector's file, and saying on which line it is wrong."""

import ast
import linecache
import re
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from agent_reach.connectors.sandbox import frames
from agent_reach.sdk.connector import BaseConnector
from agent_reach.sdk.contract import ContractError, contract_of, methods_of
from agent_reach.sdk.running import summary

# Not the file's own name, which may be that of a package that it imports.
MODULE_NAME = "agent_reach_connector"


class LoadError(Exception):
    """Reads `file:line: cause and fix`."""


class _LoadTimeout(BaseException):
    pass


class ConnectorFile:
    def __init__(self, load: frames.Load) -> None:
        self._name, self._limit = load.filename, load.time_limit
        self._deadline = time.monotonic() + load.time_limit
        source = load.source.removeprefix("\ufeff")
        linecache.cache[self._name] = (len(source), None, source.splitlines(keepends=True), self._name)
        self._module = sys.modules[MODULE_NAME] = ModuleType(MODULE_NAME)
        self._module.__file__ = self._name
        if load.class_name and re.search(r"\.http\b", source):
            # Now, rather than in the first call, where the pause would hold up the calls behind it.
            import_module("agent_reach.net.session")
        with self._running():
            self._tree = ast.parse(source, self._name)
            exec(compile(self._tree, self._name, "exec", dont_inherit=True), vars(self._module))

    def make(self, class_name: str) -> BaseConnector:
        with self._running():
            connector: BaseConnector = getattr(self._module, class_name)()
        return connector

    def describe(self) -> tuple[list[frames.ClassDescription], list[str]]:
        described, problems = [], []
        for class_name, cls in self._connectors().items():
            line, lines = self._lines(cls)
            try:
                contract = contract_of(cls)
                self.make(class_name)
            except ContractError as error:
                problems.append(
                    str(self._problem(lines.get(error.attribute, line), f"{class_name}: {error}"))
                )
            except LoadError as problem:
                problems.append(str(problem))
            else:
                checks = hasattr(cls, "health_check")
                described.append(
                    frames.ClassDescription(class_name, contract, methods_of(cls), checks, line, lines)
                )
        if not described and not problems:
            fix = "write a class that extends agent_reach.BaseConnector, with `name` and `execute`"
            problems.append(str(self._problem(1, f"the file defines no connector; {fix}")))
        return described, problems

    def _connectors(self) -> dict[str, type[BaseConnector]]:
        """The file's own classes, less those that only serve as bases."""
        names: dict[type[BaseConnector], str] = {}
        for name, value in vars(self._module).items():
            if (
                isinstance(value, type)
                and issubclass(value, BaseConnector)
                and value.__module__ == MODULE_NAME
            ):
                names.setdefault(value, name)
        found = {}
        for cls, name in names.items():
            signs = (hasattr(cls, "name"), cls.execute is not BaseConnector.execute)
            is_base = any(other is not cls and issubclass(other, cls) for other in names)
            if all(signs) if is_base else any(signs):
                found[name] = cls
        return found

    def _lines(self, cls: type) -> tuple[int, dict[str, int]]:
        """The line of a class, and of each attribute that it sets or inherits within the file."""
        nodes = {node.name: node for node in ast.walk(self._tree) if isinstance(node, ast.ClassDef)}
        lines = {}
        for base in reversed(cls.__mro__):
            for statement in nodes[base.__name__].body if base.__name__ in nodes else ():
                match statement:
                    case (
                        ast.Assign(targets=[ast.Name(id=name), *_])
                        | ast.AnnAssign(target=ast.Name(id=name))
                        | ast.FunctionDef(name=name)
                        | ast.AsyncFunctionDef(name=name)
                    ):
                        lines[name] = statement.lineno
        return nodes[cls.__name__].lineno if cls.__name__ in nodes else 1, lines

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Bounds the file's code in time, and turns whatever it raises into a `LoadError`."""
        signal.signal(signal.SIGALRM, _overdue)
        signal.setitimer(signal.ITIMER_REAL, max(self._deadline - time.monotonic(), 0.01))
        try:
            yield
        except BaseException as error:  # noqa: BLE001 - sys.exit() too
            raise self._explain(error) from None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _explain(self, error: BaseException) -> LoadError:
        if isinstance(error, SyntaxError) and error.filename == self._name:
            return self._problem(error.lineno or 1, f"{type(error).__name__}: {error.msg}")
        stack = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in stack if frame.f_code.co_filename == self._name]
        cause = summary(error)
        if isinstance(error, _LoadTimeout):
            cause = f"still running after {self._limit:g} s; move slow work into `execute`"
        elif isinstance(error, ModuleNotFoundError):
            cause += "; install it where the gateway runs. A connector is one file, and cannot import others"
        elif isinstance(error, SystemExit):
            cause = 'the file exits when it is imported; put that under `if __name__ == "__main__":`'
        elif isinstance(error, KeyError) and lines and "environ" in linecache.getline(self._name, lines[-1]):
            cause += "; a connector has no environment variables, so use ctx.get_credential"
        return self._problem(lines[-1] if lines else 1, cause)

    def _problem(self, line: int, cause: str) -> LoadError:
        return LoadError(frames.fit(f"{self._name}:{line}: {cause}"))


def _overdue(*_: Any) -> None:
    raise _LoadTimeout
