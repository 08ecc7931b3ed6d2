"""`meta.next` and `meta.total`, through a gateway."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
from aiohttp import web

from agent_reach.catalog.changes import changes_between
from agent_reach.connectors.kinds import load_manifest
from tests.connectors import grpc_support, manuals, mcp_support
from tests.support.docs import ROOT
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.upstream import answer
from tests.workflows.flows import flow

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
ORDERS = list(range(7))


def listing(name="list", method="GET", params=(), **keys):
    schema = {"type": "object", "properties": {"page": NUMBER, "q": TEXT, **dict(params)}}
    return action(name, method, input_schema=schema, **keys)


def linked(link, data=(1,)):
    return answer(data, headers={"Link": f'<{link}>; rel="next"', "X-Total-Count": "7"})


def orders(received):
    query = received.query
    start = int(query.get("after") or query.get("offset") or 3 * (int(query.get("page", 1)) - 1))
    more = start + 3 < len(ORDERS)
    cursor = str(start + 3) if more else ""
    return {"orders": ORDERS[start : start + 3], "has_more": more, "next_cursor": cursor, "count": "7"}


async def pages(shop, name, params=None):
    replies = [await shop.invoke(name, params)]
    while "next" in (replies[-1].meta or ()):
        assert len(replies) < 9
        replies.append(await shop.invoke(name, replies[-1].meta["next"]))
    assert [(each.error, each.warnings) for each in replies] == [(None, [])] * len(replies)
    return replies


async def test_the_documented_manifest(shop, upstream):
    upstream.on("/orders", orders)
    text = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/reference/paging.md").read_text(), re.S)[1]
    await shop.register_file("shop.yaml", text.replace("https://shop.example.com", upstream.url))
    for name, calls in (("by_cursor", 3), ("by_page", 3), ("by_offset", 4)):
        replies = await pages(shop, name)
        assert ([order for each in replies for order in each.data], len(replies)) == (ORDERS, calls)
    assert (await shop.invoke("by_cursor")).meta == {"next": {"after": "3"}, "total": 7}


async def test_a_link_needs_no_set_up_and_shows_nothing_bound_or_secret(shop, upstream):
    await shop.credential("key", "s3cret/value+1")
    request = {"method": "GET", "path": "/list?fixed=1", "query": {"p": "params.page"}}
    await shop.register(
        listing(request=request, bind={"owner": "caller.app"}, response={"select": "@"}),
        auth={"type": "api_key", "query": "key", "credential": "key"},
    )
    upstream.on("/list", lambda got: linked(got.request.url.update_query(p=2))(got), [2])
    first, last = await pages(shop, "list", {"q": "茶 &"})
    assert (first.meta, last.meta) == ({"next": {"q": "茶 &", "page": 2}, "total": 7}, None)
    assert upstream.received[1].query == upstream.received[0].query | {"p": "2"}

    for link, cause in (
        ("?q=s3cret%2Fvalue%2B1", "would show a credential"),
        ("?p=2&owner=another", "sets `owner`|`bind` sets"),
        ("?p=last", "would refuse its `page`"),
    ):
        upstream.on("/list", linked(link))
        reply = await shop.invoke("list")
        assert (reply.data, reply.meta) == ([1], {"total": 7})
        assert re.search(cause, reply.warnings[0]) and "s3cret" not in reply.warnings[0]


async def test_a_sensitive_param_is_named_and_not_repeated(shop, upstream):
    await shop.register(listing(params={"card": TEXT | {"x-sensitive": True}}))
    upstream.on("/list", linked("?page=2&card=4111"))
    reply = await shop.invoke("list", {"card": "4111"})
    assert reply.meta["next"] == {"page": 2} and "Add `card`" in reply.warnings[0]
    assert "4111" not in json.dumps([reply.to_dict(), (await shop.invoke("list")).to_dict()])


async def test_a_write_is_never_offered_again_unless_its_manifest_says_how(shop, upstream):
    await shop.register(listing("pay", "POST"), listing("find", "POST", response={"next": "{page: `2`}"}))
    upstream.on("/pay", linked("?page=2"))
    reply = await shop.invoke("pay")
    assert "next" not in reply.meta and "effect: read" in reply.warnings[0]
    first, again = [await shop.invoke("find", {"q": "a"}, idempotency_key="k") for _ in range(2)]
    assert again.replayed and first.meta == again.meta == {"next": {"q": "a", "page": 2}}


async def test_what_an_expression_may_give(shop, upstream):
    await shop.register(listing(response={"next": "it", "total": "total"}))
    for given, following, warning in (
        ("/list?page=3", {"page": 3}, None),
        ({"page": "3"}, {"page": 3}, None),
        ({"page": 2}, None, None),
        ({"page": 3, "q": None}, None, None),
        (False, None, None),
        (True, None, "gives no object"),
        ({"q": "x" * 17_000}, None, "over 16384 bytes"),
        ({"other": 1}, None, "would refuse its params"),
    ):
        upstream.on("/list", linked("?page=9", {"it": given}))
        reply = await shop.invoke("list", {"page": 2})
        assert reply.ok and reply.meta == (following and {"next": following})
        assert [warning in each for each in reply.warnings] == [True] * bool(warning)
    upstream.on("/list", {"total": "many"})
    assert "gives no count" in (await shop.invoke("list")).warnings[0]


async def test_a_failing_expression_keeps_the_result(shop, upstream):
    await shop.register(listing(response={"next": "{page: add(param('page'), `1`)}"}))
    reply = await shop.invoke("list")
    assert reply.data == {"ok": True} and "correct `response.next`" in reply.warnings[0]


@pytest.mark.parametrize("size", [20_000, 200_000])
async def test_a_large_answer(shop, upstream, size):
    rule = {"select": "length(text)", "next": "{page: add(param('page'), header('X-Total-Count'))}"}
    await shop.register(
        listing(response={"select": "length(text)"}), listing("own", path="/list", response=rule)
    )
    upstream.on("/list", linked("?page=2", {"text": "x" * size}))
    assert (await shop.invoke("list")).meta == {"next": {"page": 2}, "total": 7}
    assert (await shop.invoke("own", {"page": 1})).meta == {"next": {"page": 8}, "total": 7}


async def test_a_cached_read_a_task_and_mcp_keep_it(shop, upstream):
    await shop.register(listing(cache_ttl=60))
    upstream.on("/list", linked("?page=2"))
    meta = {"next": {"page": 2}, "total": 7}
    assert [(await shop.invoke("list")).meta for _ in range(2)] == [meta] * 2 and len(upstream.received) == 1
    task = await shop.task((await shop.invoke("list", mode="async")).task_id, wait=30)
    assert task["result"]["meta"] == meta
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list", "arguments": {}}}
    accept = {"Accept": "application/json, text/event-stream"}
    result = (await shop.request("POST", "/mcp", headers=accept, json=call))[1]["result"]
    for told in (json.loads(result["content"][0]["text"]), result["structuredContent"]):
        assert told["meta"] == meta and "exactly meta.next" in told["next"]


async def test_a_fallbacks_next_page_is_its_own(shop, upstream):
    await shop.register(listing(fallback={"action": "copy"}), listing("copy"), retry={"max": 0})
    upstream.on("/list", answer(status=503))
    upstream.on("/copy", linked("?page=2"))
    reply = await shop.invoke("list")
    assert reply.meta == {"total": 7} and 'call copy with {"page":2}' in reply.warnings[-1]


async def test_a_workflow_reads_a_steps_next_page_or_says_that_it_did_not(shop, upstream):
    await shop.register(listing(response={"select": "orders", "next": "{page: add(param('page'), `1`)}"}))
    upstream.on("/list", orders)
    first = {"id": "one", "action": "list", "params": "{page: `1`}"}
    await flow(
        shop, first, {"id": "two", "action": "list", "when": "meta.one.next", "params": "meta.one.next"}
    )
    reply = await shop.invoke("flow")
    assert reply.data == {"one": [0, 1, 2], "two": [3, 4, 5]}
    assert reply.warnings == ["Step two gave one page of several, and the others were not read."]
    with pytest.raises(AdminRefused, match="may not have run"):
        await flow(shop, first | {"when": "meta.two"}, {"id": "two", "action": "list"}, version="2.0.0")


async def test_sql_offsets(shop, tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1), (2), (3)")
    spec = action(
        "rows",
        input_schema={"type": "object", "properties": {"offset": NUMBER | {"default": 0}}},
        statement="SELECT n FROM t ORDER BY n LIMIT 2 OFFSET :offset",
        effect="read",
        response={"select": "rows[].n", "next": "rows && {offset: add(param('offset'), length(rows))}"},
    )
    del spec["request"]
    await manuals.register(shop, {"kind": "sql", "url": f"sqlite://{tmp_path}/db", "actions": [spec]})
    assert [each.data for each in await pages(shop, "rows")] == [[1, 2], [3], []]


async def test_graphql_cursors(shop, upstream):
    rule = {"next": "orders.pageInfo.hasNextPage && {after: orders.pageInfo.endCursor}"}
    document = "query($after: String) { orders(after: $after) { pageInfo { hasNextPage endCursor } } }"
    spec = manuals.action("orders", "after", document=document, response=rule)
    await manuals.register(shop, {"kind": "graphql", "base_url": upstream.url, "actions": [spec]})
    infos = ({"hasNextPage": more, "endCursor": f"c{more}"} for more in (True, False))
    upstream.on("/", *({"data": {"orders": {"pageInfo": info}}} for info in infos))
    await pages(shop, "orders")
    assert [each.json["variables"] for each in upstream.received] == [{}, {"after": "cTrue"}]


async def test_xml_with_one_item_and_a_false_in_text(shop, upstream):
    await shop.register(listing(response={"next": "r.more && {page: add(r.at, length(r.item))}"}))
    bodies = (f"<r><more>{more}</more><at>4</at><item>abc</item></r>" for more in ("true", "false"))
    upstream.on("/list", *(web.Response(text=body, content_type="text/xml") for body in bodies))
    assert [each.meta for each in await pages(shop, "list")] == [{"next": {"page": 5}}, None]


async def test_grpc_with_a_number_of_64_bits(shop):
    rule = {"next": "to_number(total_cents) < `2` && {total_cents: add(total_cents, `1`)}"}
    with grpc_support.Server(grpc_support.compiled_api()) as server:
        await grpc_support.register(
            shop, server.port, grpc_support.action("Get", response=rule), health_check=None
        )
        assert [int(each.data["total_cents"]) for each in await pages(shop, "get")] == [0, 1, 2]


async def test_mcp(shop, gateway, upstream):
    upstream.on("/list", linked("?page=2"), [2])
    async with new_tenant(gateway, upstream) as inner:
        await inner.register(listing())
        await mcp_support.in_front_of(
            shop, inner, overrides={"list": {"response": {"select": "data", "next": "meta.next"}}}
        )
        assert [each.data for each in await pages(shop, "up.list")] == [[1], [2]]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"next": "more && {pgae: n}"}, r"response.next: pgae is not a param \(did you mean page"),
        ({"total": "param('pages')"}, "response.total: pages is not a param"),
        ({"next": "{owner: n}"}, "`bind` sets owner"),
        ({"next": "{page: add(params.page, `1`)}"}, r"write param\('page'\)"),
        ({"next": "{page: param(page)}"}, "single quotes"),
        ({"next": "{page: add(n)}"}, "takes 2 arguments"),
        ({"select": "param('page')"}, "only in `response.next`"),
    ],
)
async def test_registering_checks_the_names(shop, rule, cause):
    with pytest.raises(AdminRefused) as refusal:
        await shop.register(listing(response=rule, bind={"owner": "caller.app"}))
    assert re.search(cause, str(refusal.value).replace("\\'", "'"))


def test_a_changed_rule_is_in_the_diff():
    head = {"kind": "http", "name": "it", "version": "1.0.0", "base_url": "https://example.com"}
    old, new = (
        load_manifest(json.dumps(head | {"actions": [listing(response={"next": rule})]}), "it.json")
        for rule in ("{page: a}", "{page: b}")
    )
    assert [(each.key, each.behaviour) for each in changes_between(old, new)] == [("response.next", True)]
