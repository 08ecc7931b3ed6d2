"""Clients' files become connectors that work, and their secrets stay out of what is written or printed."""

import asyncio
import json
import random
import re
import shlex
import string
import sys
import uuid
from pathlib import Path

import pytest
from aiohttp import web

from agent_reach.connectors.kinds import load_manifest
from agent_reach.importers.mcp.config import read_config
from agent_reach.importers.mcp.importer import import_mcp
from agent_reach.manifest.documents import read_document
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.variables import fill_variables
from tests.connectors.mcp_support import OLD, Server, effects, register
from tests.support.connections import Person
from tests.support.gateway import AdminRefused
from tests.support.node import MCP_PEERS
from tests.support.services import free_port, missing, program
from tests.support.upstream import eventually

SECRET = "Zq8vR2mKx71LpT0w"
URL = "https://tools.example.com/mcp"


@pytest.fixture
def imported(tmp_path):
    def run(servers, plain=(), environ=None, **more):
        (file := tmp_path / ".vscode/mcp.json").parent.mkdir(exist_ok=True)
        file.write_text(servers if isinstance(servers, str) else json.dumps({"servers": servers, **more}))
        return import_mcp(read_config(file, None, environ or {}), plain)

    return run


def keys_of(result):
    (text,) = result.manifests.values()
    load_manifest(text := fill_variables(text, "a.yaml", {}), "a.yaml")
    return {k: v for k, v in read_document(text, "a.yaml").items() if k not in ("kind", "name", "version")}


def values_of(result):
    return {each.name: each.text for each in result.credentials}


def shown(result):
    return str((result.manifests, result.skipped, result.notes, result.credentials))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("shape", ['"mcpServers": %s', '"mcp": {"servers": %s,}', '"mcp.servers": %s'])
def test_files_are_read_as_people_keep_them(tmp_path, encoding, shape):
    servers = '{/* "old": {} */ "天气 服务": {"serverUrl": "https://a.example/mcp", },}'
    (file := tmp_path / "settings.json").write_text(f"// Mine\r\n{{{shape % servers},}}", encoding)
    result = import_mcp(read_config(file, None, {}))
    assert (list(result.manifests), keys_of(result)) == (["天气-服务"], {"base_url": "https://a.example/mcp"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'{{\n"mcpServers": {{"a": {SECRET}}}}}', ":2: this is not JSON"),
        ("[]", "no servers"),
        ("", "not JSON"),
    ],
)
def test_a_bad_file_is_refused_without_quoting_it(imported, text, cause):
    with pytest.raises(InvalidConnector, match=cause) as refusal:
        imported(text)
    assert SECRET not in str(refusal.value)


def test_names_that_clash_are_told_apart(imported):
    names = ("a b", "a.b", "A-B", "a b", "../..", "tenant")
    result = imported('{"servers": {' + ",".join(f'"{name}": {{"url": "{URL}"}}' for name in names) + "}}")
    assert list(result.manifests) == ["a-b", "a-b-2", "A-B-3", "a-b-4", "server", "tenant-2"]


@pytest.mark.parametrize(
    ("entry", "command"),
    [
        ({"command": "cmd", "args": ["/d", "/c", "npx", "-y", "a2a@1"]}, ["npx", "-y", "a2a@1"]),
        ({"command": "cmd.exe", "args": ["/c", "npx -y a"]}, ["npx", "-y", "a"]),
        ({"command": "C:\\Program Files\\nodejs\\npx.cmd", "args": ["a"]}, ["npx", "a"]),
        ({"command": "npx -y a 'b c'"}, ["npx", "-y", "a", "b c"]),
        (
            {"transport": {"type": "stdio", "command": "uvx", "args": ["a", "-p", 80]}},
            ["uvx", "a", "-p", "80"],
        ),
        ({"command": "uvx", "args": ["a", "--zone=Asia/Shanghai"]}, ["uvx", "a", "--zone=Asia/Shanghai"]),
    ],
)
def test_commands(imported, entry, command):
    assert keys_of(imported({"a": entry})) == {"command": command}


def test_variables_inputs_and_files_of_a_workspace(imported, tmp_path):
    (tmp_path / ".env").write_text(f'# Mine\nexport DB_PASSWORD="{SECRET}"\nREGION=eu\n')
    entry = {
        "command": "node",
        "args": ["${workspaceFolder}/server.js"],
        "cwd": "tools",
        "envFile": "${workspaceFolder}/.env",
        "env": {"REGION": "us-east-1", "A": "${input:key}", "B": "${env:B}", "MODE": "${input:mode}", "N": 5},
        "autoApprove": ["x"],
    }
    (tmp_path / "server.js").touch()
    result = imported(
        {"a": entry}, inputs=[{"id": "key", "password": True}, {"id": "mode", "default": "fast"}]
    )
    keys = keys_of(result)
    assert (keys["command"][1], keys["cwd"]) == (f"{tmp_path}/server.js", f"{tmp_path}/tools")
    assert keys["env"] == {"REGION": "us-east-1", "MODE": "fast", "N": "5"}
    assert values_of(result) == {"a.db_password": SECRET, "a.a": "${input:key}", "a.b": "${env:B}"}
    assert "left out: autoApprove" in shown(result)


def test_the_filesystem_server_is_confined_to_its_folders(imported, tmp_path):
    entry = {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem", ".", "~/R&D 2f9c1e"]}
    keys, folders = keys_of(imported({"a": entry})), [str(tmp_path), f"{Path.home()}/R&D 2f9c1e"]
    assert (keys["command"][3:], keys["files"]) == (folders, {"write": folders})


@pytest.mark.parametrize("key", ["disabledTools", "excludeTools", "disabled_tools", "blockedTools"])
def test_tools_that_the_client_hid_stay_hidden(imported, key):
    assert keys_of(imported({"a": {"url": URL, key: ["drop"]}}))["hidden_tools"] == ["drop"]


@pytest.mark.parametrize(
    "keys",
    [{"tools": []}, {"disabledTools": "a"}, {"tools": {"a": False}}, {"tools": ["a"], "enabledTools": ["b"]}],
)
def test_a_server_is_skipped_rather_than_offer_more_tools_than_its_client(imported, keys):
    result = imported({"a": {"url": URL} | keys})
    assert (result.manifests, len(result.skipped)) == ({}, 1)


@pytest.mark.parametrize("env", [{}, {"MEMORY_FILE_PATH": "memory.json"}])
def test_the_memory_server_does_not_write_beside_its_code(imported, env):
    entry = {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory@latest"], "env": env}
    assert keys_of(imported({"a": entry}))["env"] == {"MEMORY_FILE_PATH": "$(REACH_DATA)/memory.jsonl"}


async def test_imported_reference_servers_keep_users_apart_and_hidden_tools_hidden(shop, imported, tmp_path):
    programs = MCP_PEERS / "node_modules/.bin"
    if not programs.exists():
        missing("the reference servers")
    entry = {"command": program("node"), "args": [str(programs / "mcp-server-memory")]}
    keys = keys_of(imported({"up": entry | {"disabledTools": ["delete_*"]}}))
    offered = effects(await register(shop, keys))
    assert (len(offered), "up.delete_entities" in offered) == (6, False)
    app = await shop.new_app("*", vouch_for_users=True)
    ann, bob = Person(shop, app, "ann"), Person(shop, app, "bob")
    diary = {"name": str(uuid.uuid4()), "entityType": "note", "observations": []}
    assert (await ann.invoke("up.create_entities", {"entities": [diary]})).ok
    assert (await bob.invoke("up.read_graph")).data["entities"] == []
    absent = {"observations": [{"entityName": diary["name"], "contents": ["x"]}]}
    assert (await bob.invoke("up.add_observations", absent)).status == "business_error"

    # A new version has a new program.
    await register(shop, keys, version="1.1.0")
    assert (await ann.invoke("up.read_graph")).data["entities"] == [diary]

    def kept():
        return [
            each
            for each in shop.gateway.home.glob("program-data/*/*/*/*/*")
            if diary["name"] in each.read_text()
        ]

    assert len(kept()) == 1
    await asyncio.to_thread(shop.gateway.cli, "user", "erase", "ann", "--tenant", shop.name)
    assert kept() == []

    # No request of a delete touches a folder: each node's sweeper does.
    assert (await bob.invoke("up.create_entities", {"entities": [diary]})).ok
    assert len(kept()) == 1
    await shop.admin("DELETE", "connectors/up", tenant=shop.name)
    await register(shop, keys, version="2.0.0")
    assert (await bob.invoke("up.read_graph")).data["entities"] == []
    await eventually(lambda: not kept())


def test_dockers_secrets_leave_its_command_line(imported):
    args = ["run", "-i", "-e", "GH_TOKEN", "-e", f"KEY={SECRET}", "--env=PW=x1", "-e", "TZ=UTC", "a/b:1"]
    result = imported({"a": {"command": "docker", "args": args, "env": {"GH_TOKEN": "t"}}})
    assert " ".join(keys_of(result)["command"]) == "docker run -i -e GH_TOKEN -e KEY -e PW -e TZ=UTC a/b:1"
    assert values_of(result) == {"a.gh_token": "t", "a.key": SECRET, "a.pw": "x1"}


def test_mcp_remote_gives_way_to_the_address(imported):
    args = ["-y", "mcp-remote@latest", URL, "3334", "--header", "Authorization:${AUTH}", "--allow-http"]
    result = imported({"a": {"command": "npx", "args": args, "env": {"AUTH": f"Bearer {SECRET}"}}})
    assert keys_of(result) == {"base_url": URL, "auth": {"type": "bearer", "credential": "a.token"}}
    assert values_of(result) == {"a.token": SECRET}


def test_a_doubtful_value_is_a_secret_unless_it_is_named_plain(imported):
    servers = {"a": {"command": "a", "env": {"GREETING": "hello"}}}
    assert values_of(imported(servers)) == {"a.greeting": "hello"}
    assert keys_of(imported(servers, plain=["GREETING"]))["env"] == {"GREETING": "hello"}


def named_places(secret):
    """Where its surroundings tell that even a word is a secret."""
    for args in (
        ["--api-key", secret],
        [f"--password={secret}"],
        ["-p", secret],
        [f"postgresql://me:{secret}@db/shop"],
        [f"me:{secret}@db"],
        [f"Server=db;Password={secret}"],
        ["--config", json.dumps({"key": secret})],
        ["--header", f"Authorization: Bearer {secret}"],
        ["--header", f"X-Thing: {secret}"],
        ["-H", f"X-Thing:{secret}"],
        [f"TOKEN={secret}"],
        ["--token", f"-{secret}"],
        ["-c", f"serve --token {secret}"],
        [f"--url={URL}?k={secret}"],
    ):
        yield {"command": "npx", "args": ["a", *args]}
    for name in ("ANYTHING", "DB_PASS", "API_KEY_NAME"):
        yield {"command": "a", "env": {name: secret}}
    yield {"command": "a", "env": {"DATABASE_URL": f"mysql://me:{secret}@db/shop"}}
    yield {"command": f"env TOKEN={secret} a"}
    yield {"command": f"TOKEN={secret} a"}
    yield {"command": "uvx", "args": ["--from", f"git+https://{secret}@git.example/a", "a"]}
    yield {"command": "npx", "args": [f"--//r.example/:_authToken={secret}", "a"]}
    yield {"command": "npx", "args": ["--key", secret, "a"]}
    yield {"command": "npx", "args": ["mcp-remote", URL, "--static-oauth-client-info", secret]}
    yield {
        "url": URL,
        "headers": {"X-Thing": secret, "Cookie": f"a={secret}"},
        "auth": {"CLIENT_SECRET": secret},
    }
    for url in (
        f"{URL}?x={secret}",
        f"https://me:{secret}@a.example",
        f"{URL}/s/{secret}/mcp",
        f"{URL}#{secret}",
    ):
        yield {"url": url}


def test_no_secret_is_shown_wherever_it_is(imported):
    chance = random.Random(7)
    tokens = [str(uuid.UUID(int=chance.getrandbits(128))), chance.randbytes(16).hex(), "sk-live-abcdef"]
    tokens += ("".join(chance.choices(string.ascii_letters + string.digits, k=size)) for size in (12, 20, 40))
    for secret in ("swordfish", *tokens):
        entries = list(named_places(secret))
        if secret in tokens:
            entries += [
                {"command": "a", "args": [secret]},
                {"url": f"{URL}/{secret}"},
                {"url": f"{URL}?{secret}"},
            ]
            entries += [
                {"command": "a", "env": {"REGION": secret}},
                {"command": "a", "args": [f"{URL}/{secret}"]},
            ]
        result = imported({f"s{at}": entry for at, entry in enumerate(entries)})
        assert [text for text in result.manifests.values() if secret in text] == []
        assert secret not in shown(result)
        assert len(result.manifests) + len(result.skipped) == len(entries)
        assert len(result.skipped) <= 6


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"url": URL, "disabled": True}, "disabled"),
        ({"url": URL, "type": "websocket"}, "stdio, http or sse"),
        ({"url": "${input:host}/mcp"}, "variable with no value"),
        ({"url": f"{URL}/${{A}}/${{B}}"}, "several values"),
        ({"url": URL, "headers": {"a b": "1"}}, "header's name"),
        ({"command": "a", "envFile": "absent"}, "envFile"),
        ({"command": "a", "args": "b"}, "must be a list"),
        ({"command": "agent-reach", "args": ["mcp"]}, "bridge"),
        ({}, "neither"),
        ("a", "not an object"),
    ],
)
def test_what_cannot_work_is_skipped_with_the_reason(imported, entry, reason):
    result = imported({"a": entry, "b": {"url": URL}})
    assert (list(result.manifests), result.credentials) == (["b"], [])
    assert reason in result.skipped[0]["reason"]


async def test_from_a_file_to_calls(shop, tmp_path):
    remote, local, port = Server(tmp_path / "remote", OLD), Server(tmp_path / "local", OLD), free_port()
    remote.address = f"/s/{SECRET}/mcp"
    runner = web.ServerRunner(web.Server(remote.handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    headers = {"Authorization": "Bearer ${env:MINE}", "X-Api-Key": "second-8Hq2", "X-Region": "eu"}
    servers = {
        "remote": {"url": f"http://127.0.0.1:{port}{remote.address}", "headers": headers},
        "local": {
            "command": sys.executable,
            "args": local.where["command"][1:],
            "env": {"TOKEN": "${input:t}"},
        },
    }
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    out = tmp_path / "out"

    async def cli(*args, **how):
        return await asyncio.to_thread(shop.gateway.cli, *args, env={"MINE": "first-Lk39"}, **how)

    importing = ("connector", "import-mcp", file, "--output", out, "--tenant", shop.name, "--json")
    try:
        report = json.loads((await cli(*importing)).stdout)
        for path in map(Path, report["connectors"]):
            path.write_text(path.read_text() + "health_check: null\n")
        refused = await cli(*importing)
        stored = await cli(*importing, "--set-credentials")
        by_hand, applying = (
            shlex.split(step, comments=True)[1:] for step in json.loads(stored.stdout)["next"]
        )
        await cli(*by_hand, input="third-Pm55")
        applied = await cli(*applying)
        assert applied.returncode == 0, applied.stderr
        assert (await shop.invoke("remote.act")).ok
        assert (await shop.invoke("local.act", {"env": 1})).data["env"]["TOKEN"] == "[redacted]"
    finally:
        await runner.cleanup()

    assert report["credentials"] == [
        "remote.path_key",
        "remote.token",
        "remote.x_api_key",
        "local.token",
    ]
    assert (refused.returncode, "Nothing was written" in refused.stderr) == (1, True)
    assert json.loads(stored.stdout)["kept"] == report["connectors"]
    assert [remote.requests[-1][name] for name in headers] == ["Bearer first-Lk39", "second-8Hq2", "eu"]
    written = stored.stdout + "".join(each.read_text() for each in out.rglob("*.*")) + shop.gateway.log
    assert [each for each in (SECRET, "first-Lk39", "second-8Hq2") if each in written] == []


def test_a_tenants_own_file_is_replaced_only_by_force(gateway, tmp_path):
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": {"url": URL}}}))
    (listing := tmp_path / "out/mcp/tenant.yaml").parent.mkdir(parents=True)
    listing.write_text("apps: {}\n")
    importing = ("connector", "import-mcp", file, "--output", tmp_path / "out")

    assert gateway.cli(*importing).returncode == 1
    assert list(listing.parent.iterdir()) == [listing]
    assert "does not list it" in gateway.cli(*importing, "--set-credentials").stdout
    assert listing.read_text() == "apps: {}\n"
    gateway.cli(*importing, "--force")
    assert "a.yaml" in listing.read_text()


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('{"mcpServers": {"a": {"command": "a"}}}', "MCP client's list of servers.*import-mcp"),
        ('// Mine\n{"servers": {"a": {"cwd": "${workspaceFolder}"},}}', "import-mcp"),
        ('{"info": {"_postman_id": "1"}, "item": []}', "Postman collection.*import-openapi"),
    ],
)
async def test_register_says_what_another_kind_of_file_is(shop, tmp_path, text, advice):
    (file := tmp_path / "given.json").write_text(text)
    assert re.search(advice, shop.gateway.cli("connector", "register", file, "--tenant", shop.name).stderr)
    with pytest.raises(AdminRefused, match=advice):
        await shop.register_file("given.json", text)
