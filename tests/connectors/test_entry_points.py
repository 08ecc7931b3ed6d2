"""A kind from another package, as its page shows it."""

import asyncio
import json
import re
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent_reach.connectors import kinds
from agent_reach.kinds import StoredFile, Success
from agent_reach.manifest.errors import InvalidConnector
from tests.connectors.http_calls import invocation_of
from tests.support.gateway import action, new_tenant
from tests.support.services import free_port

BLOCKS = dict(
    re.findall(
        r"```(\w+)\n(.*?)```", (Path(__file__).parents[2] / "docs/reference/kinds.md").read_text(), re.S
    )
)
GREET = {"name": "greet", "description": "Greets.", "input_schema": {"type": "object"}, "word": "你好"}


def install(folder):
    [(group, points)] = tomllib.loads(BLOCKS["toml"])["project"]["entry-points"].items()
    (folder / "reach_greeting.py").write_text(BLOCKS["python"])
    about = folder / "reach_greeting-1.0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: reach-greeting\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(f"[{group}]\ngreeting = {points['greeting']}\n")


async def test_an_installed_kind_is_served_and_its_loss_harms_only_itself(own_gateway, upstream, tmp_path):
    install(tmp_path)
    gateway = own_gateway(env={"PYTHONPATH": str(tmp_path)})
    async with new_tenant(gateway, upstream) as shop:
        manifest = {"kind": "greeting", "name": "hello", "version": "1.0.0", "actions": [GREET]}
        await shop.register_file("hello.json", json.dumps(manifest))
        await shop.register(action("pay"))
        assert (await shop.invoke("greet", {"name": "世界"})).data == "你好, 世界"
        assert (await shop.invoke("greet")).status == "business_error"

        gateway.stop()
        gateway.env = {}
        gateway.start()

        assert (await shop.invoke("pay")).ok
        assert (await shop.invoke("greet")).error.code == "unknown_action"
        assert "the kind greeting is not installed" in gateway.log


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "agent_reach.connectors.grpc", None)

    with pytest.raises(InvalidConnector, match=r"install agent-reach-gateway\[grpc\]"):
        kinds.kind_named.__wrapped__("grpc")


@pytest.mark.parametrize("timeout", [20, -1])
async def test_the_documented_write_is_sent_only_in_time(timeout):
    heard = asyncio.get_running_loop().create_future()

    async def bell(reader, writer):
        heard.set_result(await reader.readline())
        writer.close()

    scope, page = (
        {"asyncio": asyncio, "Success": Success},
        Path(__file__).parents[2] / "docs/reference/kinds.md",
    )
    exec(re.search(r"```py\n(.*?)```", page.read_text(), re.S)[1], scope)
    invocation = invocation_of(None, timeout=timeout)
    async with await asyncio.start_server(bell, "127.0.0.1", free_port()) as server:
        door = SimpleNamespace(host="127.0.0.1", port=server.sockets[0].getsockname()[1])
        with suppress(TimeoutError):
            await scope["call"](door, invocation)
        assert (await heard, invocation.may_have_left) == ((b"ring\n", True) if timeout > 0 else (b"", False))


async def test_the_documented_copy_of_a_file():
    original = StoredFile("a", "a.pdf", "application/pdf", 2, "")

    async def read(file):
        yield b"ab"

    async def write(name, content_type, chunks):
        return StoredFile("b", name, content_type, len(b"".join([each async for each in chunks])), "")

    scope, page = {"Success": Success}, Path(__file__).parents[2] / "docs/reference/kinds.md"
    exec(re.findall(r"```py\n(.*?)```", page.read_text(), re.S)[-1], scope)
    invocation = invocation_of(None, {"file": original.reference})
    invocation.files = SimpleNamespace(given={original.reference: original}.get, read=read, write=write)
    copy = (await scope["call"](None, invocation)).data
    assert (copy["file"], copy["name"], copy["size"]) == ("reach://files/b", "copy of a.pdf", 2)
