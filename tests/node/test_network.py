"""What the client concludes when the network, or a proxy, fails it."""

import asyncio
import json
import subprocess

import pytest
from aiohttp import web

from agent_reach import Reply, ReplyError, __version__
from agent_reach.protocol.replies import http_status, rejected
from tests.support.services import free_port, program
from tests.support.upstream import answer, cut_off, hang_up, silence

INVOKE = "/edge/v1/invoke"
DONE = Reply("success", {"id": "T-9"}, task_id="t1")
BAD_GATEWAY = answer("Bad Gateway", 502)
# The client's timers, a hundred times faster. The one for connecting stays, as a busy machine could miss it.
HURRY = """
const later = setTimeout;
globalThis.setTimeout = (then, ms) => later(then, ms > 5000 ? ms / 100 : ms);
"""


def says(reply):
    return answer(reply.to_dict(), http_status(reply))


def task(state, reply):
    return {"task_id": "t1", "state": state, "action": "a", "trace_id": "b", "result": reply.to_dict()}


def keys(upstream):
    return [each.json["metadata"]["idempotency_key"] for each in upstream.received]


def per_action(upstream, scripts):
    """Each action has a script of its own, so that one process can try them all at once."""

    def step(received):
        script = scripts[received.json["action"]]
        return (script.pop(0) if len(script) > 1 else script[0])(received)

    upstream.on(INVOKE, step)
    return lambda name: [each for each in upstream.received if each.json["action"] == name]


ALL_AT_ONCE = "return Promise.all(given.actions.map((action) => reach.invoke(action)));"


async def test_a_lost_reply_is_asked_for_again_under_the_same_key(misled, upstream):
    losses = {"hang": hang_up, "cut": cut_off, "502": BAD_GATEWAY, "other": answer({"status": "success"})}
    starting = says(rejected("unavailable", "Starting."))
    tries_of = per_action(upstream, {name: [loss, starting, says(DONE)] for name, loss in losses.items()})
    assert await misled(ALL_AT_ONCE, actions=list(losses)) == [DONE.to_dict() | {"ok": True}] * 4
    for name in losses:
        assert len({each.body for each in tries_of(name)}) == 1
        assert len({each.headers["X-Reach-Nonce"] for each in tries_of(name)}) == 3
    assert len(set(keys(upstream))) == 4
    headers = upstream.received[0].headers
    assert (headers["X-Reach-Tenant"], headers["User-Agent"]) == (
        "%E5%95%86%E5%BA%97",
        f"agent-reach-node/{__version__}",
    )
    assert "s3cret" not in str(headers)


async def test_a_call_that_may_have_arrived_is_never_reported_as_not_run(misled, upstream):
    scripts = {
        "hang": [hang_up],
        "502": [BAD_GATEWAY],
        "draining": [hang_up, says(rejected("unavailable", "Draining."))],
        "no route": [hang_up, answer("nginx", 404)],
        "rotated": [BAD_GATEWAY, says(rejected("unauthenticated", "Rotated."))],
    }
    tries_of = per_action(upstream, scripts)
    replies = await misled(ALL_AT_ONCE, actions=list(scripts))
    for name, reply, tries in zip(scripts, replies, [3, 3, 3, 2, 2], strict=True):
        error = reply["error"]
        assert (reply["status"], error["code"], error["retryable"]) == ("unknown", "no_answer", True)
        sent = [each.json["metadata"]["idempotency_key"] for each in tries_of(name)]
        assert sent == [error["details"]["idempotency_key"]] * tries
        assert reply["trace_id"] in tries_of(name)[0].headers["traceparent"]


async def test_a_gateway_that_dies_with_the_call_is_unknown_though_later_tries_cannot_connect(misled):
    reply = await misled("""
        const { createServer } = await import("node:net");
        const server = createServer((socket) => socket.once("data", () => {
          server.close();
          socket.destroy();
        }));
        await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
        return client({ gatewayUrl: `http://127.0.0.1:${server.address().port}` }).invoke("a");
    """)
    assert reply["status"] == "unknown"
    assert "ECONNREFUSED" in reply["error"]["details"]["last_try"]


async def test_a_gateway_that_was_never_reached_throws_and_a_redirect_is_not_followed(misled, upstream):
    upstream.on(INVOKE, answer(None, 307, {"Location": "/elsewhere"}))
    closed = f"127.0.0.1:{free_port()}"
    messages = await misled(
        """
        const [gone, plain] = given.urls.map((gatewayUrl) => client({ gatewayUrl }));
        const calls = [reach, plain, gone].map((each) => each.invoke("a"));
        calls.push(gone.getTask("t"), read(gone.stream("a")));
        const ends = await Promise.allSettled(calls);
        assert.ok(ends.every(({ reason }) => reason instanceof sdk.GatewayUnreachable));
        return ends.map(({ reason }) => reason.message);
        """,
        urls=[f"http://ann:password@{closed}", upstream.url.replace("http:", "https:")],
    )
    assert "HTTP 307" in messages[0]
    assert "was not run" in messages[1]
    assert all(f"http://{closed}" in message and "password" not in message for message in messages[2:])
    assert [each.path for each in upstream.received] == [INVOKE]


async def test_tls_is_verified_and_a_connection_is_reused(misled, tmp_path):
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    make = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *make.split(), "-keyout", key, "-out", cert], check=True)
    ports = await misled(
        """
        const https = await import("node:https");
        const ports = [];
        const server = https.createServer(given.tls, (request, response) => {
          ports.push(request.socket.remotePort);
          response.end(JSON.stringify(given.reply));
        });
        await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
        const gatewayUrl = `https://127.0.0.1:${server.address().port}`;
        await assert.rejects(client({ gatewayUrl, maxRetries: 0 }).invoke("a"), /certificate.*was not run/);
        const agent = new https.Agent({ ca: given.tls.cert, keepAlive: true });
        const trusting = client({ gatewayUrl, agent });
        assert.ok((await trusting.invoke("a")).ok && (await trusting.invoke("a")).ok);
        server.close();
        return ports;
        """,
        tls={"key": key.read_text(), "cert": cert.read_text()},
        reply=DONE.to_dict(),
    )
    assert ports == ports[:1] * 2


async def test_the_gateways_own_reply_is_not_repeated_and_names_its_key(misled, upstream):
    failed = Reply("system_error", error=ReplyError("timeout", "Slow.", True, details="x"))
    upstream.on(INVOKE, says(rejected("unavailable", "Later.")), says(failed))
    first, second = await misled('return [await reach.invoke("a"), await reach.invoke("a")];')
    assert first["status"] == "rejected"
    assert second["error"]["details"] == {"upstream": "x", "idempotency_key": keys(upstream)[1]}
    assert len(upstream.received) == 2


async def test_silence_is_unknown_only_once_the_wait_is_spent(misled, upstream):
    async def late(received):
        await asyncio.sleep(1)
        return says(DONE)(received)

    tries_of = per_action(upstream, {"silent": [silence], "late": [late]})
    replies = await misled(f"""
        {HURRY}
        const long = [null, {{ wait: 3600 }}];
        const calls = [reach.invoke("silent"), reach.submit("silent", ...long)];
        return Promise.all([...calls, reach.invoke("late", ...long)]);
    """)
    assert [reply["status"] for reply in replies] == ["unknown", "unknown", "success"]
    assert len(tries_of("silent")) <= 2


async def test_waiting_goes_on_through_a_restart_and_ends_at_its_timeout(misled, upstream):
    running = task("EXECUTING", Reply("accepted", task_id="t1"))
    upstream.on("/edge/v1/tasks/t1", running, answer("no route", 404), hang_up, task("SUCCEEDED", DONE))
    upstream.on("/edge/v1/tasks/slow", running)
    upstream.on("/edge/v1/tasks/lost", answer("nginx", 404))
    upstream.on("/edge/v1/tasks/silent", silence)
    replies = await misled("""
        await assert.rejects(reach.wait("lost"), /HTTP 404/);
        const signal = AbortSignal.timeout(50);
        await assert.rejects(reach.wait("silent", { signal }), { name: "TimeoutError" });
        const slow = { status: "accepted", task_id: "slow" };
        return Promise.all([reach.wait("t1"), reach.wait(slow, { timeout: 0.3 })]);
    """)
    assert [reply["status"] for reply in replies] == ["success", "accepted"]
    assert len(upstream.at("/edge/v1/tasks/slow")) < 8


@pytest.mark.parametrize(
    ("tail", "stays"),
    [(b"", True), (b"event: chunk\ndata: 2", False), (b"event: chunk\ndata: <html>\n\n", True)],
)
async def test_a_broken_stream_is_unknown_and_is_not_read_twice(misled, upstream, tail, stays):
    async def events(received):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(received.request)
        await response.write(b"event: chunk\ndata: 1\n\n" + tail)
        return await silence(received) if stays else response

    upstream.on(INVOKE, events)
    chunks, reply = await misled(f"""
        const stream = reach.stream("a");
        const chunks = [];
        for await (const chunk of stream) {{
          chunks.push(chunk);
          {HURRY}
        }}
        return [chunks, stream.reply];
    """)
    assert (chunks, reply["status"]) == ([1], "unknown")
    assert keys(upstream) == [reply["error"]["details"]["idempotency_key"]]


async def test_lookups_are_encoded_and_repeated_and_tools_can_be_passed_on(misled, upstream):
    listed = {"tools": [{"maximum": 2**63 - 1}], "warnings": ["Use tag=."]}
    upstream.on("/edge/v1/tools", hang_up, listed)
    tools, warning = await misled("""
        const warned = new Promise((resolve) => process.once("warning", resolve));
        await assert.rejects(client({ maxRetries: 0 }).getTrace("../a?"), /not in the gateway's format/);
        const tools = await reach.generateToolDefinitions({ tag: "订单 &" });
        return [JSON.stringify(tools), (await warned).message];
    """)
    assert (len(json.loads(tools)), warning) == (1, "Use tag=.")
    assert [each.request.raw_path for each in upstream.received] == [
        "/edge/v1/traces/%2E%2E%2Fa%3F",
        *["/edge/v1/tools?format=openai&tag=%E8%AE%A2%E5%8D%95%20%26"] * 2,
    ]
