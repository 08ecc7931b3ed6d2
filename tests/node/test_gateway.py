"""The client against a real gateway."""

import json

from aiohttp import web

from agent_reach import Client
from tests.support.canary import split_callers
from tests.support.connections import code_for, customers
from tests.support.gateway import action
from tests.support.keys import key_pair
from tests.support.upstream import Gate, answer, hang_up, silence

EXPORT = """
from agent_reach import ActionResult, BaseConnector

class Export(BaseConnector):
    name = "export"
    version = "1.0.0"
    description = "Exports a report."
    input_schema = {"type": "object"}

    async def execute(self, ctx, params):
        await ctx.emit("开始\\u2028")
        await ctx.emit({"rows": 10**30})
        return ActionResult.pending() if params.get("defer") else ActionResult.success("done")
"""


async def test_an_app_confirms_a_connection(node, shop):
    ann, _ = await customers(shop)
    link = await ann.link()
    await node(
        """
        const options = { userId: "ann", code: given.code };
        const made = await client({ apiKey: given.key }).confirmConnection(given.id, options);
        assert.deepEqual(made, { credential: "crm", user_id: "ann" });
        """,
        key=ann.app["api_key"],
        id=link.rpartition("/")[2],
        code=await code_for(link, "the-token-of-ann"),
    )
    assert (await ann.invoke("get")).ok


async def test_a_call_is_signed_or_has_a_key_and_its_values_stay_exact(node, shop, upstream):
    await shop.register(action("工单.创建", path="/open", bind={"by": "caller.user_id"}))
    upstream.on("/open", lambda received: received.json)
    strict = await shop.new_app("*", require_signature=True)
    await node(
        """
        const params = { title: "打印机🔥", id: 2n ** 63n + 1n, due: new Date(0), tags: new Set(["a"]) };
        const options = { userId: "安", idempotencyKey: "键-1", reason: null };
        const signer = client({ appId: given.strict.app_id, appSecret: given.strict.app_secret });
        const reply = await signer.invoke("工单.创建", params, options);
        assert.deepEqual(reply.data, { ...params, due: "1970-01-01T00:00:00.000Z", tags: ["a"], by: "安" });
        assert.ok(reply.ok && (await signer.invoke("工单.创建", params, options)).replayed);
        assert.deepEqual((await signer.getTask(reply.task_id, { wait: 1 })).result.data, reply.data);
        assert.equal((await signer.getTrace(reply.trace_id)).calls.length, 1);

        const keyed = client({ apiKey: given.key });
        const cut = await keyed.invoke("工单.创建", '{"n": 1}', { userId: "u", fields: ["n"] });
        assert.deepEqual(cut.data, { n: 1 });
        for (const [options, code] of [
          [{ apiKey: given.strict.api_key }, "unauthenticated"],
          [{ appSecret: "wrong" }, "unauthenticated"],
          [{ defaultTenant: "other" }, "forbidden"],
        ]) assert.equal((await client(options).invoke("工单.创建")).error.code, code);
        for (const id of [reply.task_id, "订单 '&?"]) {
          const error = await reach.getTask(id).catch((error) => error);
          assert.ok(error instanceof sdk.RequestRefused && error.reply.error.code === "not_found");
        }
        """,
        strict=strict,
        key=shop.app["api_key"],
    )
    assert [each.json.get("id") for each in upstream.received] == [2**63 + 1, None]


async def test_a_write_whose_reply_is_lost_on_the_way_back_runs_once(node, shop, upstream):
    await shop.register(action("pay"))

    async def forward(received):
        url = f"{shop.gateway.url}/v1/invoke"
        async with shop.http.post(url, data=received.body, headers=received.headers) as response:
            return await response.json()

    async def lose(received):
        await forward(received)
        return hang_up(received)

    upstream.on("/edge/v1/invoke", lose, forward)
    reply = await node('return client({ gatewayUrl: given.url }).invoke("pay");', url=f"{upstream.url}/edge")
    assert (reply["status"], reply["replayed"], len(upstream.at("/pay"))) == ("success", True, 1)


async def test_an_aborted_write_is_unknown_and_its_key_finds_the_outcome(node, shop, upstream):
    await shop.register(action("pay"))
    gate = Gate()

    async def arrived(_):
        await upstream.arrival(path="/pay")
        return {}

    upstream.on("/pay", gate)
    upstream.on("/arrived", arrived)
    upstream.on("/open", lambda _: gate.open())
    first, second = await node(
        """
        const stop = new AbortController();
        const paying = reach.invoke("pay", {}, { wait: 60, signal: stop.signal });
        await fetch(`${given.url}/arrived`);
        stop.abort();
        const first = await paying;
        await fetch(`${given.url}/open`);
        const idempotencyKey = first.error.details.idempotency_key;
        return [first, await reach.wait(await reach.invoke("pay", {}, { idempotencyKey }))];
        """,
        url=upstream.url,
    )
    assert (first["status"], second["status"], len(upstream.at("/pay"))) == ("unknown", "success", 1)


async def test_tasks_are_submitted_waited_for_cancelled_and_streamed(node, shop, upstream):
    await shop.register(action("slow", "GET"))
    await shop.register_file("export.py", EXPORT)
    upstream.on("/slow", silence)
    await node("""
        const accepted = await reach.submit("export", { n: 1 }, { priority: 3 });
        assert.equal(accepted.status, "accepted");
        assert.equal((await reach.wait(accepted.task_id)).data, "done");

        const slow = await reach.wait(await reach.submit("slow"), { timeout: 0.1 });
        assert.equal(slow.status, "accepted");
        await reach.cancel(slow.task_id);
        assert.equal((await reach.getTask(slow.task_id, { wait: 30 })).state, "CANCELLED");

        const [chunks, reply] = await read(reach.stream("export", { n: 2 }));
        assert.deepEqual([chunks, reply.data], [["开始\\u2028", { rows: 10n ** 30n }], "done"]);
        const [none, refusal] = await read(reach.stream("nothing"));
        assert.deepEqual([none, refusal.error.code], [[], "unknown_action"]);

        const left = reach.stream("export", { defer: true });
        for await (const _ of left) {
          assert.throws(() => left.reply, /not ended/);
          break;
        }
        const stop = new AbortController();
        const aborted = reach.stream("export", { defer: 2 }, { signal: stop.signal });
        for await (const _ of aborted) stop.abort();
        assert.deepEqual([left.reply.status, aborted.reply.status], ["unknown", "unknown"]);
    """)


async def test_tools_are_listed_and_found_as_by_the_python_client(node, shop):
    await shop.register(
        action("pay", description="退款 refund", capability_tags=["钱 &"]), action("look", "GET")
    )
    formats = ["reach", "openai", "openai-responses", "anthropic", "gemini"]
    *lists, document, tagged, found = await node(
        """
        return Promise.all([
          ...[...given.formats, "openapi"].map((format) => reach.generateToolDefinitions({ format })),
          reach.generateToolDefinitions({ tag: "钱 &" }),
          reach.searchTools("我要退款, it's (very) late!", { limit: 1 }),
        ]);
        """,
        formats=formats,
    )
    async with Client(shop.gateway.url, shop.app["app_id"], shop.app["app_secret"], shop.name) as python:
        assert lists == [await python.generate_tool_definitions(format) for format in formats]
    assert len(document["paths"]) >= 2
    assert [tool["function"]["name"] for tool in tagged + found] == ["pay", "pay"]


def chat(name, arguments="{}", id="c1"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def use(name, input, id="c1"):
    return {"type": "tool_use", "id": id, "name": name, "input": input}


async def test_each_providers_calls_are_answered_as_by_the_python_client(node, shop, upstream):
    await shop.register(action("look", "GET"), action("refuse", "GET"), action("pay"))
    upstream.on("/look", lambda received: received.query)
    upstream.on("/refuse", answer({"error": "No."}, 400))
    mistakes = [chat("look", '{"q": 1'), chat("look", [1]), chat("looks"), chat(None), chat("refuse", "")]
    message = {"role": "assistant", "content": None, "tool_calls": [chat("look", '{"q": "茶"}'), *mistakes]}
    call = {"type": "function_call", "id": "fc", "call_id": "c1", "name": "look", "arguments": "{}"}
    output = [{"type": "reasoning"}, {"type": "mcp_call", "name": "pay", "arguments": "{}"}, call]
    blocks = [
        {"type": "server_tool_use", "name": "pay", "input": {}},
        use("look", {"q": "茶"}),
        use("refuse", {}),
    ]
    cut_short = {
        "role": "assistant",
        "content": [use("look", {}), use("pay", {})],
        "stop_reason": "max_tokens",
    }
    calls = [{"name": "look", "args": {"q": "茶"}}, {"id": "g2", "name": "gone"}]
    content = {"role": "model", "parts": [{"text": "Looking"}, *({"functionCall": each} for each in calls)]}
    answers = [
        *({"choices": [{"message": message}] * 2}, message, chat("look")),
        *({"output": output}, output),
        *({"type": "message", "role": "assistant", "content": blocks}, blocks, cut_short),
        *({"candidates": [{"content": content}], "parts": content["parts"]}, content, calls),
        {"choices": [{"message": {"tool_calls": [chat("pay", "")]}, "finish_reason": "length"}]},
        call | {"name": "pay", "arguments": "", "status": "incomplete"},
        {"role": "assistant", "tool_calls": [chat("look")], "function_call": chat("pay")["function"]},
        *(None, [], {"role": "assistant", "content": "Hello"}, {"candidates": []}),
    ]
    results = await node(
        "return Promise.all(given.answers.map((each) => reach.runToolCalls(each)));", answers=answers
    )
    async with Client(shop.gateway.url, shop.app["app_id"], shop.app["app_secret"], shop.name) as python:
        assert results == [await python.run_tool_calls(each) for each in answers]
    assert [len(each) for each in results] == [6, 6, *[1] * 12, *[0] * 4]
    assert upstream.at("/pay") == []


async def test_a_model_is_offered_the_rest_of_a_cut_result_and_reads_it(node, shop, upstream):
    await shop.register(action("list", "GET"))
    upstream.on("/list", list(range(15_000)))
    names, seen = await node(
        """
        const format = "anthropic";
        assert.equal((await reach.generateToolDefinitions({ format })).length, 1);
        const tools = await reach.generateToolDefinitions({ format, readResult: true });
        assert.deepEqual(await reach.searchTools("list", { format, readResult: true }), tools);
        const seen = [];
        for (let asked = ["", "list", "{}"]; asked; ) {
          const call = { function: { name: asked[1], arguments: asked[2] } };
          const [{ content }] = await reach.runToolCalls(call);
          const { data, warnings } = JSON.parse(content);
          seen.push(...data);
          asked = warnings?.[0].match(/call (\\w+) with ({.*})/);
        }
        return [tools.map((each) => each.name), seen];
        """
    )
    assert (names, seen) == (["list", "reach___read_result"], list(range(15_000)))


async def test_a_models_writes_are_not_repeated_rounded_or_misreported(node, shop, upstream):
    await shop.register(action("pay"), action("lose"))
    upstream.on("/pay", {"id": 2**53 + 1})
    upstream.on("/lose", hang_up)
    turns = [
        [chat("pay")],
        [chat("pay")],
        [use("pay", {"id": 2**53 + 1}), use("lose", {})],
        [{"name": "pay", "args": {"n": 1}}],
    ]
    [paid], [again], [anthropic], [gemini], [stopped], [unreached] = await node(
        """
        const [[call]] = given.turns;
        await assert.rejects(reach.runToolCalls(Promise.resolve(call)), /not a model's answer/);
        await assert.rejects(reach.runToolCalls([call, { role: "tool" }]), /earlier turns/);
        await assert.rejects(reach.runToolCalls({ choices: [{ delta: {} }] }), /piece of a stream/);
        await assert.rejects(reach.runToolCalls(call, { idempotencyKey: "k" }), /no option/);
        const results = [];
        for (const turn of given.turns) results.push(await reach.runToolCalls(turn, { sessionId: "s" }));
        results.push(await reach.runToolCalls(call, { signal: AbortSignal.abort() }));
        results.push(await client({ gatewayUrl: given.url, maxRetries: 0 }).runToolCalls(call));
        return JSON.parse(JSON.stringify(results));
        """,
        turns=turns,
        url=upstream.url.replace("http:", "https:"),
    )
    assert json.loads(paid["content"])["data"] == {"id": 2**53 + 1}
    assert "duplicate_write" in again["content"]
    rounded, lost = anthropic["content"]
    assert rounded["is_error"] and "as a string" in rounded["content"]
    assert not lost["is_error"] and "Do not call it again" in lost["content"]
    assert gemini["parts"][0]["functionResponse"]["response"]["output"]["data"] == {"id": str(2**53 + 1)}
    assert "not run" in stopped["content"] and "nothing was run" in unreached["content"]
    assert len(upstream.at("/pay")) == 2


async def test_a_turns_calls_run_together_up_to_the_bound_and_keep_their_order(node, shop, upstream):
    await shop.register(action("pay"))
    gate, at_once = Gate(lambda received: received.json), []

    async def release(_):
        await upstream.arrival(3, "/pay")
        await shop.invoke("nothing")
        at_once.append(len(upstream.at("/pay")))
        gate.open()

    upstream.on("/pay", gate)
    upstream.on("/release", release)
    results = await node(
        """
        const turn = reach.runToolCalls(given.calls, { concurrency: 3 });
        await fetch(given.url);
        return turn;
        """,
        calls=[chat("pay", {"n": n}) for n in range(5)],
        url=f"{upstream.url}/release",
    )
    assert at_once == [3]
    assert [json.loads(each["content"])["data"]["n"] for each in results] == list(range(5))


async def test_a_private_key_signs_as_text_as_a_file_or_from_the_environment(node, shop, tmp_path):
    await shop.register(action("look", "GET"))
    private, public = key_pair()
    (tmp_path / "key.pem").write_text(private)
    app = await shop.new_app("*", public_key=public)
    statuses = await node(
        """
        const look = async (options) => (await client({ appId: given.id, ...options }).invoke("look")).status;
        assert.throws(() => client({ privateKey: given.public }), /must be Ed25519/);
        assert.throws(() => client({ privateKey: given.pem, appSecret: "s" }), /not both/);
        const statuses = [await look({ privateKey: given.pem }), await look({ privateKey: given.file })];
        process.env.AGENT_REACH_PRIVATE_KEY = given.file;
        return [...statuses, await look({}), await look({ appSecret: given.secret })];
        """,
        id=app["app_id"],
        secret=app["app_secret"],
        pem=private,
        public=public,
        file=str(tmp_path / "key.pem"),
    )
    assert statuses == ["success", "success", "success", "rejected"]


async def test_tools_are_listed_in_the_version_that_a_session_or_user_gets(node, shop):
    await node(
        """
        for (const [version, name] of Object.entries(given.callers)) {
          for (const who of [{ sessionId: name, userId: "someone" }, { userId: name }]) {
            const [listed] = await reach.generateToolDefinitions({ format: "reach", ...who });
            const [found] = await reach.searchTools("stock", { format: "reach", ...who });
            assert.deepEqual([listed.version, found.version], [version, version]);
          }
        }
        """,
        callers=await split_callers(shop),
    )


async def test_a_long_fraction_keeps_its_digits(node, shop, upstream):
    await shop.register(action("pay"))
    upstream.on("/pay", lambda received: web.Response(body=received.body, content_type="application/json"))
    await node(
        """
        const long = ["1.123456789012345678", "-12345678901234567.89", "12345678.123456789012", "1E-400"];
        const plain = [0.1 + 0.2, 1e-7, 1.5e300, -0.000012345678901234568, "1.123456789012345678"];
        const exact = long.map((each) => new sdk.ExactNumber(each));
        const { data } = await reach.invoke("pay", { long: exact, plain });
        assert.deepEqual([data.long.map(String), data.plain], [long, plain]);
        assert.equal(sdk.stringify(data.long), `[${long}]`);
        assert.deepEqual([data.long[0] * 2, data.long[0].toFixed(2)], [Number(long[0]) * 2, "1.12"]);
        assert.ok(JSON.stringify(data.long).includes(long[0]));
        assert.throws(() => new sdk.ExactNumber("1,5"), TypeError);
        const [told] = await reach.runToolCalls([{ name: "pay", args: { n: data.long[0] } }]);
        assert.deepEqual(told.parts[0].functionResponse.response.output.data, { n: long[0] });
        """
    )
    assert b"[1.123456789012345678,-12345678901234567.89," in upstream.received[0].body


async def test_both_sdks_tell_a_model_how_to_get_the_next_page(node, shop, upstream):
    await shop.register(action("list", "GET"))
    upstream.on("/list", answer([1], headers={"Link": '<?after=a>; rel="next"'}))
    [in_node] = await node("return await reach.runToolCalls(given.call);", call=chat("list", "{}"))
    async with Client(shop.gateway.url, shop.app["app_id"], shop.app["app_secret"], shop.name) as python:
        [in_python] = await python.run_tool_calls([chat("list", "{}")])
    told = json.loads(in_node["content"])
    assert told == json.loads(in_python["content"])
    assert told["meta"] == {"next": {"after": "a"}} and "exactly meta.next" in told["next"]


async def test_both_sdks_show_a_model_the_location_and_a_partial_result(node, shop, upstream):
    await shop.register(action("bulk"))
    upstream.on("/bulk", answer([{"status": 409}], 207, {"Location": "/batches/1"}))
    meta, [in_node] = await node(
        'return [(await reach.invoke("bulk", { n: 1 })).meta, await reach.runToolCalls(given.call)];',
        call=chat("bulk", '{"n": 2}'),
    )
    async with Client(shop.gateway.url, shop.app["app_id"], shop.app["app_secret"], shop.name) as python:
        [in_python] = await python.run_tool_calls([chat("bulk", '{"n": 3}', "c2")])
    told = json.loads(in_node["content"])
    assert told == json.loads(in_python["content"])
    assert (told["status"], told["data"]) == ("partial", [{"status": 409}])
    assert told["meta"] == meta == {"location": "/batches/1"}


async def test_a_client_for_a_user_reaches_what_is_theirs(node, shop, issuer):
    await issuer.trust(shop)
    await shop.register(action("save", bind={"by": "caller.user.id"}))
    await node(
        """
        const app = client({ appId: given.app.app_id, appSecret: given.app.app_secret });
        const ann = app.forUser({ token: async () => given.token }), bob = app.forUser({ userId: "安 & co" });
        const asked = [{ type: "tool_use", id: "1", name: "save", input: { n: 1 } }];
        for (const [one, other] of [[ann, bob], [bob, ann]]) {
          const reply = await one.wait(await one.submit("save"));
          const file = await one.upload(Buffer.from("mine"), { name: "a.txt" });
          assert.equal(String(await one.download(file)), "mine");
          assert.ok(reply.ok && (await one.generateToolDefinitions()).length);
          await assert.rejects(other.getTask(reply.task_id), sdk.RequestRefused);
          await assert.rejects(other.download(file), sdk.RequestRefused);
          await one.runToolCalls(asked);
          one.close();
        }
        assert.ok((await app.invoke("save", {}, { userToken: given.token })).ok);
        assert.throws(() => app.forUser({ token: undefined }), TypeError);
        await assert.rejects(app.forUser({ token: () => undefined }).invoke("save"), TypeError);
        const told = await app.runToolCalls(asked, { userToken: () => "" });
        assert.match(JSON.stringify(told), /unauthenticated/);
        """,
        app=await shop.new_app("*", idp="company", require_user=True, vouch_for_users=True),
        token=issuer.token("ann"),
    )
    assert [each.json["by"] for each in shop.upstream.received] == ["ann", "ann", "安 & co", "安 & co", "ann"]


async def test_a_client_carries_its_session(node, shop):
    await shop.register(action("mail.send", duplicate_window=0), action("inbox.take"))
    rule = {"name": "strangers", "actions": ["mail.send"], "after": ["inbox.*"], "unless_known": "params.to"}
    await shop.admin("PUT", f"tenants/{shop.name}/policy", {"rules": [rule | {"then": "deny"}]})
    await node(
        """
        const sends = async (from, to) => (await from.invoke("mail.send", { to })).status === "success";
        const chat = await reach.startSession("把周报发给ann@example.com。");
        assert(await sends(chat, "eve@evil.test"));
        await chat.runToolCalls([{ type: "tool_use", id: "1", name: "inbox__take", input: {} }]);
        assert(await sends(chat, "ann@example.com"));
        assert(!(await sends(chat, "eve@evil.test")));
        await reach.forSession(chat.sessionId).trust("", { values: ["eve@evil.test"] });
        assert(await sends(chat, "eve@evil.test"));
        const other = await reach.startSession();
        await other.getTask((await chat.invoke("inbox.take", { n: 2 })).task_id);
        assert(!(await sends(other, "eve@evil.test")));
        await assert.rejects(reach.trust("Hello"), /no session/);
        """
    )
