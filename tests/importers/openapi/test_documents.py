"""A document's files, servers and OAuth schemes, and what is said of the rest."""

import asyncio
import json
import re

import pytest

from agent_reach.credentials.oauth_refresh import RefreshTokenConfig
from agent_reach.credentials.personal import UserOAuthConfig
from agent_reach.importers.openapi import folder
from agent_reach.manifest.documents import read_document
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.variables import fill_variables
from agent_reach.schema.compiling import compile_schema
from tests.importers.openapi.documents import (
    NUMBER,
    TEXT,
    content,
    document,
    fields,
    imported,
    manifest_of,
    parameter,
)


def save(root, files):
    for name, value in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(value if isinstance(value, str) else json.dumps(value))


def test_refs_are_followed_from_file_to_file(tmp_path):
    pet = {
        "oneOf": [{"$ref": "Cat.yaml"}, {"$ref": "./Dog.yaml"}],
        "discriminator": {"propertyName": "kind", "mapping": {"cat": "./Cat.yaml"}},
    }
    save(
        tmp_path,
        {
            "paths/pets.yaml": {"post": {"$ref": "add%20pet.json"}},
            "paths/add pet.json": {
                "parameters": [{"$ref": "#/x-limit"}],
                "x-limit": parameter("limit", "query", {"$ref": "../api.yaml#/components/schemas/N"}),
                "requestBody": content({"$ref": "../schemas/Pet.yaml"}),
            },
            "schemas/Pet.yaml": pet,
            "schemas/Cat.yaml": "properties: {kind: {}, friend: &pet {$ref: Pet.yaml}, foe: *pet}",
            "schemas/Dog.yaml": fields(kind=TEXT, age=NUMBER),
        },
    )
    written = document(schemas={"N": NUMBER}, root={"paths": {"/pets": {"$ref": "paths/pets.yaml"}}})
    result = imported(written, folder=tmp_path)
    assert (result.skipped, result.flagged, result.warnings) == ([], [], [])
    is_valid = compile_schema(manifest_of(result).actions[0].input_schema).is_valid
    assert is_valid({"limit": 1, "body": {"kind": "cat", "foe": {"kind": "Dog", "age": 2}}})
    assert not is_valid({"body": {"kind": "cat", "foe": {"kind": "Dog", "age": "old"}}})
    assert not is_valid({"limit": "all"})


def test_no_other_file_is_read(tmp_path, monkeypatch):
    home, item = tmp_path / "docs", {"get": {"summary": "Private."}}
    save(tmp_path, {"out.json": item, "docs/.keys/a.json": item, "docs/a.txt": item, "docs/in.json": item})
    save(home, {"hop.json": {"$ref": "../out.json"}, "loop.json": {"$ref": "loop.json"}, "bad.json": "{"})
    save(home, {"big.json": item | {"description": "a" * 3000}})
    (home / "link.json").symlink_to(tmp_path / "out.json")
    (home / "up").symlink_to(tmp_path)
    (home / "self.json").symlink_to(home / "self.json")
    monkeypatch.setattr(folder, "_MAX_BYTES", 2000)
    monkeypatch.chdir(home)
    outside = ["../out.json", "%2e%2e/out.json", "a/../../out.json", "hop.json", "http://127.0.0.1:9/in.json"]
    reasons = dict.fromkeys([*outside, str(home / "in.json"), (home / "in.json").as_uri()], "outside")
    reasons |= {
        "link.json": "link out",
        "up/out.json": "link out",
        ".keys/a.json": "hidden",
        "a.txt": "named",
    }
    reasons |= {"loop.json": "back to itself", "none.json": "not exist", "big.json": "limit"}
    reasons |= dict.fromkeys(["bad.json", "a%00.json", "self.json"], "in a file that")
    paths = {f"/{n}": {"$ref": reference} for n, reference in enumerate(reasons)} | {"/ok": {"get": {}}}
    result = imported({"openapi": "3.1.0", "paths": paths}, folder=home)
    assert result.actions == 1 and "Private" not in result.manifest
    for skipped, reason in zip(result.skipped, reasons.values(), strict=True):
        assert reason in skipped["reason"]

    beside = {"openapi": "3.1.0", "paths": {"/in": {"$ref": "in.json"}}}
    assert imported(beside, folder=home).actions == 1
    with pytest.raises(InvalidConnector, match="in another file"):
        imported(beside)


def test_a_path_that_is_repeated_by_ref_is_not_multiplied_out():
    item = {"additionalOperations": {f"M{n}": {} for n in range(10_000)}}
    paths = {f"/{n}": {"$ref": "#/x-item"} for n in range(10_000)}
    with pytest.raises(InvalidConnector, match="over 20000 operations"):
        imported({"openapi": "3.2.0", "paths": paths, "x-item": item})


def servers(*urls):
    return {"servers": [{"url": url} for url in urls]}


_REGION = {"url": "https://{r}.example.com/{v}", "variables": {"r": {"default": "eu"}, "v": {"default": 2}}}


@pytest.mark.parametrize(
    ("root", "own", "given", "addresses"),
    [
        ({"servers": [_REGION]}, {}, None, ["https://eu.example.com/2/a", "https://eu.example.com/2/b"]),
        (servers("/v1", "//h/v1/"), {}, None, ["https://h/v1/a", "https://h/v1/b"]),
        (servers("https://h/v1"), servers("/v2"), None, ["https://h/v1/a", "https://h/v2/b"]),
        (
            servers("https://h/v1"),
            servers("https://h/v10"),
            "http://t/v1",
            ["http://t/v1/a", "http://t/v10/b"],
        ),
        (servers("https://h/v1"), servers("https://files.h"), None, ["https://h/v1/a"]),
        (servers("/v1") | {"$self": "https://h/api.yaml"}, {}, None, ["https://h/v1/a", "https://h/v1/b"]),
        (
            {"openapi": None, "swagger": "2.0", "host": "h:81", "basePath": "/v1", "schemes": ["http"]},
            {},
            None,
            ["http://h:81/v1/a", "http://h:81/v1/b"],
        ),
    ],
)
def test_each_operation_goes_to_its_server(root, own, given, addresses):
    for item in ({"get": own}, {"get": {}, **own}):
        result = imported({"openapi": "3.2.0", "paths": {"/a": {"get": {}}, "/b": item}, **root}, given)
        manifest = manifest_of(result)
        assert [manifest.base_url + each.request.path for each in manifest.actions] == addresses
        assert len(result.skipped) == 2 - len(addresses)


@pytest.mark.parametrize("root", [{}, servers("/v1"), servers("https://{a}/"), servers("https://h/${HOME}")])
def test_the_base_url_is_asked_for_where_the_document_has_none(root):
    with pytest.raises(InvalidConnector, match="--base-url https://HOST"):
        imported(document(root=root), None)


def test_what_is_not_imported_is_said_once():
    schema = fields(
        a={"pattern": "(", "dependentSchemas": {"b": {}}, "title": "A"}, b=NUMBER | {"default": "x"}
    )
    form = {"schema": schema, "encoding": {"a": {"headers": {"X-A": {}}}}, "prefixEncoding": [{}]}
    operation = {
        "callbacks": {"done": {}},
        "fromTheFuture": 1,
        "x-internal": True,
        "parameters": [parameter("h", "header", style="matrix", example="a")],
        "requestBody": {"content": {"multipart/form-data": form}},
        "responses": {"200": {"content": {"text/event-stream": {"itemSchema": TEXT}}}},
    }
    paths = {"/a": {"post": operation, "put": operation, "additionalOperations": {"BREW": {}}}}
    result = imported({"openapi": "3.2.0", "paths": paths, "webhooks": {"a": {}}})
    things = ["webhooks", "matrix", "prefixEncoding", "headers", "pattern", "dependentSchemas", "default"]
    for thing, warning in zip(
        [*things, "callbacks", "fromTheFuture", "itemSchema"], result.warnings, strict=True
    ):
        assert thing in warning and warning in result.manifest
    assert "Not imported: `callbacks` of an operation, as in POST /a and 1 more." in result.warnings
    assert [each["operation"] for each in result.skipped] == ["BREW /a"]


def with_oauth(flow, url):
    described = {"tokenUrl": "/token", "authorizationUrl": f"{url}/in", "deviceAuthorizationUrl": f"{url}/tv"}
    schemes = {"o": {"type": "oauth2", "flows": {flow: described}}}
    root = servers(f"{url}/v1") | {"components": {"securitySchemes": schemes}}
    return document("get", version="3.2.0", root=root, security=[{"o": ["read", "list"]}])


@pytest.mark.parametrize(
    ("flow", "kind"), [("authorizationCode", "oauth2_user"), ("deviceAuthorization", "oauth2_refresh_token")]
)
def test_other_flows_give_credentials_that_the_gateway_reads(flow, kind):
    text = imported(with_oauth(flow, "https://h"), None).credentials["api"]
    variables = dict.fromkeys(["API_CLIENT_ID", "API_CLIENT_SECRET", "API_REFRESH_TOKEN"], "not-a-secret")
    written = read_document(fill_variables(text, "c.yaml", variables), "c.yaml")
    config = {"oauth2_user": UserOAuthConfig, "oauth2_refresh_token": RefreshTokenConfig}[kind](**written)
    assert (str(config.token_url), config.scope) == ("https://h/token", "read list")


async def test_an_oauth_scheme_becomes_a_file_that_credential_set_takes(shop, tmp_path):
    written = with_oauth("clientCredentials", shop.upstream.url)
    save(tmp_path, {"it.json": written["paths"], "doc.json": written | {"paths": {"$ref": "it.json"}}})
    manifest, credential = tmp_path / "api.yaml", tmp_path / "api.credential.yaml"

    async def cli(*args):
        done = await asyncio.to_thread(shop.gateway.cli, *args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    said = await cli(
        "connector", "import-openapi", tmp_path / "doc.json", "--name", "api", "--output", manifest
    )
    assert f"--file {credential}" in said
    credential.write_text(re.sub(r"\$\{\w+\}", "not-a-secret", credential.read_text()))
    await cli("credential", "set", "api", "--tenant", shop.name, "--connector", "api", "--file", credential)
    await shop.register_file("api.yaml", manifest.read_text())
    shop.upstream.on("/token", {"access_token": "a-token", "token_type": "Bearer", "expires_in": 600})
    assert (await shop.invoke("api.it")).status == "success"
    asked, called = shop.upstream.received
    assert b"scope=read+list" in asked.body
    assert (called.request.raw_path, called.headers["Authorization"]) == ("/v1/it", "Bearer a-token")
