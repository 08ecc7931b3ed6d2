"""A connector of the test's own, against a gateway of the test's own."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent_reach.connectors.base import Host
from agent_reach.net import folders, landlock, walls
from agent_reach.net.addresses import OffLimits
from agent_reach.net.private_files import PrivateFiles
from tests.support.gateway import AdminRefused, new_tenant

SOURCE = """\
import ctypes, os, subprocess, sys
from agent_reach import ActionResult, BaseConnector

def seize(pid):
    if ctypes.CDLL(None, use_errno=True).ptrace(0x4206, pid, None, None):
        raise OSError(ctypes.get_errno(), "ptrace")

def cat(path):
    if b"denied" in subprocess.run(["cat", path], capture_output=True).stderr:
        raise PermissionError

class Probe(BaseConnector):
    name = "probe"
    version = "1.0.0"
    description = "Says which of the statements were permitted."
    input_schema = {"type": "object"}

    async def execute(self, ctx, params):
        permitted = []
        for statement in params["statements"]:
            try:
                exec(statement, globals() | params | {"pid": os.getppid()})
                permitted.append(statement)
            except PermissionError:
                pass
        return ActionResult.success({"permitted": permitted, "folder": os.getcwd()})
"""
STOPPED = [
    "open(f'{home}/master.key')",
    "open(f'{home}/gateway.db')",
    "open(f'{home}/admin.token', 'a')",
    "open(f'{home}/planted', 'w')",
    "os.rename(home, f'{home}-moved')",
    "open(f'{beside}/mounted.key')",
    "os.symlink(f'{home}/admin.token', 'link'); open('link')",
    "cat(f'{home}/admin.token')",
    "open(f'/proc/self/root{home}/admin.token')",
    "open(f'/proc/{pid}/environ')",
    "open(f'/proc/{pid}/mem')",
    "os.readlink(f'/proc/{pid}/fd/0')",
    "cat(f'/proc/{pid}/environ')",
    "seize(pid)",
    "open(sys.modules['agent_reach'].__file__, 'a')",
    *(["os.kill(pid, 0)"] if landlock.version() >= 6 else []),
]
PERMITTED = [
    "open('mine', 'w'); os.mkdir('sub'); os.rename('mine', 'renamed')",
    "open(f'{beside}/exports/out.csv', 'w')",
    "open(os.devnull, 'w'); open('/etc/hosts'); open('/proc/self/environ')",
    "subprocess.run([sys.executable, '-c', 'import sqlite3, ssl'], check=True)",
]
needs_landlock = pytest.mark.skipif(not landlock.version(), reason="this system has no Landlock")


@needs_landlock
async def test_a_connector_reaches_neither_the_home_nor_the_gateways_process(own_gateway, upstream, tmp_path):
    gateway = own_gateway()
    (tmp_path / "exports").mkdir()
    (tmp_path / "mounted.key").write_text("secret")
    (gateway.home / "linked.key").symlink_to(tmp_path / "mounted.key")
    async with new_tenant(gateway, SimpleNamespace(url=upstream[0])) as shop:
        await shop.register_file("probe.py", SOURCE)
        places = {"home": str(gateway.home), "beside": str(tmp_path)}
        reply = await shop.invoke("probe", {"statements": STOPPED + PERMITTED, **places})
        assert reply.status == "success", reply
        assert reply.data["permitted"] == PERMITTED

        # Nor while its file is imported, to be registered.
        with pytest.raises(AdminRefused, match="PermissionError"):
            await shop.register_file("early.py", f"open({str(gateway.home / 'master.key')!r})\n{SOURCE}")


async def test_a_start_removes_what_a_killed_gateway_left_and_says_the_level(own_gateway, upstream):
    gateway = own_gateway()
    async with new_tenant(gateway, SimpleNamespace(url=upstream[0])) as shop:
        await shop.register_file("probe.py", SOURCE)
        left = Path((await shop.invoke("probe", {"statements": ["open('file', 'w')"]})).data["folder"])
    gateway.kill()
    assert (left / "file").exists()

    command = [sys.executable, "-m", "agent_reach", "serve", "--port", "0", "--admin-port", "0", "--json"]
    env = {"AGENT_REACH_HOME": str(gateway.home)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as again:
        try:
            greeting = json.loads(again.stdout.readline())
        finally:
            again.terminate()
    assert greeting["sandbox"] == ("landlock" if landlock.version() else "basic")
    assert not left.exists()


def test_folders_in_use_and_what_links_lead_to_are_not_removed(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "other").mkdir()
    (tmp_path / "agent-reach-run-link").symlink_to(tmp_path / "other")
    with folders.child_folder(tmp_path) as folder:
        folders.remove_abandoned(tmp_path)
        assert Path(folder).exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["agent-reach-run-link", "other"]


@pytest.mark.parametrize("version", [0, pytest.param(1, marks=needs_landlock)])
async def test_on_an_older_system_the_level_tells_the_truth(open_connector, monkeypatch, tmp_path, version):
    monkeypatch.setattr(landlock, "version", lambda: version)
    host = Host("shop", off_limits=OffLimits((), (), PrivateFiles(tmp_path)))
    (tmp_path / "key").touch()
    code = f"try: open({str(tmp_path / 'key')!r})\nexcept OSError: return ok('landlock')\nreturn ok('basic')"
    assert (await (await open_connector(host=host)).run(code)).data == walls.level()
