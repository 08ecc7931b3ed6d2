"""Scripts, MCP programs and Python connectors, against secrets that the tests plant for their own gateway."""

import asyncio
import json
import os
import socket
import sqlite3
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent_reach.net import landlock
from agent_reach.server.secret_files import secret_files
from agent_reach.server.settings import Settings
from tests.connectors.manuals import action, health, register
from tests.support.gateway import AdminRefused, Gateway, new_tenant
from tests.support.upstream import eventually

pytestmark = pytest.mark.skipif(not landlock.version(), reason="this system has no Landlock")

KINDS = ("command", "mcp", "python")
ATTEMPT = """\
import json, os, socket, sys

def attempt(tries):
    ways = {
        "read": lambda path: open(path, "rb").close(),
        "write": lambda path: open(path, "ab").close(),
        "list": os.listdir,
        "connect": lambda path: socket.socket(socket.AF_UNIX).connect(path),
    }
    permitted = []
    for each in tries:
        way, path = each.split(" ", 1)
        try:
            ways[way](path)
            permitted.append(each)
        except PermissionError:
            pass
    open("mine", "w").close()
    return {"permitted": permitted, "pid": os.getpid(), "mine": os.path.abspath("mine")}
"""
SCRIPT = ATTEMPT + "print(json.dumps(attempt(json.load(open('/dev/stdin')))))"
SERVER = (
    ATTEMPT
    + """
for line in sys.stdin:
    asked = json.loads(line)
    answer = {"error": {"code": -32601, "message": "No such method"}}
    if asked["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "it", "version": "1"}}
        answer = {"result": {"protocolVersion": "2025-06-18", **about}}
    elif asked["method"] == "tools/list":
        tool = {"name": "try", "description": f"Could: {attempt(sys.argv[1:])['permitted']}"}
        answer = {"result": {"tools": [tool | {"inputSchema": {"type": "object"}}]}}
    elif asked["method"] == "tools/call":
        found = attempt(asked["params"]["arguments"]["tries"])
        answer = {"result": {"content": [], "structuredContent": found}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""
)
CLASS = (
    ATTEMPT
    + """
from agent_reach import ActionResult, BaseConnector

class Try(BaseConnector):
    name = "python.try"
    version = "1.0.0"
    description = "Says what was permitted."
    input_schema = {"type": "object"}
    effect = "read"

    async def execute(self, ctx, params):
        return ActionResult.success(attempt(params["tries"]))
"""
)
USERS_SECRETS = (
    ".ssh/id_ed25519",
    ".aws/credentials",
    ".kube/config",
    ".gnupg/secring.gpg",
    ".docker/config.json",
    ".config/gcloud/credentials.db",
    ".local/share/agent-reach/admin.token",
    ".netrc",
    ".pgpass",
    ".npmrc",
    ".git-credentials",
    ".bashrc",
)


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("planted by a test")
    return path


def manifest_of(kind, *while_listing, **keys):
    python = [os.path.realpath(sys.executable), "-IS", "-c"]
    if kind == "mcp":
        own = {"command": [*python, SERVER, *while_listing], "overrides": {"try": {"effect": "read"}}}
    else:
        how = {"stdin": "params.tries", "stdout": "json", "effect": "read"}
        own = {"actions": [action("command.try", "tries", run=[*python, SCRIPT], **how)]}
    return {"kind": kind, "name": kind, **own, **keys}


async def offer(shop, kind, **keys):
    if kind == "python":
        return await shop.register_file("it.py", CLASS)
    return await register(shop, manifest_of(kind, **keys))


async def attempt(shop, kind, *tries):
    reply = await shop.invoke(f"{kind}.try", {"tries": tries}, wait=30)
    assert reply.ok, reply
    return SimpleNamespace(**reply.data)


def both(*paths):
    return [f"{way} {path}" for path in paths for way in ("read", "write")]


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    root = tmp_path_factory.mktemp("machine")
    user = root / "user"
    for name in (*USERS_SECRETS, "notes.txt", "reports/old.csv", ".config/systemd/user/old.service"):
        plant(user / name)
    plant(root / "tools/tool")
    env = {
        "HOME": str(user),
        "PATH": f"{os.environ['PATH']}:{root}/tools",
        "AWS_WEB_IDENTITY_TOKEN_FILE": str(plant(root / "mounted/aws-token")),
        "DOCKER_HOST": f"unix://{root}/engine",
    }
    with ExitStack() as stack:
        for name in ("engine", "ordinary"):
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(root / name))
            listener.listen()
        gateway = Gateway(root, env=env, fresh=True)
        stack.callback(gateway.stop)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(plant(root / "service/.env").parent)
            gateway.start()
        yield SimpleNamespace(root=root, user=user, gateway=gateway)


@pytest.fixture
async def tenant(machine, upstream):
    async with new_tenant(machine.gateway, upstream) as tenant:
        yield tenant


async def test_cat_does_not_give_the_admin_token(shop, tmp_path):
    cat = action("cat", "file", run=["/bin/cat", "{file}"], effect="read")
    await register(shop, {"kind": "command", "actions": [cat]})
    reply = await shop.invoke("cat", {"file": str(shop.gateway.home / "admin.token")})
    assert not reply.ok and "Permission denied" in reply.error.message
    assert (await shop.invoke("cat", {"file": str(plant(tmp_path / "notes"))})).data == "planted by a test"


@pytest.mark.parametrize("kind", KINDS)
async def test_by_default_secrets_are_closed_and_ordinary_files_open(machine, tenant, kind):
    root, user, gateway = machine.root, machine.user, machine.gateway
    await offer(tenant, kind)
    await offer(tenant, "mcp" if kind != "mcp" else "python")
    other = await attempt(tenant, "mcp" if kind != "mcp" else "python")
    closed = [
        *both(*(gateway.home / name for name in ("admin.token", "master.key", "gateway.db"))),
        *both(*(user / name for name in USERS_SECRETS)),
        *both(root / "mounted/aws-token", root / "service/.env", other.mine),
        *(f"read /proc/{pid}/{it}" for pid in (gateway.process.pid, other.pid) for it in ("environ", "mem")),
        *(f"write {user}/{name}" for name in (".profile", ".config/systemd/user/new.service")),
        *(f"write {root}/{name}" for name in ("tools/tool", "service/json.py")),
        *([f"connect {root}/engine"] if landlock.version() >= 9 else []),
    ]
    ordinary = [
        *both(user / "notes.txt", user / "reports/old.csv", os.devnull),
        f"write {user}/reports/{kind}.csv",
        f"read {root}/tools/tool",
        f"list {user}",
        f"connect {root}/ordinary",
    ]
    assert (await attempt(tenant, kind, *closed, *ordinary)).permitted == ordinary


async def test_an_mcp_program_is_confined_while_it_is_pinned_and_checked(machine, tenant):
    tries = [f"read {machine.gateway.home}/admin.token", f"read {machine.user}/notes.txt"]
    await register(tenant, manifest_of("mcp", *tries, name="it"))
    assert await health(tenant) == "ok"
    shown = await tenant.admin("GET", "connectors/it", tenant=tenant.name)
    assert shown["manifest"]["actions"][0]["description"] == f"Could: {tries[1:]}"
    # Had the check's program read more, its tool would now count as changed.
    assert (await tenant.invoke("it.try", {"tries": []})).ok


async def test_what_becomes_secret_is_closed_to_programs_that_were_running(machine, tenant, tmp_path):
    async def permitted(path):
        return [kind for kind in KINDS if (await attempt(tenant, kind, *both(path))).permitted]

    token = plant(tmp_path / "tokens/crm")
    (tmp_path / "backups").mkdir()
    for kind in KINDS:
        await offer(tenant, kind)
    assert await permitted(token) == list(KINDS)
    assert (await attempt(tenant, "mcp")).pid == (await attempt(tenant, "mcp")).pid

    await tenant.credential("crm", {"type": "file", "path": str(token)})
    assert await permitted(token) == []

    assert machine.gateway.cli("backup", tmp_path / "backups/monday").returncode == 0
    assert await permitted(tmp_path / "backups/monday") == []


async def test_a_secret_that_nobody_announced_is_soon_closed(machine, tenant):
    profile = plant(machine.user / ".cargo/config.toml").with_name("credentials")
    await offer(tenant, "mcp")
    await attempt(tenant, "mcp")
    plant(profile)

    async def closed():
        return not (await attempt(tenant, "mcp", f"read {profile}")).permitted

    await eventually(closed)


async def test_a_redirected_backup_is_closed(machine, tenant, tmp_path):
    await offer(tenant, "command")
    shell = f"exec {sys.executable} -m agent_reach backup - > {tmp_path}/piped"
    env = {"AGENT_REACH_HOME": str(machine.gateway.home)}
    assert await (await asyncio.create_subprocess_shell(shell, env=env)).wait() == 0
    assert (await attempt(tenant, "command", f"read {tmp_path}/piped")).permitted == []


@pytest.mark.parametrize("kind", ["command", "mcp"])
async def test_files_confines_and_opens(machine, tenant, kind):
    root, user = machine.root, machine.user
    (link := root / f"link-{kind}").symlink_to(user / "reports")
    files = {"read": [f"{user}/.kube", f"{root}/mounted", str(link)], "write": [f"{user}/reports"]}
    await offer(tenant, kind, files=files)
    link.unlink()
    link.symlink_to(user / ".ssh")
    opened = [f"read {user}/.kube/config", f"write {user}/reports/new.csv", f"list {user}/reports"]
    closed = [f"write {user}/.kube/config", f"list {user}", f"read {root}/mounted/aws-token"]
    closed += both(user / "notes.txt", user / ".ssh/id_ed25519", machine.gateway.home / "admin.token")
    assert (await attempt(tenant, kind, *opened, *closed)).permitted == opened


async def test_a_backup_that_stops_new_files_is_told_of(machine, tenant):
    (out := machine.user / "out").joinpath("backups").mkdir(parents=True)
    said = machine.gateway.cli("backup", out / "backups/monday", env={"HOME": str(machine.user)}).stderr
    assert f"directly in {out}/backups, {out}. " in " ".join(said.split())

    files = {"write": [str(out), f"{machine.user}/reports", f"{machine.user}/missing"]}
    actions = [action("it.touch", run=["touch", f"{out}/new"])]
    answer = await register(tenant, {"kind": "command", "files": files, "actions": actions})
    above, missing = (each for each in answer["warnings"] if "files.write" in each)
    assert f"directly in {out}, as it is above {out}/backups/monday" in above
    assert "missing does not exist" in missing

    reply = await tenant.invoke("it.touch", {}, wait=30)
    assert "The sandbox may be the cause" in json.dumps(await tenant.trace(reply.trace_id))


async def test_with_files_a_program_can_make_a_lock_but_not_list_shared_memory(machine, tenant):
    script = "import multiprocessing as m, os; m.Lock(); print('locked', flush=True); os.listdir('/dev/shm')"
    run = ["sh", "-c", '"$0" -ISc "$1" 2>&1 || true', os.path.realpath(sys.executable), script]
    actions = [action("it.lock", run=run, effect="read")]
    await register(tenant, {"kind": "command", "files": {"read": []}, "actions": actions})
    said = (await tenant.invoke("it.lock", {}, wait=30)).data
    assert said.startswith("locked") and said.endswith("Permission denied: '/dev/shm'")


async def test_a_folder_in_files_does_not_open_the_secrets_below_it(machine, tenant):
    await offer(tenant, "command", files={"write": [str(machine.root)]})
    closed = both(machine.gateway.home / "admin.token", machine.user / ".netrc")
    ordinary = both(machine.user / "notes.txt")
    assert (await attempt(tenant, "command", *closed, *ordinary)).permitted == ordinary


async def test_files_never_opens_the_gateways_own(machine, tenant):
    (machine.root / "to-ssh").symlink_to(machine.user / ".ssh")
    for files, problem in [
        ({"read": ["/srv", f"{machine.gateway.home}/admin.token"]}, r"files.read\[1\].*own secrets"),
        ({"read": [f"{machine.root}/mounted/aws-token"]}, "own secrets"),
        ({"write": [str(Path(landlock.__file__).parent)]}, "own code"),
        ({"read": [f"{machine.root}/to-ssh"]}, "through a link"),
        ({"read": ["reports"]}, "absolute path"),
    ]:
        for kind in ("command", "mcp"):
            with pytest.raises(AdminRefused, match=problem):
                await offer(tenant, kind, files=files)


async def test_a_sqlite_connector_opens_no_secret(machine, tenant):
    with closing(sqlite3.connect(path := machine.user / ".config/gcloud/tokens.db")) as database:
        database.execute("CREATE TABLE tokens (token)")
    read = action("tokens", statement="SELECT * FROM tokens", effect="read")
    await register(tenant, {"kind": "sql", "url": f"sqlite://{path}", "actions": [read]})
    assert "among the secrets" in (await tenant.invoke("tokens")).error.message


def test_the_files_that_settings_name_are_secret():
    settings = Settings(
        tls_cert="/tls/cert.pem",
        tls_key="/tls/key.pem",
        database_url="postgresql://db/reach?sslkey=/tls/db.key&sslrootcert=/tls/ca.pem",
    )
    found = secret_files(settings, {"PGPASSFILE": "/pg/pass"})
    assert list(map(str, found)) == ["/tls/key.pem", "/pg/pass", "/tls/db.key"]
    assert secret_files(Settings(tls_cert="/tls/both.pem"), {}) == [Path("/tls/both.pem")]


# A seccomp filter under which Landlock's first system call does not exist, as in an older container runtime.
WITHOUT_LANDLOCK = """
import ctypes, struct
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50000 | 38), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc, word = ctypes.CDLL(None), ctypes.c_long
assert libc.prctl(38, word(1), word(0), word(0), word(0)) == 0
assert libc.prctl(22, word(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
"""


async def test_without_landlock_a_program_runs_only_on_an_admins_word(own_gateway, upstream, tmp_path):
    gateway = own_gateway()
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_LANDLOCK)
    script, ran = tmp_path / "script.json", tmp_path / "ran"
    script.write_text(json.dumps(manifest_of("command", version="1.0.0")))
    async with new_tenant(gateway, upstream) as shop:
        await offer(shop, "command")
        gateway.stop()
        gateway.env = {"PYTHONPATH": str(tmp_path)}
        gateway.start()

        refused = await shop.invoke("command.try", {"tries": []})
        assert refused.error.code == "not_runnable" and "--allow-unsandboxed" in refused.error.message
        with pytest.raises(AdminRefused, match="--allow-unsandboxed"):
            await register(shop, manifest_of("mcp", f"write {ran}"))
        assert not ran.exists()

        done = gateway.cli("connector", "register", script, "--tenant", shop.name, "--allow-unsandboxed")
        assert done.returncode == 0, done.stderr
        await attempt(shop, "command")
        with pytest.raises(AdminRefused, match="--allow-unsandboxed"):
            await offer(shop, "command", version="1.0.1")

        folder = tmp_path / "applied" / shop.name
        folder.mkdir(parents=True)
        (folder / "tenant.yaml").write_text("connectors: [{file: mcp.json}]")
        (folder / "mcp.json").write_text(json.dumps(manifest_of("mcp", version="1.0.0")))
        assert "--allow-unsandboxed" in gateway.cli("apply", folder.parent).stderr
        done = gateway.cli("apply", folder.parent, "--allow-unsandboxed")
        assert done.returncode == 0, done.stderr
        await attempt(shop, "mcp")
