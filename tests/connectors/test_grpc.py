import asyncio
import base64
import re
from pathlib import Path

import grpc
import pytest
import trustme
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from tests.connectors.grpc_support import Server, action, compiled_api, encoded, register
from tests.connectors.last_step import assert_checked_in_last_step
from tests.connectors.relay import relay_to
from tests.net.calls import forgetting
from tests.support.gateway import AdminRefused, new_tenant
from tests.support.services import free_port
from tests.support.trace_context import CONTEXT, STATE
from tests.support.traces import attempts_of
from tests.support.upstream import eventually

PAGE = Path(__file__).parents[2] / "docs/reference/kinds/grpc.md"
HELLO = """
from agent_reach import ActionResult, BaseConnector


class Hello(BaseConnector):
    name = "hello"
    version = "1.0.0"
    description = "Says hello."
    input_schema = {"type": "object"}

    async def execute(self, ctx, params):
        return ActionResult.success(data={"hello": "世界"})
"""


@pytest.fixture
def api():
    return compiled_api()


@pytest.fixture
def server(api):
    with Server(api) as running:
        yield running


async def test_the_documented_manifest_calls_by_reflection(shop, server):
    await shop.credential("orders-token", "token-1234567")
    text = re.search(r"```yaml\n(.*?)```", PAGE.read_text(), re.S)[1]
    text = text.replace("grpcs://orders.example.com:443", f"grpc://127.0.0.1:{server.port}")
    for _ in range(2):
        await shop.register_file("orders.yaml", text)
    reply = await shop.invoke("order.place", {"note": "两斤茶"}, headers=CONTEXT)
    assert (reply.status, reply.data["note"], reply.data["state"]) == ("success", "两斤茶", "NEW")
    assert server.metadata["authorization"] == "Bearer token-1234567"
    assert reply.trace_id in server.metadata["traceparent"] and server.metadata["tracestate"] == STATE
    (attempt,) = await eventually(lambda: attempts_of(shop, reply))
    assert {"address", "reused", "dns_ms", "connect_ms", "response_ms"} <= attempt.keys()
    shown = attempt["request"]
    assert shown["headers"] == {name: server.metadata[name] for name in ("traceparent", "tracestate")} | {
        "authorization": "Bearer [redacted]"
    }
    assert shown["address"].startswith(f"grpc://127.0.0.1:{server.port}/") and shown["body"] == {
        "note": "两斤茶"
    }
    listed = await shop.invoke("order.list", {"count": 1})
    assert listed.data == {"messages": [{"sku": "茶", "count": 0}], "truncated": False}


async def test_every_sort_of_field_goes_there_and_back(shop, server):
    await register(shop, server.port, action("Place"), action("Shout"))
    empty = {
        "note": "",
        "total_cents": "0",
        "state": "NEW",
        "lines": {},
        "parts": [],
        "seal": "",
        "weight": 0,
    }
    order = {
        "note": "你好",
        "total_cents": 2**63 - 1,
        "state": "PAID",
        "lines": {"7": {"sku": "茶", "count": 2}},
        "card": "visa",
        "parts": [empty | {"parts": [empty | {"total_cents": "-9007199254740993"}]}],
        "due": "2030-01-02T03:04:05Z",
        "within": "1.500s",
        "extra": {"a": [1.5, None, {"b": "c"}]},
        "gift": False,
        "more": {"@type": "type.googleapis.com/shop.Line", "sku": "x", "count": 1},
        "seal": "AP8=",
        "weight": 0.1,
    }
    reply = await shop.invoke("place", order)
    assert (reply.data, reply.warnings) == (order | {"total_cents": str(2**63 - 1)}, [])
    assert server.orders[0].total_cents == 2**63 - 1
    assert (await shop.invoke("shout", {"value": "喂"})).data == "喂"
    for bad in (
        {"state": "LOST"},
        {"card": "a", "account": "b"},
        {"total_cents": 2**63},
        {"lines": {"x": {}}},
        {"parts": [{"nope": 1}]},
        {"due": "tomorrow"},
        {"seal": "不是"},
        {"more": {"@type": "x/none"}},
        {"more": {"@type": 5}},
    ):
        assert (await shop.invoke("place", bad)).error.code == "invalid_params", bad
    assert len(server.orders) == 1


async def test_a_descriptor_set_serves_without_reflection_and_binds_a_field(shop, api):
    with Server(api, reflects=False) as server:
        with pytest.raises(AdminRefused, match="has no reflection"):
            await register(shop, server.port)
        place = action("Place", bind={"account": "caller.tenant"}, response={"select": "account"})
        await register(shop, server.port, place, descriptors=encoded(api), metadata={"X-Region": "east"})
        assert (await shop.invoke("place")).data == shop.name
        assert server.metadata["x-region"] == "east"


async def test_after_a_lost_reply_a_read_is_repeated(shop, server):
    async with relay_to(server.port) as relay:
        await register(shop, relay.port)
        calling = asyncio.create_task(shop.invoke("get", {"note": "wait"}))
        assert await asyncio.to_thread(server.waiting.wait, 20)
        await relay.cut()
        assert ((await calling).status, len(server.orders)) == ("success", 2)


async def test_the_deadline_reaches_the_server_and_leaves_no_socket(shop, server):
    async with relay_to(server.port) as relay:
        await register(shop, relay.port, timeout=1.5)
        reply = await shop.invoke("place", {"note": "wait"})
        assert (reply.status, reply.error.code) == ("unknown", "timeout")
        assert 0 < server.time_left < 1.6
        assert await asyncio.to_thread(server.ended.wait, 20)
        await relay.until_idle()


async def test_a_server_that_is_mute_is_a_system_error(shop, server, api):
    keys = {"descriptors": encoded(api), "retry": {"max": 0}}
    async with relay_to(server.port) as relay:
        await register(shop, relay.port, egress={"connect_timeout": 0.5}, **keys)
        relay.mute = True
        assert (await shop.invoke("place")).status == "system_error"
        await relay.until_idle()
    assert server.orders == []


async def test_calls_go_to_a_backup_and_reuse_their_connection(shop, server):
    async with relay_to(server.port) as relay:
        await register(shop, free_port(), egress={"backups": [f"127.0.0.1:{relay.port}"], "idle_timeout": 1})
        for n in range(10):
            assert (await shop.invoke("place", {"note": str(n)})).ok
        assert relay.connections < 10
        await relay.until_idle()


async def test_silently_dropped_connections_cost_a_read_one_retry(shop, server, api):
    async with forgetting(f"http://127.0.0.1:{server.port}", 0.6, hangs_up=True) as url:
        await register(shop, url.rpartition(":")[2], descriptors=encoded(api))
        calls = asyncio.gather(*(shop.invoke("get", {"note": "wait"}) for _ in range(6)))
        await eventually(lambda: len(server.orders) == 6)
        server.ended.set()
        await calls
        await asyncio.sleep(0.65)
        assert (await shop.invoke("get")).ok


async def test_a_stream_is_a_bounded_list_and_feeds_a_streaming_caller(shop, server):
    read, write = action("List", effect="read", max_messages=3), action("List", name="ship", max_messages=3)
    await register(shop, server.port, read, write)
    lines = [{"sku": "茶", "count": n} for n in range(3)]
    shipped = await shop.invoke("ship", {"count": 500})
    assert shipped.data == {"messages": lines, "truncated": True}
    assert "max_messages" in shipped.warnings[0]
    assert server.streamed == 500
    assert (await shop.invoke("ship", {"then": "NOT_FOUND"})).status == "business_error"
    assert (await shop.invoke("list")).data == {"messages": [], "truncated": False}
    assert (await shop.invoke("list", {"count": 3})).data == {"messages": lines, "truncated": False}
    assert (await shop.invoke("list", {"count": 10**9})).data == {"messages": lines, "truncated": True}

    body = {"action": "list", "params": {"count": 2}, "mode": "stream"}
    headers = {"Authorization": f"Bearer {shop.app['api_key']}"}
    async with shop.http.post(f"{shop.gateway.url}/v1/invoke", json=body, headers=headers) as response:
        events = re.findall(r"^data: ?(.*)$", await response.text(), re.M)
    assert [event.count("茶") for event in events if "茶" in event] == [1, 1, 2]


@pytest.mark.parametrize("sizes", [[1_100_000], [800_000] * 3], ids=["a file", "the set"])
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_descriptors_that_are_too_large_are_refused(shop, sizes):
    files = FileDescriptorSet(file=[{"name": "x" * size} for size in sizes])
    with pytest.raises(AdminRefused, match="descriptors: a descriptor set may have 2 MiB"):
        await register(shop, free_port(), descriptors=base64.b64encode(files.SerializeToString()).decode())


async def test_tls_with_a_private_authority_and_a_client_certificate(shop, api):
    ca = trustme.CA()
    root, theirs = ca.cert_pem.bytes(), ca.issue_cert("orders.test")
    pair = (theirs.private_key_pem.bytes(), theirs.cert_chain_pems[0].bytes())
    await shop.credential("me", ca.issue_cert("me").private_key_and_cert_chain_pem.bytes().decode())
    pinned = {"addresses": ["127.0.0.1"]}
    egress = pinned | {"ca": root.decode(), "client_certificate": "me"}
    with Server(api, credentials=grpc.ssl_server_credentials([pair], root, True)) as server:
        url = f"grpcs://orders.test:{server.port}"
        for keys, words in (
            ({"url": url, "egress": pinned}, "not trusted"),
            ({"url": f"grpcs://other.test:{server.port}", "egress": egress}, "not trusted"),
            ({"url": url, "egress": pinned | {"ca": root.decode()}}, "could not be asked"),
        ):
            with pytest.raises(AdminRefused, match=words):
                await register(shop, 0, **keys)
        await register(shop, 0, url=url, egress=egress)
        assert (await shop.invoke("place")).ok


async def test_the_doctor_asks_the_health_service(shop, server):
    await register(shop, server.port, health_check={})
    for server.health, sick in ((b"\x08\x01", False), (b"\x08\x02", True)):
        done = await asyncio.to_thread(
            shop.gateway.cli, "connector", "doctor", "orders", "--tenant", shop.name
        )
        assert (bool(done.returncode), "not serving" in done.stdout) == (sick, sick), done


async def test_children_a_proxy_variable_and_a_restart_disturb_nothing(own_gateway, upstream, api):
    proxy = f"http://127.0.0.1:{free_port()}"
    gateway = own_gateway("--workers", "1", env={"grpc_proxy": proxy, "no_grpc_proxy": "none.test"})
    async with new_tenant(gateway, upstream) as shop:
        with Server(api) as server:
            await register(shop, server.port, timeout=60)
            calling = asyncio.create_task(shop.invoke("place", {"note": "wait"}))
            assert await asyncio.to_thread(server.waiting.wait, 20)
            await shop.register_file("hello.py", HELLO)
            assert (await shop.invoke("hello")).data == {"hello": "世界"}
            server.ended.set()
            assert (await calling).ok
            assert (await shop.invoke("get")).ok
            gateway.stop()
            assert gateway.process.returncode == 0
        # The server is gone, so the contract can only have come from the store.
        gateway.start()
        assert (await shop.invoke("get", {"state": "LOST"})).error.code == "invalid_params"
    assert not re.search("fork|Traceback", gateway.log)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"actions": [action("Upload")]}, "takes a stream"),
        ({"actions": [action("Plaec")]}, "the methods are: shop.Orders/Place"),
        ({"actions": [action("Place") | {"method": "Orders/Place"}]}, "it has: shop.Orders"),
        ({"actions": [action("Place", max_messages=5)]}, "answers with one message"),
        ({"actions": [action("Place", bind={"who": "caller.tenant"})]}, "binds who"),
        ({"descriptors": "api.pb"}, "not a descriptor set"),
        ({"url": "127.0.0.1:50051"}, "must be grpcs://"),
        ({"metadata": {"grpc-timeout": "1S"}}, "cannot be set"),
        ({"egress": {"proxy": "http://127.0.0.1:3128"}}, "through a proxy"),
    ],
)
async def test_a_mistaken_manifest_is_refused_with_its_fix(shop, server, keys, words):
    with pytest.raises(AdminRefused, match=words):
        await register(shop, server.port, **keys)


async def test_the_deadline_is_checked_in_the_step_that_sends(api):
    with Server(api) as server:
        place = {"name": "place", "description": "Places.", "method": "shop.Orders/Place"}
        manifest = {"kind": "grpc", "url": f"grpc://127.0.0.1:{server.port}", "actions": [place]}
        await assert_checked_in_last_step(manifest, {"note": "tea"}, lambda: len(server.orders))


async def test_a_large_message_is_read_to_its_end(shop, server):
    await register(shop, server.port, action("Place", response={"select": "[length(note), card]"}))
    assert (await shop.invoke("place", {"note": "x" * 200_000, "card": "c"}, wait=60)).data == [200_000, "c"]
