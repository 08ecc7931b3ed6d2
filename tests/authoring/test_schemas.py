"""The schemas for editors accept what the gateway does, and refuse the usual slips."""

import json
import re
import textwrap
from functools import cache

import jsonschema_rs
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from agent_reach.authoring.key_help import HELP
from agent_reach.authoring.schemas import manifest_schema, policy_schema
from agent_reach.cli.main import cli
from agent_reach.connectors.kinds import kind_names, load_manifest
from agent_reach.manifest.models import Part
from agent_reach.net.policy import Egress
from agent_reach.policy.files import read_policy
from tests.support.docs import ROOT
from tests.support.gateway import action

SCHEMAS = {"manifest": cache(manifest_schema), "policy": cache(policy_schema)}
MANIFEST = {"kind": "http", "name": "库存", "version": "1.0.0", "base_url": "https://a.example"}
RULE = {"name": "big", "actions": ["*"], "then": "deny"}


@cache
def validator(name):
    return jsonschema_rs.Draft7Validator(SCHEMAS[name]())


def manifest(top=(), **keys):
    return MANIFEST | {"actions": [action("a") | keys]} | dict(top)


def published():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for block in re.findall(r"^ *```yaml\n(.*?)^ *```", page.read_text(), re.S | re.M):
            yield page.name, textwrap.dedent(block)
    for folder in ("src/agent_reach/demo", "examples", "benchmarks"):
        for file in (ROOT / folder).rglob("*.yaml"):
            if "node_modules" not in file.parts:
                yield file.name, file.read_text()


def test_every_manifest_and_policy_that_is_published_is_accepted():
    kinds, policies, problems = set(), 0, []
    for where, text in published():
        is_manifest = re.search(r"^kind:", text, re.M) and re.search(r"^version:", text, re.M)
        if not (is_manifest or re.search(r"^(rules|redact|trusted):", text, re.M)):
            continue
        document = YAML(typ="safe").load(re.sub(r"\$\{[^}]*\}", "_VAR_", text))
        document = json.loads(json.dumps(document, default=str).replace("_VAR_", "${VAR}"))
        errors = validator("manifest" if is_manifest else "policy").iter_errors(document)
        problems += [(where, error.instance_path, error.message[:200]) for error in errors]
        kinds.add(document.get("kind"))
        policies += not is_manifest
    assert problems == []
    assert kinds >= {"http", "graphql", "soap", "grpc", "sql", "smtp", "amqp", "command", "mcp", "workflow"}
    assert policies >= 3


def test_short_forms_variables_and_a_schema_key_are_accepted():
    request = {"method": "get", "path": "/a", "query": {"a": "'text'", "b": 5, "c": {"from": "'text'"}}}
    written = manifest({"$schema": "./manifest.schema.json"}, request=request, response={"file": "pdf"})
    validator("manifest").validate(written)
    assert "$schema" not in load_manifest(json.dumps(written), "a.json").document()
    validator("manifest").validate(manifest({"version": "${VERSION}"}, timeout="${SECONDS}"))
    policy = {"$schema": "./policy.schema.json", "rules": [RULE], "redact": None}
    validator("policy").validate(policy)
    assert len(read_policy(json.dumps(policy), "policy.json").rules) == 1


SLIPS = [
    ("manifest", manifest({"kind": "rest"})),
    ("manifest", manifest({"version": 1.0})),
    ("manifest", manifest({"version": "1.0"})),
    ("manifest", manifest({"name": "my crm"})),
    ("manifest", manifest({"baseUrl": "https://a.example"})),
    ("manifest", manifest({"actions": []})),
    ("manifest", manifest({"auth": {"type": "bearer"}})),
    ("manifest", manifest({"auth": {"type": "token", "credential": "a"}})),
    ("manifest", manifest(effect="readonly")),
    ("manifest", manifest(timeout="30s")),
    ("manifest", manifest(timeout=-1)),
    ("manifest", manifest(retry=3)),
    ("manifest", manifest(required_scopes="a")),
    ("manifest", manifest(statement="SELECT 1")),
    ("manifest", manifest(request={"method": "FETCH", "path": "/a"})),
    ("manifest", manifest(response={"selct": "a"})),
    ("manifest", manifest(examples=[{"response": {}}])),
    ("policy", {"rule": [RULE]}),
    ("policy", {"rules": [RULE | {"then": "allow"}]}),
    ("policy", {"rules": [RULE | {"actions": "*"}]}),
    ("policy", {"rules": [RULE | {"total": {"of": "params.a", "max": "lots", "window": 60}}]}),
    ("policy", {"redact": [{"actions": ["*"], "kinds": ["telephone"]}]}),
]


def test_slips_are_refused():
    assert validator("manifest").is_valid(manifest())
    assert [slip for name, slip in SLIPS if validator(name).is_valid(slip)] == []


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_command_prints_a_valid_schema_of_the_models_as_they_are(name):
    printed = json.loads(CliRunner().invoke(cli, ["schema", name]).stdout)
    assert printed == SCHEMAS[name]()
    jsonschema_rs.meta.validate(printed)


def test_the_help_names_no_key_that_is_gone():
    schemas = {name: make() for name, make in SCHEMAS.items()}
    assert {*schemas["manifest"]["properties"]["kind"]["enum"]} == {*kind_names()} - {"python"}
    models, keys = [Part, Egress], {}
    for model in models:
        models += model.__subclasses__()
        for base in model.__mro__:
            keys.setdefault(base.__name__, set()).update(
                field.alias or name for name, field in model.model_fields.items()
            )
    assert [(owner, key) for owner in HELP for key in HELP[owner] if key not in keys.get(owner, ())] == []
