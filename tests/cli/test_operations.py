"""The commands and the admin operations agree. The commands' source is read, not run."""

import ast
from pathlib import Path

import pytest

from agent_reach import cli
from agent_reach.api.admin.operations import all_operations
from tests.support import operation_index

# Each takes an operation's name, then its parameters.
CALLERS = {"run", "AdminRequest"}
# Operations that no command runs, and why.
WITHOUT_COMMAND = {}

OPERATIONS = {each.name: each for each in all_operations()}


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
