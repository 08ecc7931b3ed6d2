"""The programs of stdio servers: what they are given, how many run, and that they end."""

import asyncio
import json

import pytest

from agent_reach.connectors.kinds import load_manifest
from agent_reach.connectors.mcp.residents import MAX_PROGRAMS
from tests.connectors.last_step import assert_checked_in_last_step, opened
from tests.connectors.mcp_support import OLD, Server, register, running
from tests.support.gateway import AdminRefused, new_tenant
from tests.support.upstream import eventually


@pytest.fixture
def server(tmp_path):
    return Server(tmp_path, OLD)


def processes(server):
    return running(server.noted("pid") + server.noted("helper"))


async def test_a_program_gets_only_what_is_declared_and_follows_its_credential(shop, server):
    await shop.credential("key", "sk-first-93Kd")
    keys = {"env": {"REGION": "华东"}, "secret_env": {"TOKEN": {"credential": "key"}}}
    await register(shop, server.where, **keys)

    first = (await shop.invoke("up.act", {"env": 1})).data
    await shop.credential("key", "sk-second-27Lp")
    second = (await shop.invoke("up.act", {"env": 2})).data

    inherited = {"PATH", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR"}
    assert first["env"].keys() - inherited == {"HOME", "TMPDIR", "LANG", "REGION", "TOKEN"}
    assert (first["env"]["REGION"], first["env"]["TOKEN"]) == ("华东", "[redacted]")
    assert first["pid"] != second["pid"]
    await eventually(lambda: processes(server) == [second["pid"]])
    assert "token: [redacted]" in shop.gateway.log
    assert "sk-first-93Kd" not in shop.gateway.log


async def test_calls_share_one_program(shop, server):
    await register(shop, server.where)
    wishes = [{"say": f"{n}," * 1000, "padding": "x" * 100_000} for n in range(70)]
    replies = await asyncio.gather(*[shop.invoke("up.act", wish) for wish in wishes])
    assert [reply.data["said"] for reply in replies] == [wish["say"] for wish in wishes]
    assert len({reply.data["pid"] for reply in replies}) == 1


async def test_an_idle_program_stops_and_starts_again(shop, server):
    await register(shop, server.where, egress={"idle_timeout": 0.1})
    for n in range(2):
        assert (await shop.invoke("up.act", {"n": n})).ok
        await eventually(lambda: not processes(server))


async def test_stubborn_programs_are_bounded_and_their_whole_groups_end(shop, server):
    await register(shop, server.where, timeout=0.3, retry={"max": 0})
    server.set(stubborn=True)
    most = 0
    async with asyncio.timeout(60):
        while len(server.noted("helper")) <= MAX_PROGRAMS:
            assert not (await shop.invoke("up.act", {"then": None, "n": len(server.noted("tools/call"))})).ok
            most = max(most, len(running(server.noted("pid"))))
    assert 0 < most <= MAX_PROGRAMS
    await eventually(lambda: not processes(server))


async def test_the_group_ends_when_the_gateway_is_killed(own_gateway, upstream, server):
    gateway = own_gateway()
    async with new_tenant(gateway, upstream) as shop:
        await register(shop, server.where)
        server.set(stubborn=True)
        assert (await shop.invoke("up.act")).ok
    assert len(processes(server)) == 2
    gateway.kill()
    await eventually(lambda: not processes(server))


async def test_an_old_program_that_dies_of_an_unknown_method_still_works(shop, server):
    server.set(probed="die")
    await register(shop, server.where, retry={"max": 0})
    assert (await shop.invoke("up.act")).ok


async def test_an_old_program_that_ignores_an_unknown_method_still_registers(shop, server):
    server.set(probed=None)
    assert (await register(shop, server.where))["warnings"] == []


@pytest.mark.parametrize(
    ("where", "problem"),
    [
        ({"command": ["no-such-mcp-server"]}, "not on the gateway's own PATH"),
        ({"command": ["no-such-mcp-server"], "env": {"PATH": "/usr/bin"}}, "not on the PATH in the manifest"),
        ({"command": ["/no/such/mcp-server"]}, "could not be started: No such file"),
        ({"command": ["false"], "cwd": "/no/such/folder"}, "the folder in `cwd` does not exist"),
        ({"command": ["false"]}, "ended before"),
    ],
)
async def test_a_program_that_does_not_run_is_explained(shop, where, problem):
    with pytest.raises(AdminRefused, match=problem):
        await register(shop, where)


def test_only_a_command_touches_the_host_and_both_are_checked_by_default():
    head = {"kind": "mcp", "name": "up", "version": "1.0.0"}
    ways = [{"command": ["x"]}, {"base_url": "http://127.0.0.1/mcp"}]
    manifests = [load_manifest(json.dumps(head | where), "up.json") for where in ways]
    assert [manifest.touches_host for manifest in manifests] == [True, False]
    assert all(manifest.health_check for manifest in manifests)


def test_a_manifest_names_every_place_and_credential_that_it_uses():
    head = {"kind": "mcp", "name": "up", "version": "1.0.0"}
    local = {"command": ["x"], "secret_env": {"TOKEN": {"credential": "a"}}}
    remote = {
        "base_url": "https://tools.example.com/mcp",
        "auth": {"type": "bearer", "credential": "b"},
        "egress": {"client_certificate": "c"},
    }
    manifests = [load_manifest(json.dumps(head | where), "up.json") for where in (local, remote)]
    assert [([e.origin for e in each.endpoints()], each.credential_names()) for each in manifests] == [
        ([], ["a"]),
        (["https://tools.example.com:443"], ["c", "b"]),
    ]


async def test_the_deadline_is_checked_as_a_call_is_written(server):
    await assert_checked_in_last_step(
        {"kind": "mcp"} | server.where, {}, lambda: len(server.noted("tools/call"))
    )


async def test_a_call_that_is_given_up_lingers_until_its_program_is_dead(server):
    async with opened({"kind": "mcp"} | server.where, {"then": None}) as (it, invocation):
        server.set(stubborn=True)
        call = asyncio.create_task(it.call(invocation))
        await eventually(lambda: server.noted("tools/call"))
        call.cancel()
        await asyncio.wait([call])
        [work] = invocation.lingering
        assert processes(server) and not work.done()
        await asyncio.wait_for(work, 20)
        assert not processes(server)
