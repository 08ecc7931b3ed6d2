"""What the tests of the `grpc` kind share: a real server, and its API."""

import base64
import json
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha import reflection

from tests.support.services import free_port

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


@cache
def compiled_api():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "api.proto").write_text(PROTO)
        options = ["-I.", "--include_imports", "--descriptor_set_out=api.pb"]
        subprocess.run(
            [sys.executable, "-m", "grpc_tools.protoc", *options, "api.proto"], cwd=folder, check=True
        )
        return Path(folder, "api.pb").read_bytes()


class Server:
    """An order's `note` says how to treat it. It is counted first, unless its `card` is "declined"."""

    def __init__(self, api, *, reflects=True, credentials=None, options=()):
        self.orders, self.metadata, self.time_left, self.streamed = [], {}, None, 0
        self.waiting, self.ended, self.health = threading.Event(), threading.Event(), b"\x08\x01"
        pool = DescriptorPool()
        for file in FileDescriptorSet.FromString(api).file:
            pool.Add(file)
        self.Order, self.Line, self.Query = (
            GetMessageClass(pool.FindMessageTypeByName(f"shop.{name}")) for name in ("Order", "Line", "Query")
        )
        self._threads = ThreadPoolExecutor(8)
        self._server = grpc.server(self._threads, options=options)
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
        if (order := self.Order.FromString(raw)).card != "declined":
            self.orders.append(order)
        self.metadata, self.time_left = dict(context.invocation_metadata()), context.time_remaining()
        if order.note in grpc.StatusCode.__members__:
            context.abort(grpc.StatusCode[order.note], "库存不足")
        if order.note == "raise":
            raise RuntimeError
        if order.note == "relay":
            said = "SERVER: Received message larger than max (5000 vs. 1000)"
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, said)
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


def action(method, **keys):
    return {"name": method.lower(), "description": "Does it.", "method": f"shop.Orders/{method}", **keys}


async def register(shop, port, *actions, **keys):
    manifest = {"kind": "grpc", "name": "orders", "version": "1.0.0", "url": f"grpc://127.0.0.1:{port}"}
    manifest |= {"actions": actions or [action("Place"), action("Get")]}
    await shop.register_file("orders.json", json.dumps(manifest | keys))


def encoded(api):
    return base64.b64encode(api).decode()
