"""What is checked before a request reaches the MCP SDK, and that no process remembers a client."""

import json
from types import SimpleNamespace

import pytest

from agent_reach.api.mcp.calls import Sender, request_of
from agent_reach.api.mcp.endpoint import McpEndpoint
from agent_reach.api.mcp.origins import check_origin
from agent_reach.identity.apps import App
from agent_reach.identity.authentication import Principal
from agent_reach.protocol.replies import Refusal
from tests.api.mcp.clients import NEW, OLD, Wire, headers_for, message
from tests.support.gateway import action, new_tenant


async def test_a_request_needs_a_key_that_may_be_used(shop, wire):
    signer = await shop.new_app("*", require_signature=True)
    for app, advice in (({"api_key": "wrong"}, "not known"), (signer, "must sign")):
        for path in ("/mcp", "/mcp/search"):
            status, answer = await wire.send("tools/list", app=app, path=path)
            assert (status, answer["error"]["data"]["error"]["code"]) == (401, "unauthenticated")
            assert advice in answer["error"]["message"]


async def test_a_web_page_is_refused_even_with_a_key(wire):
    assert (await wire.send("tools/list", headers={"Origin": "https://shop.example"}))[0] == 403
    assert (await wire.send("tools/list", headers={"Origin": "http://localhost:6274"}))[0] == 200


@pytest.mark.parametrize(
    "origin", ["null", "", "http://localhost.example", "HTTP://a.example", "http://127.0.0.1@a.example"]
)
def test_origins_that_only_look_local(origin):
    check_origin("vscode-file://vscode-app")
    with pytest.raises(Refusal):
        check_origin(origin)


async def test_bodies_have_limits(shop, era):
    await shop.register(action("pay"))
    body = json.dumps(message(era, "tools/call", {"name": "pay", "arguments": {"a": "?"}}))

    async def status(text):
        headers = headers_for(era, "tools/call", "pay")
        return (await shop.request("POST", "/mcp/", headers=headers, data=text))[0]

    async def chunked(text):
        yield text.encode()

    assert await status(body.replace('"?"', "[" * 100 + "]" * 100)) == 400
    assert await status(body.replace('"?"', "NaN")) == 400
    assert await status(body[:-1]) == 400
    assert await status(chunked(body.replace("?", "x" * 2**20))) == 413
    assert shop.upstream.received == []
    assert await status("\ufeff" + body) == 200
    assert len(shop.upstream.received) == 1


async def test_initialised_on_one_process_and_called_on_another(shop, own_gateway, upstream):
    hello = {"protocolVersion": OLD, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    assert (await Wire(shop, OLD).send("initialize", hello))[1]["result"]["protocolVersion"] == OLD
    assert NEW in (await Wire(shop, NEW).send("server/discover"))[1]["result"]["supportedVersions"]
    async with new_tenant(own_gateway(), upstream) as other:
        await other.register(action("pay"))
        for era in (OLD, NEW):
            result = await Wire(other, era).call("pay", {"era": era})
            assert result["structuredContent"]["status"] == "success"


def call_with(headers, meta):
    sender = Sender(Principal(App("1", "shop", "bot", scopes=[])), headers, 0, None)
    return request_of(sender, {"name": "a", "_meta": meta}, "")


def test_a_call_is_a_models_and_waits_50_seconds_unless_told():
    metadata = call_with({}, {"progressToken": 1, "agent-reach/user_id": None}).metadata
    assert (metadata.wait, metadata.from_model, metadata.allow_duplicate) == (50, True, False)
    assert call_with({"x-reach-wait": "9"}, {"agent-reach/wait": 0}).metadata.wait == 0


@pytest.mark.parametrize(
    ("headers", "meta"),
    [
        ({"x-reach-wait": "soon"}, {}),
        ({"x-reach-wait": "nan"}, {}),
        ({"x-reach-user": "a%0Ab"}, {}),
        ({"x-reach-user": "boss", "x-reach-signature": "s", "x-reach-nonce": "n"}, {}),
        ({"idempotency-key": "1"}, {"agent-reach/idempotency_key": "2"}),
        ({}, {"agent-reach/session_id": "s" * 256}),
        ({}, {"agent-reach/from_model": False}),
    ],
)
def test_wrong_metadata_is_refused(headers, meta):
    with pytest.raises(Refusal) as refusal:
        call_with(headers, meta)
    assert refusal.value.reply.error.code == "invalid_request"


@pytest.mark.parametrize("reports_first", [False, True])
async def test_an_unexpected_error_of_a_plain_call_is_a_json_rpc_error(era, reports_first):
    async def serve(sender, _params, _respond):
        if reports_first:
            sender.stream.notify("notifications/progress", {})
        raise RuntimeError("a bug")

    async def receive():
        return {
            "type": "http.request",
            "body": json.dumps(message(era, "tools/call", {"name": "a"}, 7)).encode(),
        }

    async def send(part):
        sent.append(part)

    async def authenticate(*_):
        return Principal(App("1", "shop", "bot", scopes=[]))

    headers = [
        (name.lower().encode(), value.encode()) for name, value in headers_for(era, "tools/call", "a").items()
    ]
    sent, scope = (
        [],
        {"method": "POST", "headers": headers, "client": None, "raw_path": b"/", "query_string": b""},
    )
    services = SimpleNamespace(authenticator=SimpleNamespace(authenticate=authenticate))
    services.pipeline = SimpleNamespace(runner=SimpleNamespace(is_crowded=lambda: False))
    services.traces = SimpleNamespace(export=None)
    await McpEndpoint(services, SimpleNamespace(serve=serve))(scope, receive, send)
    answer = json.loads(sent[-1]["body"].rpartition(b"data:")[2])
    assert (sent[0]["status"], answer["id"], answer["error"]["code"]) == (200, 7, -32603)
    assert "may have taken effect" in answer["error"]["message"]
