"""The package itself, and what needs no gateway."""

import json
import re
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

import agent_reach
from agent_reach.protocol.requests import Metadata

VECTORS = json.loads((Path(__file__).parents[1] / "signing_vectors.json").read_bytes())
PRIVATE = "./node_modules/agent-reach-sdk/dist"


def samples(strategy, count):
    found = []

    @settings(derandomize=True, database=None, deadline=None, max_examples=count)
    @given(strategy)
    def collect(value):
        found.append(value)

    collect()
    return found


async def test_it_installs_alone_and_import_and_require_give_the_same_classes(misled, project):
    assert [each.name for each in (project / "node_modules").glob("[!.]*")] == ["agent-reach-sdk"]
    manifest = json.loads((project / "node_modules/agent-reach-sdk/package.json").read_text())
    assert manifest["version"] == agent_reach.__version__
    assert "Apache License" in (project / "node_modules/agent-reach-sdk/LICENSE").read_text()
    code = """
        const required = require("agent-reach-sdk");
        import("agent-reach-sdk").then((imported) => {
          const same = Object.keys(required).filter((name) => imported[name] === required[name]);
          console.log(...same.sort());
        });
    """
    assert (await misled.output(code, ".cjs")).split() == [
        *("CALL_BUDGET_INSTRUCTION", "CALL_BUDGET_INSTRUCTION_ZH", "Client", "ExactNumber", "GatewayError"),
        *(
            "GatewayUnreachable",
            "InvalidCallback",
            "RequestRefused",
            "stringify",
            "toolResult",
            "verifyCallback",
        ),
    ]


async def test_it_keeps_up_with_the_python_client(misled):
    def camel(name):
        return re.sub("_(.)", lambda match: match[1].upper(), name)

    methods, refusal, *instructions = await misled("""
        const refusal = await reach.invoke("a", {}, { other: 1 }).catch((error) => error.message);
        const methods = Object.getOwnPropertyNames(sdk.Client.prototype);
        return [methods, refusal, sdk.CALL_BUDGET_INSTRUCTION, sdk.CALL_BUDGET_INSTRUCTION_ZH];
    """)
    assert {camel(name) for name in dir(agent_reach.Client) if name[0] != "_"} <= set(methods)
    assert set(map(camel, Metadata.__struct_fields__)) <= set(re.findall(r"\w+", refusal))
    assert instructions == [agent_reach.CALL_BUDGET_INSTRUCTION, agent_reach.CALL_BUDGET_INSTRUCTION_ZH]


async def test_requests_are_signed_as_the_vectors_say(misled):
    key = VECTORS["ed25519"]["private_key_pkcs8"]
    signatures = await misled(
        """
        const { signature, loadPrivateKey } = await import(given.module);
        return given.vectors.map((each) => [each.app_secret, loadPrivateKey(given.pem)].map((key) =>
          signature(key, { ...each, appId: each.app_id, idempotencyKey: each.idempotency_key })));
        """,
        module=f"{PRIVATE}/signing.js",
        vectors=VECTORS["requests"],
        pem=f"-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----",
    )
    assert signatures == [[each["signature"], each["ed25519_signature"]] for each in VECTORS["requests"]]


async def test_callbacks_are_judged_as_the_vectors_say(misled):
    verdicts = await misled(
        """
        Date.now = () => given.now * 1000;
        const [{ body, headers, webhook_secret }] = given.callbacks;
        assert.throws(() => sdk.verifyCallback(JSON.parse(body), headers, webhook_secret), /raw body/);
        assert.throws(() => sdk.verifyCallback(body, headers, undefined), /webhookSecret is unusable/);
        const shout = ([name, value]) => [name.toUpperCase(), value];
        return given.callbacks.map(({ body, headers, webhook_secret }) => [
          [body, Object.fromEntries(Object.entries(headers).map(shout))],
          [Buffer.from(body), headers],
          [new TextEncoder().encode(body).buffer, new Headers(headers)],
        ].map((request) => {
          try {
            return sdk.verifyCallback(...request, webhook_secret).result.data;
          } catch (error) {
            return error.name;
          }
        }));
        """,
        **VECTORS,
    )
    data = {"id": 2**53 + 1, "title": "打印机"}
    assert verdicts == [[data if each["valid"] else "InvalidCallback"] * 3 for each in VECTORS["callbacks"]]


async def test_any_json_survives_however_its_events_are_cut(misled):
    text = st.lists(
        st.sampled_from(['"', "\\", "9" * 20, "茶🍵", "\u2028", "\n", "$1", ":"]), max_size=5
    ).map("".join)
    large = st.integers(2**53 - 2, 2**53 + 2) | st.integers(-(10**30), 10**30)
    leaves = st.none() | text | large | st.floats(-1e9, 1e9)
    values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(text, inner), max_leaves=5)
    chunks = samples(values, 100)
    wire = "".join(
        f": alive\nevent: chunk\ndata: {json.dumps(each, ensure_ascii=False)}\n\n" for each in chunks
    )
    readings = await misled(
        """
        const { events } = await import(`${given.folder}/events.js`);
        const { parse } = await import(`${given.folder}/json.js`);
        return Promise.all([[1, "\\n"], [7, "\\r\\n"], [1e6, "\\n"]].map(async ([size, newline]) => {
          const bytes = Buffer.from(given.wire.replaceAll("\\n", newline));
          const [pieces, chunks] = [[], []];
          for (let at = 0; at < bytes.length; at += size) pieces.push(bytes.subarray(at, at + size));
          for await (const [, data] of events(pieces)) chunks.push(parse(data));
          return chunks;
        }));
        """,
        folder=PRIVATE,
        wire=wire,
    )
    assert readings == [chunks] * 3


async def test_a_mistake_is_named_and_nothing_is_sent(misled, upstream):
    await misled("""
        for (const [options, cause] of [
          [{ gatewayUrl: "localhost:8080" }, /must look like/],
          [{ gatewayUrl: "" }, /AGENT_REACH_URL/],
          [{ appSecret: "" }, /appSecret is missing/],
          [{ apiKey: undefined }, /apiKey is empty/],
          [{ apiKey: "k", appId: "a" }, /not both/],
          [{ defaultTenant: "" }, /defaultTenant/],
          [{ maxRetries: NaN }, /maxRetries/],
          [{ url: "x" }, /no option `url`.*gatewayUrl/],
        ]) assert.throws(() => client(options), cause);
        for (const [params, cause] of [
          [{ amount: NaN }, /`amount` is NaN/],
          [{ id: 9007199254740993 }, /`id`.*rounded/],
          [{ due: new Date("soon") }, /`due` is an invalid date/],
          [{ name: Promise.resolve("x") }, /Await it/],
        ]) await assert.rejects(reach.invoke("a", params), cause);
        await assert.rejects(reach.invoke("a", {}, { idempotency_key: "k" }), /are idempotencyKey/);
        await assert.rejects(reach.invoke("a", {}, { signal: AbortSignal.abort() }), { name: "AbortError" });
        await assert.rejects(reach.wait("t1", 60), /as an object/);
        await assert.rejects(reach.wait(undefined), /taskId is missing/);
        await assert.rejects(reach.getTask(null), /taskId is missing/);
        assert.equal((await reach.invoke("a", { text: "x".repeat(2 ** 20) })).error.code, "too_large");
        const { inspect } = await import("node:util");
        assert.doesNotMatch(inspect(reach, { depth: 9, showHidden: true }), /s3cret/);
    """)
    assert upstream.received == []
