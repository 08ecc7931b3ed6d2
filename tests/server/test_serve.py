"""`agent-reach serve`: from the first start to a drained stop."""

import asyncio
import json
import re
import signal
import socket
import stat
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from tests.support.gateway import Gateway, action, new_tenant
from tests.support.upstream import Gate, eventually


def refusal_to_start(gateway, *args, env=None):
    done = gateway.cli("serve", "--port", 0, "--admin-port", 0, "--json", *args, env=env)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "rejected")
    assert "Traceback" not in done.stderr
    return done.stderr


def workers_of(gateway):
    children = psutil.Process(gateway.process.pid).children()
    return [child for child in children if is_alive(child) and "--multiprocessing-fork" in child.cmdline()]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_closed(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0


def test_the_first_start_makes_a_home_that_only_its_user_can_read(gateway):
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in gateway.home.iterdir()}
    assert {"gateway.db", "master.key", "admin.token"} <= modes.keys()
    assert {name: mode for name, mode in modes.items() if mode & 0o077} == {}
    assert stat.S_IMODE(gateway.home.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("port", "own", "other"),
    [("url", "/v1/invoke", "/admin/v1/tenants"), ("admin_url", "/admin/v1/tenants", "/v1/invoke")],
)
def test_each_port_has_health_checks_and_documents_its_own_routes(gateway, port, own, other):
    with httpx.Client(base_url=getattr(gateway, port), trust_env=False) as http:
        assert [http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
        assert http.post(other).json()["error"]["code"] == "not_found"
        document = http.get("/openapi.json").json()

    assert (own in document["paths"], other in document["paths"]) == (True, False)
    referred = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document)))
    assert "Reply" in referred
    assert referred <= document["components"]["schemas"].keys()


def test_only_the_right_master_key_opens_the_database(own_gateway):
    gateway = own_gateway()
    gateway.stop()
    file = gateway.home / "master.key"
    key = file.read_text()

    file.unlink()
    assert "the master key is missing" in refusal_to_start(gateway)
    assert not file.exists()
    wrong = {"AGENT_REACH_MASTER_KEY": "w" * 40}
    assert "another master key" in refusal_to_start(gateway, env=wrong)
    assert "another master key" in refusal_to_start(gateway, "--workers", 2, env=wrong)

    gateway.env = {"AGENT_REACH_MASTER_KEY": key}  # With the file's line break.
    assert gateway.start().cli("tenant", "list").returncode == 0


@pytest.mark.parametrize(
    ("name", "content"), [("admin.token", b"\n"), ("master.key", b""), ("master.key", b"\xff" * 32)]
)
def test_an_empty_or_garbled_secret_stops_the_start(tmp_path, name, content):
    gateway = Gateway(tmp_path)
    gateway.home.mkdir()
    (gateway.home / name).write_bytes(content)
    assert str(gateway.home / name) in refusal_to_start(gateway)


async def test_the_operators_token_is_reset_by_deleting_it_or_by_the_environment(own_gateway):
    gateway = own_gateway()

    def works(token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.get(f"{gateway.admin_url}/admin/v1/tenants", headers=headers, trust_env=False).is_success

    lost = gateway.admin_token
    gateway.stop()
    (gateway.home / "admin.token").unlink()
    second = gateway.start().admin_token
    assert (works(lost), works(second)) == (False, True)

    gateway.stop()
    gateway.env = {"AGENT_REACH_ADMIN_TOKEN": "chosen-by-the-operator\n"}
    gateway.start()
    assert (works(second), works("chosen-by-the-operator")) == (False, True)


@pytest.mark.parametrize("flag", ["--port", "--admin-port"])
def test_a_port_in_use_is_named_and_the_running_gateway_stays_findable(gateway, flag):
    port = urlsplit(gateway.url).port
    said = refusal_to_start(gateway, flag, port)
    assert f"127.0.0.1:{port}" in said
    assert f"with {flag}" in said
    assert gateway.cli("tenant", "list").returncode == 0


def test_a_bad_setting_or_home_is_named(tmp_path):
    gateway = Gateway(tmp_path)
    assert "AGENT_REACH_TIMEOUT" in refusal_to_start(gateway, env={"AGENT_REACH_TIMEOUT": "soon"})
    assert "postgresql://" in refusal_to_start(gateway, env={"AGENT_REACH_DATABASE_URL": "gateway.db"})
    (tmp_path / "file").touch()
    assert "AGENT_REACH_HOME" in refusal_to_start(gateway, env={"AGENT_REACH_HOME": str(tmp_path / "file")})


async def test_every_worker_serves_a_change_by_the_time_it_returns(own_gateway, database_env, upstream):
    gateway = own_gateway("--workers", "2", env=database_env)
    async with new_tenant(gateway, upstream) as shop:
        for number, paused in enumerate(workers_of(gateway) * 2):
            await shop.register(action("find", "GET"), version=f"1.0.{number}")
            # Pausing each worker in turn makes the other answer, whichever took the change.
            paused.suspend()
            try:
                await eventually(lambda worker=paused: worker.status() == psutil.STATUS_STOPPED)
                assert (await shop.invoke("find")).version == f"1.0.{number}"
            finally:
                paused.resume()
    assert len(upstream.received) == 4


async def test_a_killed_worker_is_replaced_and_none_outlives_the_supervisor(own_gateway, upstream):
    gateway = own_gateway("--workers", "2")
    async with new_tenant(gateway, upstream) as shop:
        killed, survivor = workers_of(gateway)
        killed.kill()
        await eventually(lambda: "a worker died" in gateway.log)
        await shop.register(action("find", "GET"))
        assert (await shop.invoke("find")).ok

        [replacement] = await eventually(lambda: set(workers_of(gateway)) - {killed, survivor})
        survivor.kill()
        assert (await shop.invoke("find")).ok

    workers = workers_of(gateway)
    assert replacement in workers
    gateway.kill()
    await eventually(lambda: not any(map(is_alive, workers)))


@pytest.mark.parametrize(
    ("workers", "stop"), [("1", signal.SIGTERM), ("2", signal.SIGTERM), ("1", signal.SIGINT)]
)
async def test_a_signal_closes_the_ports_and_lets_calls_finish(own_gateway, upstream, workers, stop):
    gateway = own_gateway("--workers", workers, fresh=True)
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("pay"), action("find", "GET", path="/pay"))
        upstream.on("/pay", gate := Gate())
        calls = asyncio.gather(shop.invoke("pay", wait=60), shop.invoke("find", wait=60))
        await upstream.arrival(2)

        gateway.process.send_signal(stop)
        await eventually(lambda: is_closed(gateway.url) and is_closed(gateway.admin_url))
        gate.open()
        paid, found = await calls

        assert (paid.status, found.status) == ("success", "success")
        assert await asyncio.to_thread(gateway.process.wait, 30) == 0
        assert "No gateway is running" in gateway.cli("tenant", "list").stderr
        gateway.stop()
        gateway.start()
        assert (await shop.task(paid.task_id))["state"] == "SUCCEEDED"
        assert (await shop.trace(found.trace_id))[0]["status"] == "success"


async def test_a_write_that_outlasts_the_drain_is_unknown(own_gateway, upstream):
    gateway = own_gateway(env={"AGENT_REACH_DRAIN_TIMEOUT": "1"})
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("pay"))
        upstream.on("/pay", Gate())
        cut = asyncio.create_task(shop.invoke("pay", idempotency_key="k", wait=60))
        await upstream.arrival()

        await asyncio.to_thread(gateway.stop)
        await asyncio.gather(cut, return_exceptions=True)
        assert gateway.process.returncode == 0
        gateway.start()

        assert (await shop.invoke("pay", idempotency_key="k", wait=30)).status == "unknown"
        assert len(upstream.received) == 1


def test_a_frozen_worker_does_not_hold_up_the_stop_for_ever(own_gateway):
    gateway = own_gateway("--workers", "2", env={"AGENT_REACH_DRAIN_TIMEOUT": "0"})
    frozen = workers_of(gateway)[0]
    frozen.suspend()
    gateway.process.terminate()
    try:
        assert gateway.process.wait(30) == 0
        assert not is_alive(frozen)
    finally:
        if is_alive(frozen):
            frozen.kill()
