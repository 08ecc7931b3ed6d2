import asyncio
import base64
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import trustme
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha import reflection

from tests.connectors.last_step import assert_checked_in_last_step
from tests.connectors.relay import relay_to
from tests.net.calls import forgetting
from tests.support.gateway import AdminRefused, new_tenant
from tests.support.services import free_port
from tests.support.upstream import eventually

PAGE = Path(__file__).parents[2] / "docs/kinds/grpc.md"
PROTO = """
syntax = "proto3";
package shop;
import "google/protobuf/any.proto";
import "google/protobuf/duration.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";

enum State { NEW = 0; PAID = 1; }
message Line { string sku = 1; uint32 count = 2; }
message Order {
  string note = 1;
  int64 total_cents = 2;
  State state = 3;
  map<int32, Line> lines = 4;
  oneof payer { string card = 5; string account = 6; }
  repeated Order parts = 7;
  google.protobuf.Timestamp due = 8;
  google.protobuf.Duration within = 9;
  google.protobuf.Struct extra = 10;
  google.protobuf.BoolValue gift = 11;
  google.protobuf.Any more = 12;
  bytes seal = 13;
  double weight = 14;
}
message Query { int32 count = 1; string then = 2; }
service Orders {
  rpc Place(Order) returns (Order);
  rpc Get(Order) returns (Order) { option idempotency_level = NO_SIDE_EFFECTS; }
  rpc List(Query) returns (stream Line);
  rpc Shout(google.protobuf.StringValue) returns (google.protobuf.StringValue);
  rpc Upload(stream Order) returns (Order);
}
"""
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


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proto")
    (folder / "api.proto").write_text(PROTO)
    protoc = [
        "-m",
        "grpc_tools.protoc",
        "-I.",
        "--include_imports",
        "--descriptor_set_out=api.pb",
        "api.proto",
    ]
    subprocess.run([sys.executable, *protoc], cwd=folder, check=True)
    return (folder / "api.pb").read_bytes()


class Server:
    """An order's `note` says how to treat it. Every call is counted first."""

    def __init__(self, api, *, reflects=True, credentials=None):
        self.orders, self.metadata, self.time_left, self.streamed = [], {}, None, 0
        self.waiting, self.ended, self.health = threading.Event(), threading.Event(), b"\x08\x01"
        pool = DescriptorPool()
        for file in FileDescriptorSet.FromString(api).file:
            pool.Add(file)
        self.Order, self.Line, self.Query = (
            GetMessageClass(pool.FindMessageTypeByName(f"shop.{name}")) for name in ("Order", "Line", "Query")
        )
        self._threads = ThreadPoolExecutor(8)
        self._server = grpc.server(self._threads)
        unary = grpc.unary_unary_rpc_method_handler
        methods = {"Place": unary(self._place), "Get": unary(self._place), "Shout": unary(lambda raw, _: raw)}
        methods["List"] = grpc.unary_stream_rpc_method_handler(self._list)
        health = {"Check": unary(lambda *_: self.health)}
        for service, handlers in (("shop.Orders", methods), ("grpc.health.v1.Health", health)):
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
        if reflects:
            reflection.enable_server_reflection(["shop.Orders"], self._server, pool)
        if credentials:
            self.port = self._server.add_secure_port(f"127.0.0.1:{free_port()}", credentials)
        else:
            self.port = self._server.add_insecure_port(f"127.0.0.1:{free_port()}")

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self.ended.set()
        self._server.stop(None).wait()
        self._threads.shutdown()

    def _place(self, raw, context):
        self.orders.append(order := self.Order.FromString(raw))
        self.metadata, self.time_left = dict(context.invocation_metadata()), context.time_remaining()
        if order.note in grpc.StatusCode.__members__:
            context.abort(grpc.StatusCode[order.note], "库存不足")
        if order.note == "wait":
            context.add_callback(self.ended.set)
            self.waiting.set()
            self.ended.wait(60)
        if order.note == "huge":
            return self.Order(note="x" * 17_000_000).SerializeToString()
        return b"\xff" if order.note == "garbage" else raw

    def _list(self, raw, context):
        query = self.Query.FromString(raw)
        for n in range(query.count):
            self.streamed += 1
            yield self.Line(sku="茶", count=n).SerializeToString()
        if query.then:
            context.abort(grpc.StatusCode[query.then], "no more")


@pytest.fixture
def server(api):
    with Server(api) as running:
        yield running


def action(method, **keys):
    return {"name": method.lower(), "description": "Does it.", "method": f"shop.Orders/{method}", **keys}


async def register(shop, port, *actions, **keys):
    manifest = {"kind": "grpc", "name": "orders", "version": "1.0.0", "url": f"grpc://127.0.0.1:{port}"}
    manifest |= {"actions": actions or [action("Place"), action("Get")]}
    await shop.register_file("orders.json", json.dumps(manifest | keys))


def encoded(api):
    return base64.b64encode(api).decode()


async def test_the_documented_manifest_calls_by_reflection(shop, server):
    await shop.credential("orders-token", "token-1234567")
    text = re.search(r"```yaml\n(.*?)```", PAGE.read_text(), re.S)[1]
    text = text.replace("grpcs://orders.example.com:443", f"grpc://127.0.0.1:{server.port}")
    for _ in range(2):
        await shop.register_file("orders.yaml", text)
    reply = await shop.invoke("order.place", {"note": "两斤茶"})
    assert (reply.status, reply.data["note"], reply.data["state"]) == ("success", "两斤茶", "NEW")
    assert server.metadata["authorization"] == "Bearer token-1234567"
    assert reply.trace_id in server.metadata["traceparent"]
    (attempt,) = (await eventually(lambda: shop.trace(reply.trace_id)))[0]["attempts"]
    assert {"address", "reused", "dns_ms", "connect_ms", "response_ms"} <= attempt.keys()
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


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ("FAILED_PRECONDITION", "business_error"),
        ("PERMISSION_DENIED", "system_error"),
        ("UNIMPLEMENTED", "system_error"),
        ("UNAVAILABLE", "unknown"),
        ("RESOURCE_EXHAUSTED", "unknown"),
        ("INTERNAL", "unknown"),
        ("DEADLINE_EXCEEDED", "unknown"),
    ],
)
async def test_statuses_are_sorted_and_a_write_is_sent_once(shop, server, status, expected):
    await register(shop, server.port)
    reply = await shop.invoke("place", {"note": status})
    assert (reply.status, reply.error.details, len(server.orders)) == (expected, {"grpc_status": status}, 1)
    assert status in ("UNAVAILABLE", "DEADLINE_EXCEEDED") or "库存不足" in reply.error.message


async def test_an_author_may_vouch_for_resource_exhausted(shop, server):
    await register(shop, server.port, action("Place", no_effect=["RESOURCE_EXHAUSTED"], retry={"max": 0}))
    assert (await shop.invoke("place", {"note": "RESOURCE_EXHAUSTED"})).status == "system_error"


@pytest.mark.parametrize("note", ["garbage", "huge"])
async def test_a_write_with_an_unreadable_answer_is_a_success(shop, server, note):
    await register(shop, server.port)
    reply = await shop.invoke("place", {"note": note})
    assert (reply.status, reply.data, len(reply.warnings)) == ("success", None, 1), reply


@pytest.mark.parametrize(("name", "status", "calls"), [("place", "unknown", 1), ("get", "success", 2)])
async def test_after_a_lost_reply_only_a_read_is_repeated(shop, server, name, status, calls):
    async with relay_to(server.port) as relay:
        await register(shop, relay.port)
        calling = asyncio.create_task(shop.invoke(name, {"note": "wait"}))
        assert await asyncio.to_thread(server.waiting.wait, 20)
        await relay.cut()
        assert ((await calling).status, len(server.orders)) == (status, calls)


async def test_the_deadline_reaches_the_server_and_leaves_no_socket(shop, server):
    async with relay_to(server.port) as relay:
        await register(shop, relay.port, timeout=1.5)
        reply = await shop.invoke("place", {"note": "wait"})
        assert (reply.status, reply.error.code) == ("unknown", "timeout")
        assert 0 < server.time_left < 1.6
        assert await asyncio.to_thread(server.ended.wait, 20)
        await relay.until_idle()


async def test_a_server_that_is_down_or_mute_is_a_system_error(shop, server, api):
    keys = {"descriptors": encoded(api), "retry": {"max": 0}}
    await register(shop, free_port(), **keys)
    reply = await shop.invoke("place")
    assert (reply.status, reply.error.code) == ("system_error", "upstream_unreachable")
    async with relay_to(server.port) as relay:
        await register(shop, relay.port, version="1.0.1", egress={"connect_timeout": 0.5}, **keys)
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
    assert (await shop.invoke("ship", {"count": 500})).data == {"messages": lines, "truncated": True}
    assert server.streamed == 500
    assert (await shop.invoke("ship", {"count": 1, "then": "NOT_FOUND"})).status == "unknown"
    assert (await shop.invoke("ship", {"then": "NOT_FOUND"})).status == "business_error"
    assert (await shop.invoke("list")).data == {"messages": [], "truncated": False}
    assert (await shop.invoke("list", {"count": 3})).data == {"messages": lines, "truncated": False}
    assert (await shop.invoke("list", {"count": 10**9})).data == {"messages": lines, "truncated": True}

    body = {"action": "list", "params": {"count": 2}, "mode": "stream"}
    headers = {"Authorization": f"Bearer {shop.app['api_key']}"}
    async with shop.http.post(f"{shop.gateway.url}/v1/invoke", json=body, headers=headers) as response:
        events = re.findall(r"^data: ?(.*)$", await response.text(), re.M)
    assert [event.count("茶") for event in events if "茶" in event] == [1, 1, 2]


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
