import json
import re
from pathlib import Path

import pytest

from agent_reach.connectors.kinds import load_manifest
from agent_reach.manifest.documents import read_document
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.expressions import fields_below
from agent_reach.manifest.loading import check_manifest
from agent_reach.manifest.variables import fill_variables
from agent_reach.schema.compiling import declared_properties
from tests.connectors.http_calls import invocation_of, run, stored_and_revived
from tests.net.wire import serving

GOOD = """\
kind: http
name: crm
version: 1.0.0
base_url: http://127.0.0.1:9000
auth: {type: bearer, credential: crm}
actions:
  - name: customer.query
    description: Look up a customer.
    input_schema:
      type: object
      properties:
        id: {type: string}
        lang: {type: string}
    aliases: {id: [cid]}
    timeout: 5
    request:
      method: GET
      path: /customers/{id}
"""


def problems_of(text, filename="crm.yaml"):
    with pytest.raises(InvalidConnector) as refusal:
        load_manifest(text, filename)
    return refusal.value.problems


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("kind: http", "kind: htp", 1, "did you mean http?"),
        ("kind: http", "kind: python", 1, "register its .py file"),
        ("kind: http", "kind: [http]", 1, "there is no kind"),
        ("kind: http", "openapi: 3.0.0", 1, "OpenAPI document"),
        ("kind: http\n", "", 1, "add `kind: http`"),
        ("1.0.0", "1.0", 3, "three numbers, such as 1.0.0"),
        ("base_url", "baseUrl", 4, "did you mean base_url?"),
        ("http://127", "127", 4, "full address"),
        ("http://127", "http://u:p@127", 4, "no user or password"),
        (":9000", ":port", 4, "full address"),
        ("bearer", "baerer", 5, "use one of 'bearer'"),
        ("credential:", "credentail:", 5, "auth.credentail: unknown key; did you mean credential?"),
        ("bearer", "api_key", 5, "say where the key goes"),
        ("    description: Look up a customer.\n", "", 7, "the key description is missing"),
        ("Look up a customer.", "", 8, "the value is missing"),
        ("type: object", "type: array", 10, "params are an object"),
        ("id: {type: string}", "id: {type: str}", 12, "a type is string"),
        ("id: {type: string}", "id: {required: true}", 12, "`required` is a list"),
        ("id: {type: string}", "id: {pattern: '('}", 12, "not a valid JSON Schema"),
        ("id: {type: string}", "id: {$ref: '#/$defs/X'}", 9, "must point inside"),
        ("{id: [cid]}", "{idd: [cid]}", 14, "did you mean id?"),
        ("{id: [cid]}", "{id: [lang]}", 14, "itself a param"),
        ("{id: [cid]}", "{id: [x], lang: [x]}", 14, "already an alias of id"),
        ("{id: [cid]}", "{id: cid}", 14, "must be a list"),
        ("timeout: 5", "timeuot: 5", 15, "actions[0].timeuot: unknown key; did you mean timeout?"),
        ("timeout: 5", "timeout: 5s", 15, "a number with no unit"),
        ("timeout: 5", "retry: {maxx: 1}", 15, "did you mean max?"),
        ("timeout: 5", "bind: {by: user_id}", 15, "start from caller or params"),
        ("{id}", "{uid}", 16, "{uid} is not a param"),
        ("method:", "metod:", 17, "did you mean method?"),
    ],
)
def test_a_mistake_is_one_problem_with_its_line_and_fix(old, new, line, cause):
    [problem] = problems_of(GOOD.replace(old, new))
    assert problem.startswith(f"crm.yaml:{line}: ")
    assert cause in problem


def test_json_problems_have_lines_too():
    text = json.dumps(read_document(GOOD.replace("timeout", "timeuot"), "crm.yaml"), indent="\t")
    line = text[: text.index("timeuot")].count("\n") + 1
    assert problems_of(text, "crm.json")[0].startswith(f"crm.json:{line}: ")


async def test_a_schema_is_never_fetched():
    async with serving() as wire:
        for keyword in ("$ref", "$schema"):
            [problem] = problems_of(GOOD.replace("type: object", f"{keyword}: {wire.url}/schema"))
            assert "not a valid JSON Schema" in problem
    assert wire.connections == 0


def test_a_manifest_that_has_no_file_is_checked_under_its_name():
    manifest = load_manifest(GOOD, "crm.yaml")
    broken = manifest.actions[0].model_copy(update={"output_schema": {"type": 1}})
    with pytest.raises(InvalidConnector, match=r"^crm: actions\[0\]\.output_schema\.type: "):
        check_manifest(manifest.model_copy(update={"actions": [broken]}))


def test_params_are_found_through_references_and_branches():
    node = {"properties": {"a": {}}, "oneOf": [{"$ref": "#/$defs/n"}, {"properties": {"b": {}}}]}
    assert declared_properties({"allOf": [{"$ref": "#/$defs/n"}], "$defs": {"n": node}}) == {"a", "b"}


@pytest.mark.parametrize(
    ("source", "fields"),
    [
        ("params.a.b", {"a"}),
        ("params.a[0].b", {"a"}),
        ("params.a[?x > `1`].y", {"a"}),
        ("join(',', params.a) || params.b", {"a", "b"}),
        ("params.{x: a, y: b.c}", {"a", "b"}),
        ("map(&to_string(@), params.a)", {"a"}),
        ("'text'", set()),
        ("merge(params, `{}`)", None),
        ("params.*", None),
    ],
)
def test_the_params_that_an_expression_reads(source, fields):
    assert fields_below(source, "params") == fields


PAGE = "".join(
    (Path(__file__).parents[2] / "docs/reference" / name).read_text(encoding="utf-8")
    for name in ("manifests.md", "http-requests.md")
)
EXAMPLES = re.findall(
    r"```yaml\n(.*?)```(?:\s*With `(.*?)`, this sends:\s*```http\n(.*?)```)?", PAGE, re.DOTALL
)


@pytest.mark.parametrize(("text", "params", "shown"), EXAMPLES, ids=range(len(EXAMPLES)))
async def test_the_docs_examples_load_and_send_what_the_page_shows(text, params, shown):
    async with serving() as wire:
        if text.startswith("- name"):
            text = f"kind: http\nname: doc\nversion: 1.0.0\nbase_url: {wire.url}\nactions:\n{text}"
        filled = fill_variables(text, "doc.yaml", {"CRM_URL": wire.url})
        manifest = stored_and_revived(load_manifest(filled, "doc.yaml"))
        if shown:
            await run(manifest, invocation_of(manifest.actions[0], json.loads(params)))
            [got] = wire.received
            head, _, body = shown.strip().partition("\n\n")
            first, *headers = head.splitlines()
            assert (f"{got.method} {got.target}", got.body.decode()) == (first, body)
            assert set(headers) <= {f"{name}: {value}" for name, value in got.headers.items()}
