"""An unhealthy connector leaves the tool lists and returns by itself, and the doctor says what is wrong."""

import asyncio
import ssl
from types import SimpleNamespace

import pytest
import trustme

from agent_reach.catalog import doctor
from agent_reach.net.addresses import OffLimits
from agent_reach.net.policy import Egress, Endpoint
from agent_reach.net.route import Route
from tests.support.gateway import action
from tests.support.proxy import LOGIN, proxy_server
from tests.support.services import free_port
from tests.support.upstream import answer

QUICK = {"path": "/health", "interval": 0.1}
PYTHON = """
from agent_reach import ActionResult, BaseConnector

class Stock(BaseConnector):
    name, version, description, input_schema = "stock", "1.0.0", "Units on hand.", {{"type": "object"}}

    async def execute(self, ctx, params):
        return ActionResult.success()

    async def health_check({arguments}):
        {body}
"""


async def health_becomes(shop, state, name="crm"):
    async with asyncio.timeout(60):
        while (health := (await shop.admin("GET", f"connectors/{name}", tenant=shop.name))["health"])[
            "state"
        ] != state:
            await asyncio.sleep(0.05)
    return health


async def offered(shop):
    paths = ("/v1/tools", "/v1/tools/search?q=lookup")
    return [[tool["action"] for tool in (await shop.request("GET", path))[1]["tools"]] for path in paths]


async def examined(shop):
    report = await shop.admin("POST", "connectors/crm/doctor", tenant=shop.name)
    return report["steps"], [(step["step"], step["status"]) for step in report["steps"]]


async def test_an_unhealthy_connector_leaves_the_lists_and_returns(shop, upstream):
    await shop.credential("crm", "sk-health-7Hq2")
    await shop.register(
        action("lookup", "GET"), health_check=QUICK, auth={"type": "bearer", "credential": "crm"}
    )
    await health_becomes(shop, "healthy")
    assert await offered(shop) == [["lookup"], ["lookup"]]

    upstream.on("/health", answer({"message": "no database for sk-health-7Hq2"}, 503))
    health = await health_becomes(shop, "unhealthy")

    assert health["reason"] == "The system answered 503: no database for [redacted]"
    assert await offered(shop) == [[], []]
    assert (await shop.invoke("lookup")).ok
    assert [each["kind"] for each in await shop.admin("GET", "alerts", tenant=shop.name)] == ["unhealthy"]

    upstream.on("/health", {})
    await health_becomes(shop, "healthy")
    assert await offered(shop) == [["lookup"], ["lookup"]]
    await shop.register(action("lookup", "GET"), version="1.0.1")


@pytest.mark.parametrize(
    ("arguments", "body", "state", "reason"),
    [
        ("self", "return True", "healthy", None),
        ("self", "return False", "unhealthy", "Its health_check returned False."),
        ("self, ctx", "raise OSError(ctx.caller.app)", "unhealthy", "The connector raised OSError: gateway."),
    ],
)
async def test_a_python_connector_checks_itself(shop, arguments, body, state, reason):
    await shop.register_file("stock.py", PYTHON.format(arguments=arguments, body=body))

    assert (await health_becomes(shop, state, "stock"))["reason"] == reason
    unchecked = PYTHON.partition("    async def health_check")[0].format().replace("1.0.0", "1.0.1")
    await shop.register_file("stock.py", unchecked)


async def test_the_doctor_passes_a_working_connector_and_sends_no_call(shop, upstream):
    await shop.credential("crm", "sk-doctor-7Hq2")
    auth = {"type": "bearer", "credential": "crm"}
    await shop.register(action("pay"), auth=auth, health_check={"path": "/health", "interval": 3600})

    steps, verdicts = await examined(shop)

    assert verdicts == [
        ("dns", "ok"),
        ("connect", "ok"),
        ("tls", "skipped"),
        ("credential", "ok"),
        ("health", "ok"),
    ]
    assert {request.path for request in upstream.received} == {"/health"}
    assert "sk-doctor" not in str(steps)


async def test_the_doctor_tries_a_proxys_login(shop, tmp_path):
    with proxy_server(tmp_path) as proxy:
        await shop.register(action("pay"), egress={"proxy": proxy.url, "proxy_credential": "proxy"})
        await shop.credential("proxy", "gateway:a-wrong-password")
        assert "The proxy wants a login" in str((await examined(shop))[0])
        await shop.credential("proxy", LOGIN)
        assert ("connect", "ok") in (await examined(shop))[1]


async def test_the_doctor_names_a_closed_port_and_a_missing_credential(shop):
    closed = f"http://127.0.0.1:{free_port()}"
    await shop.register(action("pay"), base_url=closed, auth={"type": "bearer", "credential": "crm"})

    done = await asyncio.to_thread(shop.gateway.cli, "connector", "doctor", "crm", "--tenant", shop.name)

    assert done.returncode == 1
    assert "Nothing listens there" in done.stdout
    assert "Credential crm is not set" in done.stdout


@pytest.mark.parametrize(
    ("name", "trusted", "advice"),
    [
        ("127.0.0.1", True, None),
        ("127.0.0.1", False, "egress.ca"),
        ("crm.test", True, "not for this address"),
    ],
)
async def test_the_doctor_says_why_a_certificate_is_refused(shop, name, trusted, advice):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    egress = {"ca": authority.cert_pem.bytes().decode()} if trusted else {}
    async with await asyncio.start_server(
        lambda _, writer: writer.close(), "127.0.0.1", ssl=context
    ) as server:
        url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await shop.register(action("pay"), base_url=url, egress=egress)
        steps, verdicts = await examined(shop)

    assert verdicts[2] == ("tls", "failed" if advice else "ok")
    assert (advice or "valid until") in (steps[2]["advice"] or steps[2]["detail"])


async def test_the_doctor_stops_at_a_name_that_does_not_resolve():
    async def lookup(host):
        raise OSError

    route = Route(Endpoint("https", "crm.test", 443, True), Egress(), OffLimits.none(), lookup)

    [step] = [step async for step in doctor._walk(route, "crm.test", SimpleNamespace())]
    assert (step.step, step.status, step.detail) == ("dns", "failed", "crm.test could not be resolved.")
