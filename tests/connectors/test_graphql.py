import json

import graphql
import pytest
from aiohttp import web

from agent_reach.connectors.base import Host
from agent_reach.connectors.graphql import KIND
from agent_reach.connectors.kinds import load_manifest
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.net.addresses import OffLimits
from tests.connectors.web_examples import check_invocation, example
from tests.support.services import free_port
from tests.support.traces import request_of
from tests.support.upstream import answer, cut_off, hang_up

SCHEMA = graphql.build_schema("""
    type Product { name: String!, stock: Int! }
    type Order { id: ID!, note: String, invoice: String }
    type Query { product(sku: ID!): Product }
    type Mutation { order(sku: ID!, units: Int!, note: String): Order! }
""")


def refusal(code):
    return graphql.GraphQLError("库存不足", extensions={"code": code})


class Store:
    """A graphql-core server."""

    def __init__(self):
        self.orders = []

    def __call__(self, received):
        body = received.json
        asked = {"variable_values": body.get("variables"), "operation_name": body.get("operationName")}
        return graphql.graphql_sync(SCHEMA, body["query"], self, **asked).formatted

    def product(self, info, sku):
        if sku != "A":
            raise refusal(sku)
        return {"name": "绿茶", "stock": 3}

    def order(self, info, sku, units, note=None):
        if sku not in ("A", "crash"):
            raise refusal(sku)
        self.orders.append(note)
        if sku == "crash":
            raise RuntimeError("the mail server is down")
        return {"id": len(self.orders), "note": note, "invoice": lambda info: self.product(info, "NOT_FOUND")}


def manifest(document, url="http://127.0.0.1:1", params=(), **keys):
    schema = {"type": "object", "properties": {name: {} for name in params}}
    action = {"name": "run", "description": "Runs.", "input_schema": schema, "document": document, **keys}
    return json.dumps(
        {
            "kind": "graphql",
            "name": "g",
            "version": "1.0.0",
            "base_url": url,
            "actions": [action],
            "breaker": False,
        }
    )


@pytest.fixture
async def store(shop, upstream):
    upstream.on("/graphql", server := Store())
    await shop.credential("store", "token-of-the-store")
    await shop.register_file("store.yaml", example("graphql", upstream.url))
    return server


async def test_the_example_in_the_docs(shop, upstream, store):
    found = await shop.invoke("product.get", {"sku": "A"})
    assert (found.data, found.task_id) == ({"name": "绿茶", "stock": 3}, None)
    note = '急") { id } b: order(sku: "A", units: 9'
    placed = await shop.invoke("order.place", {"sku": "A", "units": 1, "note": note})
    assert (placed.data, store.orders) == ({"id": "1", "note": note}, [note])
    headers = upstream.received[-1].headers
    assert headers["Authorization"] == "Bearer token-of-the-store"
    assert placed.trace_id in headers["traceparent"]
    assert (await request_of(shop, placed))["body"] == upstream.received[-1].json


async def test_errors_inside_a_200_are_sorted_by_what_they_prove(shop, store):
    for sku, units, status, effects in [
        ("A", 2**40, "business_error", 0),
        ("OUT_OF_STOCK", 1, "business_error", 0),
        ("FORBIDDEN", 1, "unknown", 0),
        ("INTERNAL_SERVER_ERROR", 1, "unknown", 0),
        ("crash", 1, "unknown", 1),
    ]:
        reply = await shop.invoke("order.place", {"sku": sku, "units": units})
        assert (reply.status, len(store.orders)) == (status, effects), sku
    missing = await shop.invoke("product.get", {"sku": "NOT_FOUND"})
    assert (missing.status, missing.error.message) == (
        "business_error",
        "The system refused: 库存不足 (at product)",
    )
    assert (await shop.invoke("product.get", {"sku": "OOPS"})).status == "system_error"


@pytest.mark.parametrize(
    ("fields", "status", "effects"),
    [
        ('order(sku: "A", units: 1) { nope }', "business_error", 0),
        ('order(sku: "A", units: 1) { id invoice }', "unknown", 1),
        ('a: order(sku: "A", units: 1) { id } b: order(sku: "NOT_FOUND", units: 1) { id }', "unknown", 1),
    ],
)
async def test_a_refusal_after_an_effect_is_no_refusal(shop, upstream, fields, status, effects):
    upstream.on("/", store := Store())
    await shop.register_file("g.json", manifest(f"mutation {{ {fields} }}", upstream.url))
    assert ((await shop.invoke("run")).status, len(store.orders)) == (status, effects)


async def test_a_lost_reply_is_unknown_and_not_sent_again(shop, upstream, store):
    for count, lose in enumerate((hang_up, cut_off), 1):
        upstream.on("/graphql", lambda received, lose=lose: store(received) and lose(received))
        reply = await shop.invoke("order.place", {"sku": "A", "units": count}, timeout=20)
        assert (reply.status, len(store.orders)) == ("unknown", count)


async def test_statuses_and_odd_answers(shop, upstream):
    await shop.register_file("g.json", manifest("mutation ($n: Int) { a(n: $n) }", upstream.url, ["n"]))
    invalid = {"message": "no", "extensions": {"code": "validation-failed"}}
    cases = [
        (answer({"errors": [{"message": "Internal error"}]}), "unknown"),
        (answer({"errors": "odd"}), "unknown"),
        (answer({"errors": [invalid]}, 500), "business_error"),
        (answer({"errors": [{"message": "no"}]}, 400), "business_error"),
        (answer({"errors": [{"message": "no", "path": ["a", "b"]}], "data": {"a": {}}}, 400), "unknown"),
        (answer({"errors": [invalid]}, 401), "system_error"),
        (lambda _: web.Response(text="<html>Sign in</html>"), "unknown"),
        (answer({"errors": [invalid], "data": None}), "unknown"),
        (answer({"errors": [invalid], "data": None}, 401), "unknown"),
        (answer({"data": {"a": 1}}, 403), "unknown"),
        (answer({"errors": [{"message": "no", "code": "variableMismatch"}]}), "business_error"),
        (answer({"errors": [{"message": "no", "code": "variableMismatch"}]}, 502), "unknown"),
        (answer({"errors": [{"message": "no", "code": "unexpected"}]}), "unknown"),
        (lambda _: web.Response(body=b'{"data": {"a": ["\\ud83d", NaN]}}'), "success"),
        (answer({"errors": [], "data": {"a": None}}), "success"),
    ]
    for n, (step, status) in enumerate(cases):
        upstream.on("/", step)
        assert (await shop.invoke("run", {"n": n})).status == status, n


async def test_a_server_that_is_down_changed_nothing(shop):
    await shop.register_file("g.json", manifest("mutation { a }", f"http://127.0.0.1:{free_port()}"))
    assert (await shop.invoke("run")).status == "system_error"


async def test_the_health_check_asks_a_query(upstream):
    upstream.on("/", Store(), {"ok": True})
    connector = KIND.open(
        load_manifest(manifest("{ a }", upstream.url), "g.json"), Host("shop", off_limits=OffLimits.none())
    )
    assert await connector.check(check_invocation()) is None
    assert (await connector.check(check_invocation())).code == "invalid_result"
    await connector.close()


@pytest.mark.parametrize(
    ("document", "keys", "cause"),
    [
        ("{ a", {}, "Syntax Error.*line 1"),
        ("subscription { a }", {}, "subscriptions"),
        ("query A { a } mutation B { b }", {}, "one query or mutation"),
        ("{ a(b: $c) }", {}, "not defined"),
        ("{ ...F }", {}, "Unknown fragment"),
        ("query ($c: ID!) { a(b: $c) }", {}, r"\$c is not a param"),
        ("{ a }", {"params": ["c"]}, "never be sent"),
        ("mutation { a }", {"effect": "read"}, "no read"),
        pytest.param("{ a" * 3000 + "}" * 3000, {}, "too deeply", id="deep"),
    ],
)
def test_a_document_is_checked_at_registration(document, keys, cause):
    with pytest.raises(InvalidConnector, match=cause):
        load_manifest(manifest(document, **keys), "g.json")
