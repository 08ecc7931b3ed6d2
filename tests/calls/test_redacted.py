"""No way out of the gateway gives an agent what its tenant's policy hides."""

import base64
import io
import json

import pytest

from agent_reach import Client
from agent_reach.calls.redacted import REDACTED, redacted
from agent_reach.policy.redaction import Redactor
from agent_reach.protocol.replies import Reply
from tests.api.mcp.clients import NEW, READ, message, official_client
from tests.api.mcp.library import serving_library
from tests.api.mcp.talking import asking_server, call, next_event, posted
from tests.connectors.mcp_support import http_server, register
from tests.support.cut_results import rest_of
from tests.support.gateway import action, new_tenant
from tests.support.upstream import answer
from tests.workflows.flows import flow, step

PHONE, PAY = "13812345678", 987654
PERSON = {"id": 7, "note": f"电话{PHONE}找他", "salary": PAY}
SHOWN = {"id": 7, "note": "电话[redacted:phone]找他", "salary": "[redacted:field]"}
SCHEMA = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "note": {"type": "string"}, "salary": {"type": "integer"}},
}
TALKER = """
from agent_reach import BaseConnector, ActionResult

class Talker(BaseConnector):
    name, version, description = "talker", "1.0.0", "Talks."
    input_schema = {"type": "object"}

    async def execute(self, ctx, params):
        for chunk in ("ring 13812", "345678 now", {"salary": 1}):
            await ctx.emit(chunk)
        return ActionResult.success("whole")
"""


async def hide(shop, *actions, **keys):
    entry = {"actions": actions, "kinds": ["phone"], "fields": ["salary"]} | keys
    await shop.admin("PUT", f"tenants/{shop.name}/policy", {"redact": [entry]})


def leaks(value):
    return any(each in str(value) for each in (PHONE[:7], str(PAY)))


async def test_replies_replays_polls_callbacks_and_traces(each_shop):
    shop, upstream = each_shop, each_shop.upstream
    await shop.register(
        action("add", output_schema=SCHEMA), action("get", "GET", cache_ttl=60), action("other", "GET")
    )
    for path in ("/add", "/get", "/other"):
        upstream.on(path, PERSON)
    before = await shop.invoke("add", idempotency_key="k")
    assert before.data == (await shop.invoke("get")).data == PERSON
    await hide(shop, "add", "get")
    assert ((await shop.invoke("get")).data, len(upstream.at("/get"))) == (SHOWN, 1)

    after = await shop.invoke("add", {"n": 2}, callback_url=f"{upstream.url}/cb", idempotency_key="l")
    assert (after.data, after.warnings) == (SHOWN, [REDACTED])
    assert (await shop.invoke("add", idempotency_key="k")).data == SHOWN
    assert (await shop.task(before.task_id))["result"]["data"] == SHOWN
    assert (await shop.invoke("other")).data == PERSON
    await upstream.arrival(path="/cb")
    assert upstream.at("/cb")[0].json["result"] == after.to_dict()
    for reply in (before, after):
        own = (await shop.request("GET", f"/v1/traces/{reply.trace_id}"))[1]
        assert (own["calls"][0]["result"], leaks(own)) == (SHOWN, False)
        assert (await shop.trace(reply.trace_id))[0]["result"] == PERSON
    assert (await shop.admin("POST", "invoke", {"action": "get"}, tenant=shop.name))["data"] == PERSON

    async with official_client(shop, NEW) as client:
        await client.list_tools()
        assert (await client.call_tool("add", {"n": 3})).structured_content["data"] == SHOWN

    refused = await shop.invoke("add", SHOWN)
    assert (refused.error.code, len(upstream.at("/add"))) == ("invalid_params", 3)


async def test_errors_next_pages_fallbacks_and_a_check_that_fails(shop, upstream):
    await shop.register(
        action("bad"),
        action("list", "GET", response={"next": "{after: last}"}),
        action("down", "GET", fallback={"action": "spare"}),
        action("spare", "GET"),
        action("slow"),
        retry={"max": 0},
    )
    upstream.on("/bad", answer({"message": f"{PHONE} " * 300, "salary": PAY}, 422))
    upstream.on("/list", {"last": PHONE})
    upstream.on("/down", answer({}, 503))
    upstream.on("/spare", PERSON)
    upstream.on("/slow", {"text": "a" * 80 + "!"})
    await hide(shop, "bad", "list", "spare", "slow", patterns=["(a|aa)+$"])

    bad, page, spare, slow = [await shop.invoke(name) for name in ("bad", "list", "down", "slow")]
    assert (bad.status, leaks(bad), "[redacted:phone]" in str(bad.error)) == ("business_error", False, True)
    assert (page.meta, leaks(page), "next page" in page.warnings[0]) == (None, False, True)
    assert (spare.data, spare.degraded) == (SHOWN, True)
    assert (slow.status, slow.data, "was done" in slow.warnings[0]) == ("success", None, True)


@pytest.mark.parametrize("count", [60, 1300])
async def test_a_kept_result_is_no_oracle_even_if_it_was_kept_before_the_policy(shop, upstream, count):
    await shop.register(action("add"), action("get", "GET"))
    padding = {"text": "x" * 900}
    for path in ("/add", "/get"):
        upstream.on(path, {"rows": [PERSON | padding] * count})
    before = await shop.invoke("add", idempotency_key="k", wait=30)
    await hide(shop, "*")

    replayed, read = await shop.invoke("add", idempotency_key="k"), await shop.invoke("get", wait=30)
    for reply in (before, replayed, read):
        asked = "[length(rows[?contains(note, '138')]), rows[-1].salary, length(rows)]"
        found = await shop.invoke(READ, {"file": reply.meta["cut"]["file"], "select": asked})
        assert found.data == [0, "[redacted:field]", count]
    path = read.meta["cut"]["file"].replace("reach://", "/v1/")
    assert (await shop.request("GET", path))[1] == {"rows": [SHOWN | padding] * count}
    if count < 100:
        assert read.data["rows"] + await rest_of(shop, read.warnings) == [SHOWN | padding] * count


async def test_chunks_and_text_files(shop):
    await shop.register_file("talker.py", TALKER)
    await hide(shop, "*")
    async with Client(shop.gateway.url, shop.app["app_id"], shop.app["app_secret"], shop.name) as client:
        stream = client.stream("talker")
        chunks = [chunk async for chunk in stream]
        file = (await client.upload(f"ann,{PHONE}\n".encode(), "a.csv", "text/csv"))["file"]
    assert chunks == ["ring [redacted:phone]", " now", {"salary": "[redacted:field]"}]
    assert stream.reply.warnings == [REDACTED]
    assert (await shop.invoke(READ, {"file": file, "offset": 5})).data == "redacted:phone]\n"
    async with official_client(shop, NEW) as client:
        assert (await client.read_resource(file)).contents[0].text == "ann,[redacted:phone]\n"


async def test_an_mcp_servers_progress_and_questions(shop):
    await hide(shop, "*")
    async with asking_server(shop, NEW), official_client(shop, NEW) as client:
        seen = []

        async def note(*report):
            seen.append(report[2])

        await client.call_tool("up__look", {"report": [f"ring {PHONE}"]}, progress_callback=note)
        asked = await call(shop, "up__look", {"ask": [f"Ring {PHONE}?"]})
        await call(shop, "up__look", {"ask": [f"Ring {PHONE}?"]}, state=asked["requestState"], word="yes")
    assert seen == ["ring [redacted:phone]"]
    assert "Ring [redacted:phone]?" in json.dumps(asked["inputRequests"])


def test_content_blocks_beside_the_data():
    redactor = Redactor(frozenset({"phone"}), frozenset({"salary"}), ())
    image, document = ({"type": kind, "file": f"reach://files/{'0' * 32}"} for kind in ("image", "resource"))
    blocks = [{"type": "text", "text": f"Ring {PHONE}"}, image, document]
    shown = redacted(Reply("success", {}, meta={"content": blocks}), redactor)
    assert shown.meta["content"] == [{"type": "text", "text": "Ring [redacted:phone]"}, image]
    prose = {"content": [{"type": "text", "text": f"She earns {PAY}."}]}
    assert redacted(Reply("success", PERSON, meta=prose), redactor).meta is None


async def test_an_mcp_servers_resources_and_prompts(shop):
    await hide(shop, "*")
    async with serving_library() as library, official_client(shop, NEW) as client:
        library.shelf = {"lib://a": json.dumps(PERSON), "lib://b": PHONE.encode(), "lib://c": b"\xff\x00"}
        await register(shop, library.where)
        a, b, c = [(await client.read_resource(f"reach://mcp/up/lib://{n}")).contents[0] for n in "abc"]
        prompt = await client.get_prompt("up__review", {"book": "lib://a"})
    assert ("[redacted:phone]" in str(prompt), leaks(prompt)) == (True, False)
    assert ("[redacted:phone]" in a.text, leaks(a.text)) == (True, False)
    assert [base64.b64decode(each.blob) for each in (b, c)] == [b"[redacted:phone]", b"\xff\x00"]


async def test_steps_pass_on_true_values_that_the_workflows_result_does_not_carry_out(shop, upstream):
    await shop.register(action("get", "GET"), action("send"))
    upstream.on("/get", PERSON)
    upstream.on("/send", {"paid": f"Sent {PAY}."})
    output = (
        "{id: steps.get.id, echo: steps.send.paid, note: steps.get.note, pay: to_string(steps.get.salary)}"
    )
    await flow(shop, step("get"), step("send", params="steps.get"), name="inner", output=output)
    await flow(shop, step("inner"), name="outer", output="{n: steps.inner.id, wage: steps.inner.pay}")
    await hide(shop, "get")

    inner, outer = await shop.invoke("inner", wait=30), await shop.invoke("outer", wait=30)
    assert [each.json for each in upstream.at("/send")] == [PERSON] * 2
    assert (inner.data, inner.meta) == (
        {"id": 7, "note": SHOWN["note"]} | dict.fromkeys(("echo", "pay"), "[redacted:field]"),
        None,
    )
    assert outer.data == {"n": 7, "wage": "[redacted:field]"}
    assert not leaks((await shop.request("GET", f"/v1/traces/{outer.trace_id}"))[1])


async def test_a_scrubbed_credential_is_not_passed_to_the_next_step_as_text(shop, upstream):
    await shop.credential("key", "sk-live-4f9c2b7e1d8a6035")
    await shop.register(action("get", "GET"), action("send"))
    upstream.on("/get", {"key": "sk-live-4f9c2b7e1d8a6035"}, {"key": "They wrote [redacted]."})
    upstream.on("/send", {})
    await flow(shop, step("get"), step("send", params="steps.get"))

    stopped = await shop.invoke("flow", wait=30)
    assert (stopped.error.code, upstream.at("/send")) == ("invalid_step", [])
    assert (await shop.invoke("flow", {"again": 1}, wait=30)).ok


async def test_a_step_that_is_sent_a_hidden_value_cannot_quote_it(shop, upstream):
    small = {"type": "object", "properties": {"sum": {"enum": [1]}}}
    undo = {"action": "unadd", "params": "{sum: data.salary}"}
    steps = action("send"), action("strict", input_schema=small), action("add", compensate=undo)
    await shop.register(action("get", "GET"), action("unadd"), *steps)
    for path in ("/get", "/add"):
        upstream.on(path, PERSON)
    upstream.on("/send", answer({"message": f"Cannot pay {PAY}."}, 422))
    upstream.on("/unadd", {"refunded": PAY})
    paying = "{sum: steps.get.salary}"
    await flow(shop, step("get"), step("send", params=paying), name="direct")
    await flow(shop, step("get"), step("strict", params=paying), name="refused")
    await flow(shop, step("send", params="params"), name="inner")
    await flow(shop, step("get"), step("inner", params=paying), name="nested")
    await flow(shop, step("add"), {"id": "no", "require": "params.ok"}, name="undone")
    await flow(shop, step("get"), step("send", params="{id: steps.get.id}"), name="harmless")
    await hide(shop, "get", "add")

    for name in ("direct", "refused", "nested", "undone"):
        reply = await shop.invoke(name, wait=30)
        tasks = await shop.admin("GET", "tasks", tenant=shop.name)
        own = [f"/v1/traces/{reply.trace_id}", *(f"/v1/tasks/{each['task_id']}" for each in tasks)]
        assert reply.status == "business_error"
        assert not leaks([reply, *[await shop.request("GET", path) for path in own]]), name
        assert str(PAY) in str(await shop.trace(reply.trace_id))
    upstream.on("/send", answer({"message": "No such person."}, 422))
    assert "No such person." in (await shop.invoke("harmless", wait=30)).error.message


async def test_a_downloaded_text_is_redacted_and_other_files_are_not_touched(shop):
    await hide(shop, "*")
    table, shown = (
        f"名,salary,tel\r\n安,{PAY},{PHONE}\r\n",
        "名,salary,tel\r\n安,[redacted:field],[redacted:phone]\r\n",
    )
    cases = [
        ("text/csv", table.encode(), shown.encode()),
        ("text/csv; charset=gbk", table.encode("gbk"), shown.encode("gbk")),
        ("text/csv", table.encode("utf-16"), shown.encode("utf-16")),
        ("application/octet-stream", b"\xff " + PHONE.encode(), b"\xff [redacted:phone]"),
        ("application/json", b'{"salary": [1]}', b'{"salary":"[redacted:field]"}'),
        ("application/json", b'{"id":   1.0}', None),
        ("application/zip", b"PK\0 " + PHONE.encode(), None),
        ("text/plain", b"", None),
    ]
    async with Client(shop.gateway.url, shop.app["app_id"], shop.app["app_secret"], shop.name) as client:
        for kind, content, expected in cases:
            file = await client.upload(content, "a", kind)
            await client.download(file["file"], got := io.BytesIO())
            assert got.getvalue() == (expected or content)
            answer = await shop.http.get(
                f"{shop.gateway.url}/v1/files/{file['file'].rpartition('/')[2]}",
                headers={"Authorization": f"Bearer {shop.app['api_key']}"},
            )
            async with answer:
                assert ("X-Reach-Redacted" in answer.headers) == bool(expected)


async def test_an_mcp_servers_log(shop, tmp_path):
    await hide(shop, "*")
    entry = {
        "jsonrpc": "2.0",
        "method": "notifications/message",
        "params": {"level": "error", "data": PERSON},
    }
    asked = {"name": "up__act", "arguments": {"first": [entry]}}
    asked["_meta"] = {"io.modelcontextprotocol/logLevel": "info"}
    async with http_server(tmp_path) as server:
        await register(shop, server.where, overrides={"act": {"effect": "read"}})
        async with posted(shop, NEW, message(NEW, "tools/call", asked)) as response:
            assert (await next_event(response))["params"]["data"] == SHOWN


async def test_a_shared_connector_is_redacted_by_its_callers_policy_alone(shop, gateway, upstream):
    await shop.register(action("get", "GET", cache_ttl=60))
    upstream.on("/get", PERSON)
    async with new_tenant(gateway, upstream) as other:
        await shop.admin("POST", "connectors/crm/share", {"tenant": other.name}, tenant=shop.name)
        for hiding, seeing in ((shop, other), (other, shop)):
            await hide(hiding, "get")
            await seeing.admin("PUT", f"tenants/{seeing.name}/policy", {})
            assert [(await each.invoke("get")).data for each in (hiding, seeing)] == [SHOWN, PERSON]


async def test_a_trusted_value_is_known_though_it_is_hidden_and_its_marker_is_not(shop, upstream):
    await shop.register(action("get", "GET"), action("ring", "GET"))
    upstream.on("/get", {"phone": PHONE})
    policy = {
        "rules": [{"name": "strangers", "actions": ["ring"], "unless_known": "params.to", "then": "deny"}],
        "trusted": [{"actions": ["get"], "fields": ["phone"]}],
        "redact": [{"actions": ["get"], "kinds": ["phone"]}],
    }
    await shop.admin("PUT", f"tenants/{shop.name}/policy", policy)
    await flow(shop, step("get"), step("ring", params="{to: steps.get.phone}"))

    marker = (await shop.invoke("get", session_id="a")).data["phone"]
    assert (await shop.invoke("ring", {"to": marker}, session_id="a")).error.code == "denied"
    assert (await shop.invoke("flow", session_id="b", wait=30)).ok
