import asyncio
import os

import pytest

from agent_reach.connectors.base import Host, Success
from agent_reach.net.addresses import OffLimits


async def test_a_call_sees_its_context_and_none_of_the_gateways_environment(open_connector, monkeypatch):
    monkeypatch.setenv("AGENT_REACH_MASTER_KEY", "hidden")
    probe = await open_connector()
    invocation = probe.invocation(
        """return ok([ctx.caller.user_id, ctx.trace_id, ctx.idempotency_key, 0 < ctx.time_left < 20,
            params["text"], os.environ.get("AGENT_REACH_MASTER_KEY"), os.getpgid(0) == os.getpid()])""",
        text="订单",
    )
    assert await probe.call(invocation) == Success(
        ["u-3", invocation.trace_id, "task-1", True, "订单", None, True]
    )
    assert invocation.may_have_left


async def test_one_warm_child_serves_many_calls_at_once(open_connector):
    probe = await open_connector("_all = asyncio.Barrier(100)")
    code = "await self._all.wait(); return ok([params['n'], os.getpid()])"
    outcomes = await asyncio.gather(*(probe.run(code, n=n) for n in range(100)))
    pid = await probe.pid()
    assert [outcome.data for outcome in outcomes] == [[n, pid] for n in range(100)]
    assert pid != os.getpid()


async def test_credentials_are_asked_for_call_by_call(probe, logs):
    async def broken(name, scope):
        raise RuntimeError

    code = "return ok(await asyncio.gather(*(ctx.get_credential(n, scope='read') for n in params['names'])))"
    assert (await probe.run(code, names=["crm", "hr"] * 50)).data == ["secret-read", None] * 50
    assert any("There is no credential hr" in entry["event"] for entry in logs)
    assert (await probe.run(code, names=["crm"], get_credential=broken)).data == [None]


async def test_a_finished_calls_context_gets_no_credential(probe):
    await probe.run("self.old = ctx; return ok()")
    assert await probe.run("return ok(await self.old.get_credential('crm'))") == Success(None)


async def test_a_failure_keeps_its_wait_and_details(probe):
    outcome = await probe.run("return ActionResult.fail(429, 'slow', retry_after=2, details={'a': 1})")
    assert (outcome.transient, outcome.retry_after, outcome.details) == (True, 2, {"a": 1})


async def test_slips_and_exceptions_are_explained_and_cost_no_restart(probe):
    pid = await probe.pid()
    for code, words in {
        "return {'id': 1}": "returned a dict; return ActionResult.success",
        "pass": "returned None",
        "return ActionResult.fail('oops')": "status_code must be an HTTP status",
        "raise KeyError('sku')": "KeyError: 'sku'",
        "sys.exit(3)": "SystemExit",
        "raise asyncio.CancelledError": "CancelledError",
        "raise ValueError('\\ud800' + 'x ' * 10**6)": "[cut]",
    }.items():
        outcome = await probe.run(code)
        assert (outcome.certainty, outcome.transient) == ("maybe_done", False)
        assert words in outcome.message
    assert (await probe.run("raise ConnectionResetError")).transient
    assert await probe.pid() == pid


async def test_everyday_values_become_json(probe):
    outcome = await probe.run("""
        import dataclasses, datetime, decimal
        Row = dataclasses.make_dataclass("Row", ["id"])
        return ok([datetime.date(2026, 1, 2), decimal.Decimal("0.10"), Row(2**70), (1,), float("nan")])
    """)
    assert outcome == Success(["2026-01-02", "0.10", {"id": 2**70}, [1], None])


async def test_half_a_character_does_not_lose_a_result(probe):
    outcome = await probe.run("return ok({'a' + chr(0xD83D): ['b' + chr(0xDC00), 1]})")
    assert outcome == Success({"a\ufffd": ["b\ufffd", 1]})


async def test_a_result_that_cannot_be_passed_on_is_still_a_success(probe):
    for code, words in {
        "data = 'x' * 2**24": "16 MiB",
        "data = object()": "not JSON",
        "data = []; data.append(data)": "nested",
        "data = []\nfor _ in range(70): data = [data]": "64 levels",
    }.items():
        outcome = await probe.run(f"{code}\nreturn ok(data)")
        assert outcome.data is None
        assert words in outcome.unreadable
    assert len((await probe.run("return ok('x' * 15 * 2**20)")).data) == 15 * 2**20


async def test_logs_prints_and_tracebacks_carry_the_trace_id(probe, logs):
    invocation = probe.invocation("""
        print("printed", 1)
        await asyncio.to_thread(print, "two\\nlines")
        ctx.log.warning("low %s", "stock", sku="A-1")
        ctx.log("called")
        os.write(2, b"native\\n")
        1 / 0
    """)
    await probe.call(invocation)
    await probe.connector.close()
    traced = [entry for entry in logs if entry.get("trace_id") == invocation.trace_id]
    assert [entry["event"] for entry in traced[:4]] == [
        "printed 1",
        "two\nlines\n",
        "low stock sku=A-1",
        "called",
    ]
    assert 'File "probe.py", line 13' in traced[4]["exception"]
    assert "native" in [entry["event"] for entry in logs]


async def test_ctx_http_sends_traceparent_and_follows_no_redirect(probe, upstream):
    url, seen = upstream
    code = f"async with ctx.http as http, http.post('{url}/moved') as reply: return ok(reply.status)"
    invocations = [probe.invocation(code), probe.invocation(code)]
    assert [await probe.call(one) for one in invocations] == [Success(307)] * 2
    assert [request.headers["traceparent"] for request in seen] == [one.traceparent for one in invocations]


@pytest.mark.parametrize("client", ["self.client", "httpx.AsyncClient()"])
async def test_a_connector_may_open_its_own_httpx_client(open_connector, upstream, client):
    probe = await open_connector("""
        def __init__(self):
            import httpx
            self.client = httpx.AsyncClient()
    """)
    url = upstream[0].replace("127.0.0.1", "localhost")
    code = f"import httpx; return ok((await {client}.get('{url}/stock')).json())"
    assert await asyncio.gather(*(probe.run(code) for _ in range(5))) == [Success({"units": 7})] * 5


async def test_ctx_http_is_given_no_socket_for_the_gateways_own_ports(open_connector):
    """On the check alone: the sockets are never connected."""
    off_limits = OffLimits.none()
    off_limits.admin_ports = [8081]
    probe = await open_connector(host=Host("shop", off_limits=off_limits))
    code = """
        import socket
        refused = []
        for port in (8081, 5432, 9000):
            place = (socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port))
            try:
                ctx.http.connector._socket_factory(place).close()
            except PermissionError:
                refused.append(port)
        return ok(refused)
    """
    assert (await probe.run(code)).data == [8081]
    off_limits.stores = [("127.0.0.1", 5432)]
    assert (await probe.run(code)).data == [8081, 5432]
