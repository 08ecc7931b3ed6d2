"""The commands and the admin operations agree."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from agent_reach import cli
from agent_reach.api.admin.operations import all_operations
from agent_reach.cli.main import cli as root
from tests.support import operation_index

# Each takes an operation's name, then its parameters.
CALLERS = {"run", "AdminRequest"}
# Operations that no command runs, and why.
WITHOUT_COMMAND = {"limit.show": "`limit list --tenant` gives the same limits"}

OPERATIONS = {each.name: each for each in all_operations()}
COMMANDS = typer.main.get_command(root).commands


def calls_in(source):
    return [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in CALLERS
    ]


def all_calls():
    files = (file for file in Path(cli.__file__).parent.rglob("*.py") if file.name != "admin_client.py")
    return [(file, call) for file in files for call in calls_in(file.read_text())]


def fault_in(call):
    name = getattr(call.args[0], "value", None)
    given = {each.arg for each in call.keywords}
    if not isinstance(name, str) or None in given:
        return "write out the operation's name and parameters, so that they can be checked"
    if name not in OPERATIONS:
        return f"there is no operation {name}"
    if "paging" in OPERATIONS[name].signature.parameters:
        given -= {"q", "sort", "limit", "after"}
    try:
        OPERATIONS[name].signature.bind(**dict.fromkeys(given))
    except TypeError as error:
        return f"{name}: {error}"
    return None


def test_the_index_is_up_to_date():
    assert operation_index.FILE.read_text() == operation_index.index(), "Run `make index`."


def test_every_call_names_an_operation_and_its_parameters():
    assert [f"{file}:{call.lineno}: {fault}" for file, call in all_calls() if (fault := fault_in(call))] == []


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ('run("app.shw", app=name)', "no operation app.shw"),
        ('run("app.show", app=name, tennant=tenant)', "tennant"),
        ('AdminRequest("app.grant", app=name)', "body"),
        ('run(f"app.{verb}", app=name)', "write out"),
        ('run("app.show", **given)', "write out"),
    ],
)
def test_a_wrong_call_is_found(source, fault):
    assert fault in fault_in(*calls_in(source))


def test_every_operation_has_a_command():
    called = {getattr(call.args[0], "value", None) for _, call in all_calls()}
    assert OPERATIONS.keys() - called == WITHOUT_COMMAND.keys(), "Add a command, or say why there is none."


@pytest.mark.parametrize(
    "name", [n for n, each in OPERATIONS.items() if "paging" in each.signature.parameters]
)
def test_every_list_has_the_same_options(name):
    group, verb = name.split(".")
    command = COMMANDS[group].commands[verb]
    assert {"--search", "--sort", "--limit", "--after"} <= {each.opts[0] for each in command.params}


def test_finding_the_commands_imports_nothing_slow():
    code = "import sys, agent_reach.cli.main; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"fastapi", "sqlalchemy", "pydantic", "httpx"} & set(loaded.split())
