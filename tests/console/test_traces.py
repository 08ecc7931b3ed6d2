"""The pages of traces and sessions, and the debug call."""

import asyncio
import json
import re

import pytest

from tests.api.world import new_operator
from tests.console.visitor import signed_in
from tests.support.gateway import action
from tests.support.upstream import answer

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def obj(*required, **properties):
    return {"type": "object", "properties": properties, "required": required}


def part(page, name):
    return page.tree.find_class(name)[0].text_content()


@pytest.fixture
async def keeper(shop):
    """A maintainer of the test's tenant alone."""
    operator = await new_operator(shop, "maintainer")
    visitor = await signed_in(shop, operator["token"])
    visitor.name = operator["name"]
    return visitor


async def test_traces_are_searched_paged_and_read_as_a_session(shop, keeper):
    await shop.register(action("find", "GET"))
    replies = [await shop.invoke("find", {"n": n}, session_id="chat" if n < 3 else None) for n in range(52)]
    first = await keeper.open("traces")
    older = await keeper.request("GET", first.tree.xpath("//a[@rel='next']/@href")[0])
    assert [len(page.tree.xpath("//tbody/tr")) for page in (first, older)] == [50, 2]
    assert len((await keeper.open("traces", session_id="chat")).tree.xpath("//tbody/tr")) == 3
    assert "Nothing matches" in (await keeper.open("traces", until="2020-01-01T00:00")).text
    assert re.findall(r'"n": (\d+)', (await keeper.open("session", id="chat")).text) == [
        "0",
        "1",
        "2",
    ]
    trace_id = replies[0].trace_id
    for pasted in (f" {trace_id.upper()} ", f"00-{trace_id}-{'1' * 16}-01", f"积分不对，追踪号{trace_id}。"):
        assert (await keeper.open("traces", id=pasted)).path == f"/console/traces/{trace_id}"
    assert "Success 52" in (await keeper.open("")).text
    assert "find 52 100%" in (await keeper.open("usage")).text


async def test_a_debug_write_needs_its_tick_and_is_sent_once(shop, keeper):
    properties = {
        "count": {"type": "integer"},
        "code": {"type": "string"},
        "rush": {"type": "boolean"},
        "tags": {"type": "array"},
        "note": {"type": "string"},
        "to": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "by": {"type": "string"},
    }
    pay = action(
        "pay", input_schema={"type": "object", "properties": properties}, bind={"by": "caller.tenant"}
    )
    await shop.register(pay)
    page = await keeper.open("connectors/crm/call")
    typed = {"param.count": "2", "param.code": "007", "param.rush": "false", "param.tags": '["a"]'}
    typed["param.to"] = "Li Lei"
    assert "param.by" not in page.html
    assert "Tick the box" in (await keeper.submit(page, "call", **typed)).problem
    assert not shop.upstream.received
    await shop.register(action("other"), pay, version="1.1.0")
    page = await keeper.submit(page, "call", confirmed="on", **typed)
    assert "is now for 1.1.0" in page.problem and not shop.upstream.received
    for _ in range(2):
        assert "Success" in (await keeper.submit(page, "call", confirmed="on", **typed)).text
    [received] = shop.upstream.received
    assert received.json == {
        "count": 2,
        "code": "007",
        "rush": False,
        "tags": ["a"],
        "to": "Li Lei",
        "by": shop.name,
    }
    for link in (await keeper.open("usage")).tree.xpath("//tbody//a/@href"):
        assert "pay" in (await keeper.request("GET", link)).text, link
    assert "pay" in (await keeper.open("traces", app=f"operator:{keeper.name}")).text


async def test_a_fallbacks_answer_is_marked_and_a_refusal_shows_no_repair(shop, keeper):
    shop.upstream.on("/points", answer({}, 500))
    await shop.register(action("points", "GET", retry={"max": 0}, fallback={"data": {"points": 0}}))
    degraded, refused = await shop.invoke("points"), await shop.invoke("absent", {"id": 1})
    for path in ("traces", f"traces/{degraded.trace_id}"):
        assert "From a fallback" in (await keeper.open(path)).text
    assert "a fallback answered in this period: 1" in (await keeper.open("connectors/crm")).text
    assert "repaired" not in (await keeper.open(f"traces/{refused.trace_id}")).text


async def test_a_trace_shows_the_request_and_an_answer_that_was_lost(shop, keeper):
    shop.upstream.on("/a", {"errcode": 40013, "Name": "<b>Li</b>"})
    await shop.register(
        action("missed", "GET", "/a", output_schema=obj("name", name=TEXT)),
        action("renamed", "GET", "/a", output_schema=obj(name=TEXT)),
        action("refused", "GET", "/a", response={"error_when": "errcode", "error_message": "Name"}),
    )
    for name in ("missed", "renamed", "refused"):
        page = await keeper.open(f"traces/{(await shop.invoke(name, {'id': 7})).trace_id}")
        assert f"GET {shop.upstream.url}/a?id=7\nAccept: " in part(page, "sent")
        assert '"errcode": 40013' in part(page, "came") and "<b>Li</b>" in part(page, "came")
        dropped = page.tree.xpath("//*[contains(@class, 'came')]//code/text()")
        assert dropped == ([] if name == "refused" else ["errcode", "Name"])


async def test_a_trace_shows_a_repair_that_leaves_the_value_equal(shop, keeper):
    await shop.register(action("find", "GET", input_schema=obj(n=WHOLE)))
    page = await keeper.open(f"traces/{(await shop.invoke('find', {'n': 3.0})).trace_id}")
    assert re.findall(r'"n": ([\d.]+)', page.text) == ["3.0", "3"]
    assert "read a whole number as an integer" in page.text and "Rebuilt" in part(page, "sent")


@pytest.mark.parametrize("typo", [{"app": "agnet"}, {"since": "soon"}, {"status": "fine"}, {"id": "12"}])
async def test_a_typo_in_a_filter_is_marked_and_the_list_stays(shop, keeper, typo):
    await shop.invoke("absent")
    page = await keeper.open("traces", **typo)
    assert page.errors.keys() == typo.keys() and len(page.tree.xpath("//tbody/tr")) == 1


async def test_a_debug_form_has_real_fields_at_any_depth(shop, keeper):
    line = obj("sku", sku=TEXT, units=WHOLE)
    lines, tags = ({"type": "array", "items": each} for each in (line, TEXT))
    schema = obj(
        note=TEXT,
        extra={"type": ["object", "null"]},
        to=obj(**{"a.b": TEXT}),
        by=line,
        lines=lines,
        tags=tags,
    )
    await shop.register(action("order", input_schema=schema))
    page = await keeper.open("connectors/crm/call")
    assert page.tree.xpath("//textarea[@name='param.note']")
    typed = {
        "param.note": "\r\na\r\nb\r\nc",
        "param.extra": " ",
        "param.to.a~1b": "Li",
        "param.lines.0.sku": "007",
    }

    page = await keeper.submit(page, "call", more="param.lines", **typed)
    page = await keeper.submit(page, "call", confirmed="on", **{"param.lines.1.units": "two"})
    assert page.errors == {
        "param.lines.1.sku": "Fill this in.",
        "param.lines.1.units": "This value cannot be used.",
    }
    assert not shop.upstream.received and "confirmed" not in dict(page.form("call").form_values())

    mended = {"param.lines.1.sku": "B", "param.lines.1.units": "2"}
    await keeper.submit(page, "call", confirmed="on", **mended)
    [received] = shop.upstream.received
    assert received.json == {
        "note": "\na\nb\nc",
        "to": {"a.b": "Li"},
        "lines": [{"sku": "007"}, {"sku": "B", "units": 2}],
    }


async def test_a_canary_has_its_own_form_and_is_really_called_once(shop, keeper):
    await shop.register(action("find", "GET", "/old", input_schema=obj(id=TEXT)))
    new = action("find", "GET", "/new", input_schema=obj(id=TEXT, lang=TEXT))
    manifest = {
        "kind": "http",
        "name": "crm",
        "version": "1.1.0",
        "base_url": shop.upstream.url,
        "actions": [new],
    }
    body = {"tenant": shop.name, "filename": "crm.json", "text": json.dumps(manifest), "canary_percent": 50}
    await shop.admin("POST", "connectors", body)
    stable = await keeper.open("connectors/crm/call")
    canary = await keeper.request("GET", stable.tree.xpath("//a[.='Canary 1.1.0']/@href")[0])
    assert "param.lang" not in stable.html

    for session in "abcdef":
        typed = {"session_id": session, "param.lang": "zh"}
        twice = await asyncio.gather(*(keeper.submit(canary, "call", **typed) for _ in range(2)))
        assert all("Success 1.1.0" in each.text for each in twice)
        await keeper.submit(stable, "call", session_id=session)

    assert [(each.path, each.query) for each in shop.upstream.received] == [
        ("/new", {"lang": "zh"}),
        ("/old", {}),
    ] * 6


async def test_a_debug_call_is_not_offered_where_it_could_only_fail(shop, keeper):
    await shop.register(action("find", "GET"))
    narrow = await shop.new_app("other", name="narrow")
    refused = await keeper.submit(await keeper.open("connectors/crm/call"), "call", app=narrow["name"])
    assert refused.status == 403 and not shop.upstream.received
    viewer = await signed_in(shop, (await new_operator(shop, "viewer"))["token"])
    assert "Send call" not in (await viewer.open("connectors/crm/call")).text
    await shop.admin("POST", "connectors/crm/disable", tenant=shop.name)
    assert "Send call" not in (await keeper.open("connectors/crm/call")).text


async def test_the_list_shows_the_time_that_it_is_sorted_by(shop, keeper):
    await shop.register(action("slow", "GET"), action("quick", "GET"))

    async def late(request):
        await asyncio.sleep(1.05)
        await shop.invoke("quick")
        return {}

    shop.upstream.on("/slow", late)
    await shop.invoke("slow", wait=30)
    times = (await keeper.open("traces")).tree.xpath("//tbody//time/text()")
    assert len(times) == 2 and times == sorted(times, reverse=True)


async def test_only_a_write_is_maybe_done(shop, keeper):
    await shop.register(action("find", "GET"), action("pay"), retry={"max": 1})
    shop.upstream.on("/find", answer(status=503), {}, answer(status=503))
    shop.upstream.on("/pay", answer(status=503))
    for name, status in (("find", "success"), ("find", "system_error"), ("pay", "unknown")):
        reply = await shop.invoke(name)
        text = (await keeper.open(f"traces/{reply.trace_id}")).text
        assert (reply.status, "Maybe done" in text) == (status, name == "pay")


async def test_a_recent_error_shows_no_backticks(shop, keeper):
    await shop.register(action("find", "GET"), auth={"type": "bearer", "credential": "absent"})
    assert "`" in (await shop.invoke("find")).error.message
    page = await keeper.open("connectors/crm")
    assert page.tree.xpath("//td/code[@class='quote']") and "`" not in page.text


async def test_repairs_are_told_in_the_pages_language(shop, keeper):
    tags, kind = {"type": "array", "items": TEXT}, TEXT | {"enum": ["big"]}
    schema = obj(
        user_id=WHOLE, tags=tags, more=tags, kind=kind, one=WHOLE, none=WHOLE, blank=WHOLE, code=TEXT
    )
    await shop.register(action("pay", input_schema=schema))
    sent = {
        "userId": "7",
        "tags": "a",
        "more": '["a"]',
        "kind": "BIG",
        "one": [1],
        "none": None,
        "blank": "",
        "code": 5,
    }
    reply = await shop.invoke("pay", sent)
    [call] = (await shop.admin("GET", f"traces/{reply.trace_id}"))["calls"]
    assert {"kind": "renamed", "path": "user_id", "facts": {"name": "userId"}} in call["repairs_made"]
    await keeper.open("prefer", language="zh")
    page = await keeper.open(f"traces/{reply.trace_id}")
    told = [each.text_content() for each in page.tree.xpath("//small[span[@class='mono']]")]
    assert len(told) == len(call["repairs"]) == 9 and not any(each.isascii() for each in told)
