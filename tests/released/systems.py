"""The outside systems that the kept gateways call, and their connectors.

Addresses are stored in sealed values too, so a copy cannot be pointed elsewhere. The systems have a loopback
address of their own instead, and whoever holds its HTTP port has the use of all its ports.
"""

import asyncio
import base64
import errno
import json
from contextlib import asynccontextmanager

from aiohttp import web
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from tests.support.gateway import action
from tests.support.upstream import Upstream

HOST = "127.83.25.9"
HTTP, SMTP, GRPC, AMQP, SQL = range(10461, 10466)
URL = f"http://{HOST}:{HTTP}"

TOKEN, PASSPORT, PIN = "made-up-crm-token-7f3a", "E48151623", "pin-420815"
CREDENTIALS = {"crm": TOKEN, "orders": "postgres:made-up-password", "till": "made-up-till-secret"}

PROBE = {"action": "find", "params": "{ref: params.ref}", "applied": "data.found", "settle_after": 1}
REF = {"type": "object", "properties": {"ref": {"type": "string"}}}
SECRET = {"type": "string", "x-sensitive": True}
SEALED = {
    "input_schema": {"type": "object", "properties": {"ref": {"type": "string"}, "passport": SECRET}},
    "output_schema": {"type": "object", "properties": {"id": {"type": "string"}, "pin": SECRET}},
}

WSDL = """<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:s="http://schemas.xmlsoap.org/wsdl/soap/"
  xmlns:x="http://www.w3.org/2001/XMLSchema" xmlns:t="urn:erp" targetNamespace="urn:erp">
<types><x:schema targetNamespace="urn:erp" elementFormDefault="qualified"><x:element name="Order">
  <x:complexType><x:sequence><x:element name="ref" type="x:string"/></x:sequence></x:complexType>
</x:element></x:schema></types>
<message name="Order"><part name="body" element="t:Order"/></message>
<portType name="Orders">
  <operation name="Place"><input message="t:Order"/><output message="t:Order"/></operation>
</portType>
<binding name="Orders" type="t:Orders">
  <s:binding style="document" transport="http://schemas.xmlsoap.org/soap/http"/>
  <operation name="Place"><s:operation soapAction="Place"/>
    <input><s:body use="literal"/></input><output><s:body use="literal"/></output>
  </operation>
</binding>
<service name="Erp">
  <port name="Orders" binding="t:Orders"><s:address location="http://erp.example.com/"/></port>
</service>
</definitions>"""

MCP_SERVER = """
import json, sys

def reply_to(message):
    reply = {"jsonrpc": "2.0", "id": message["id"]}
    if message["method"] == "initialize":
        return reply | {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}}
    if message["method"] == "tools/list":
        tool = {"name": "echo", "description": "Echoes.", "inputSchema": {"type": "object"}}
        return reply | {"result": {"tools": [tool]}}
    if message["method"] == "tools/call":
        return reply | {"result": {"content": [], "structuredContent": message["params"]["arguments"]}}
    return reply | {"error": {"code": -32601, "message": "Method not found"}}

if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            print(json.dumps(reply_to(message)), flush=True)
"""

PYTHON = """
from agent_reach import ActionResult, BaseConnector


class Echo(BaseConnector):
    name = "python.echo"
    version = "1.0.0"
    description = "Echoes."
    input_schema = {"type": "object"}

    async def execute(self, ctx, params):
        return ActionResult.success(data=params)
"""


def _descriptors():
    files = FileDescriptorSet()
    file = files.file.add(name="shop.proto", package="shop", syntax="proto3")
    file.message_type.add(name="Order").field.add(name="ref", number=1, type=FieldDescriptorProto.TYPE_STRING)
    file.service.add(name="Orders").method.add(
        name="Place", input_type=".shop.Order", output_type=".shop.Order"
    )
    return base64.b64encode(files.SerializeToString()).decode()


def _one_action(kind, keys, **more):
    spec = {"name": f"{kind}.echo", "description": "Echoes."}
    spec |= {} if kind in ("soap", "grpc") else {"input_schema": REF}
    return {"kind": kind, "name": kind, **more, "actions": [spec | keys]}


def _http(name, *actions, **keys):
    auth = {"type": "bearer", "credential": "crm"}
    common = {"base_url": URL, "auth": auth, "retry": {"max": 0}, "breaker": False, "async_timeout": 3600}
    return {"kind": "http", "name": name, **common, **keys, "actions": actions}


def _workflow(name, *steps):
    steps = [
        {"id": each, "action": each, "params": f"{{ref: join('/', [params.ref, '{each}'])}}"}
        for each in steps
    ]
    return {"name": name, "description": "Takes its steps.", "input_schema": REF, "steps": steps}


def manifests(rabbit_user):
    undo = {"compensate": {"action": "unbook", "params": "{ref: join('/', [params.ref, 'undo'])}"}}
    return [
        _http(
            "crm",
            action("find", "GET"),
            action("look", "GET"),
            action("slow", "GET", async_timeout=0.2),
            action("mail"),
            action("pay", timeout=120, reconcile=PROBE),
            action("put", timeout=3600, idempotency_header="Idempotency-Key"),
            action("enrol", **SEALED),
            action("refund", approval=True, **SEALED),
            action("export", deferred={"param": "notify"}),
            action("unbook"),
        ),
        _http(
            "stock",
            action("book", **undo),
            action("ship"),
            action("refuse"),
            action("charge", reconcile=PROBE | {"on_mismatch": "compensate"}, **undo),
        ),
        _http("depot", action("level", "GET"), action("restock"), breaker={"failures": 1, "cooldown": 600}),
        {
            "kind": "workflow",
            "name": "flows",
            "actions": [_workflow("fulfil", "book", "export", "ship"), _workflow("doomed", "book", "refuse")],
        },
        _one_action(
            "graphql", {"document": "mutation ($ref: ID) { place(ref: $ref) }"}, base_url=f"{URL}/graphql"
        ),
        _one_action("soap", {"operation": "Place"}, base_url=f"{URL}/soap", wsdl=WSDL),
        _one_action(
            "grpc", {"method": "shop.Orders/Place"}, url=f"grpc://{HOST}:{GRPC}", descriptors=_descriptors()
        ),
        _one_action(
            "amqp",
            {"publish": {"routing_key": "'orders'"}},
            url=f"amqp://{HOST}:{AMQP}",
            auth={"credential": "rabbit", "username": rabbit_user},
        ),
        _one_action(
            "smtp",
            {"message": {"to": "'ops@example.com'", "subject": "params.ref", "text": "'Hello'"}},
            **{"host": HOST, "port": SMTP, "tls": "none", "from": "shop@example.com"},
        ),
        _one_action(
            "sql",
            {"statement": "SELECT :ref::text AS ref", "effect": "read"},
            url=f"postgresql://{HOST}:{SQL}/postgres",
            tls="none",
            auth={"credential": "orders"},
        ),
        _one_action("command", {"run": ["/bin/echo", "{ref}"]}, credentials={"SECRET": "till"}),
        {"kind": "mcp", "name": "mcp", "base_url": f"{URL}/mcp"},
        {"kind": "mcp", "name": "program", "command": ["python3", "-c", MCP_SERVER]},
    ]


class Systems(Upstream):
    """Does every write that has a `ref`, unless a test scripts its path. `done` has each time that it did."""

    url = URL

    def __init__(self, done):
        super().__init__()
        self.done = list(done)
        for name in ("mail", "pay", "put", "enrol", "refund", "export", "unbook", "book", "ship", "restock"):
            self.on(f"/{name}", self.do)
        self.on("/refuse", lambda _: web.json_response({"message": "Out of stock"}, status=422))
        self.on("/find", self.find)
        self.on("/graphql", lambda asked: {"data": {"place": asked.json["variables"]["ref"]}})
        self.on("/soap", lambda asked: web.Response(body=asked.body, content_type="text/xml"))
        self.on("/mcp", _mcp)

    def do(self, asked):
        self.done.append(ref := asked.json["ref"])
        return {"id": ref} | ({"pin": PIN} if "passport" in asked.json else {})

    def find(self, asked):
        return {"found": asked.query["ref"] in self.done}


def _mcp(asked):
    if asked.method != "POST" or "id" not in (message := json.loads(asked.body)):
        return web.Response(status=202)
    exec(MCP_SERVER, server := {"__name__": "server"})
    return server["reply_to"](message)


@asynccontextmanager
async def outside(done=()):
    """Waits its turn for the address."""
    systems = Systems(done)
    server = web.Server(systems.handle, access_log=None, handler_cancellation=True)
    runner = web.ServerRunner(server, shutdown_timeout=0.01)
    await runner.setup()
    try:
        while True:
            try:
                await (site := web.TCPSite(runner, HOST, HTTP)).start()
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                await site.stop()
                await asyncio.sleep(0.2)
        yield systems
    finally:
        await runner.cleanup()
