"""The generated pages of the reference are fresh, and leave nothing out."""

import ast
import re

import pytest

from agent_reach.authoring.schemas import manifest_schema, policy_schema
from agent_reach.protocol.error_codes import ERROR_CODES
from agent_reach.protocol.replies import REFUSALS
from agent_reach.server.settings import Settings
from tests.support.docs import ROOT
from tests.support.reference import FOLDER, PAGES, commands, setting_texts

# What makes an error, and which of its arguments is the code.
MAKERS = {"Failure": 1, "ReplyError": 0, "Refusal": 0, "rejected": 0, "FileRefused": 0, "Cause": 0}


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_as_the_code_would_write_it(name):
    fresh = (FOLDER / name).read_text() == PAGES[name]()
    assert fresh, f"docs/reference/{name} is stale. Run: make docs"


def test_every_command_argument_setting_and_key_has_its_text():
    assert [path for path, each in commands() if not all(one.help for one in (each, *each.params))] == []
    assert setting_texts().keys() == Settings.model_fields.keys()
    policy = policy_schema()
    models = manifest_schema()["definitions"] | policy["definitions"] | {"PolicyDocument": policy}
    assert [
        (name, key)
        for name, model in models.items()
        for key, schema in model["properties"].items()
        if "description" not in schema
    ] == []


def texts_of(node):
    if isinstance(node, ast.IfExp):
        return texts_of(node.body) | texts_of(node.orelse)
    return {node.value} if isinstance(node, ast.Constant) and isinstance(node.value, str) else set()


def codes_in(source):
    """Each code with its maker's name: those passed to a maker, or given to something called `code`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call):
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            given = node.args[MAKERS[name] :][:1] if name in MAKERS else []
            if name in MAKERS or name == "replace":
                given += [each.value for each in node.keywords if each.arg == "code"]
            yield from ((code, name) for each in given for code in texts_of(each))
        elif isinstance(node, ast.Assign):
            pairs = [(node.targets[0], node.value)]
            if all(isinstance(each, ast.Tuple) for each in pairs[0]):
                pairs = zip(node.targets[0].elts, node.value.elts, strict=False)
            for target, value in pairs:
                if "code" in (getattr(target, "id", None), getattr(target, "attr", None)):
                    yield from ((code, None) for code in texts_of(value))


def test_the_error_codes_are_those_that_the_source_can_give():
    sources = (path.read_text() for path in (ROOT / "src").rglob("*.py"))
    found = {each for text in sources if re.search("|".join(MAKERS), text) for each in codes_in(text)}
    assert {code for code, _ in found} == set(ERROR_CODES)
    # A refusal with no HTTP status could not be answered.
    refusals = {code for code, maker in found if maker in ("Refusal", "rejected")}
    assert refusals == set(REFUSALS)
    assert refusals == {code for code, entry in ERROR_CODES.items() if "rejected" in entry.statuses}
