"""Search with no model, on a real catalog."""

import asyncio
import random
import statistics
from dataclasses import replace

import pytest

from agent_reach.protocol.replies import Refusal
from agent_reach.tools.search import bm25, finder


@pytest.fixture
async def app(library, tool):
    return await library.register(
        "shop",
        [
            tool("crm.getCustomerURLs", "Links for one account.", capability_tags=["crm.query"]),
            tool("stock_level", "Units on hand in the warehouse.", {"sku": {"type": "string"}}),
            tool("订单.退款", "为已支付的订单办理退款。"),
            tool("crm.sync", "同步ERP里的发票。"),
            tool("ship", "Book a courier.", {"by": {"type": "array", "items": {"enum": ["FedEx", "DHL"]}}}),
            tool("weatherforecast", "Tomorrow at the café."),
            tool(
                "note", "Save a note.", {"operator": {"type": "string"}}, bind={"operator": "caller.user_id"}
            ),
            tool("it", "Raise a helpdesk case for an account."),
        ],
    )


async def test_a_tool_is_found_however_its_words_are_written(library, app):
    expected = {
        "customers": "crm.getCustomerURLs",
        "url": "crm.getCustomerURLs",
        "StockLevel": "stock_level",
        "ＳＫＵ": "stock_level",
        "warehuse": "stock_level",
        "我想退款": "订单.退款",
        "查一下erp": "crm.sync",
        "发票": "crm.sync",
        "dhl": "ship",
        "fedex": "ship",
        "forecast": "weatherforecast",
        "CAFE": "weatherforecast",
        "crm__sync": "crm.sync",
        " it\n": "it",
        "courier \ud83d\x00": "ship",
    }
    assert {query: (await library.names(app, query, 1) or [None])[0] for query in expected} == expected


async def test_only_matches_are_given(library, app):
    for query in ("zebra", "what is the", "?!", "operator"):
        assert await library.names(app, query) == []
    assert len(await library.names(app, "account")) == 2
    assert len(await library.names(app, "account", limit=1)) == 1
    assert await library.names(app, "account", tag="crm.query") == ["crm.getCustomerURLs"]
    assert await library.names(app, "account", tag="other") == []


async def test_an_empty_or_overlong_query_is_refused(library, app):
    for query, cause in ((" \u3000", "empty"), ("a" * (finder.MAX_QUERY + 1), "Shorten")):
        with pytest.raises(Refusal, match=cause):
            await library.names(app, query)


async def test_what_an_app_may_not_call_neither_shows_nor_moves_the_order(library, tool):
    chance = random.Random(4)
    words = ["order", "refund", "invoice", "mail", "stock", "price", "订单", "退款", "customer", "report"]

    def tools(prefix, vocabulary):
        texts = (" ".join(chance.choices(vocabulary, k=chance.randint(1, 12))) for _ in range(40))
        return [tool(f"{prefix}.{n}", text) for n, text in enumerate(texts)]

    granted = tools("open", words)
    alone = await library.register("alone", granted)
    everything = await library.register("mixed", tools("secret", words[:3]) + granted)
    limited = replace(everything, scopes=["open.*"])
    assert await library.names(everything, "secret.1", 1) == ["secret.1"]
    for query in ("secret.1", *(" ".join(chance.sample(words, 3)) for _ in range(50))):
        assert await library.names(limited, query, 40) == await library.names(alone, query, 40)
    assert await library.names(replace(everything, disabled=True), "order") == []


async def test_search_follows_the_catalog_and_reads_each_tool_once(library, tool, monkeypatch):
    read = []
    monkeypatch.setattr(bm25, "params_text", lambda action: read.append(action.name) or "")
    app = await library.register("shop", [tool("mail", "Send a letter.")], "mail")
    assert await asyncio.gather(*(library.names(app, "letter") for _ in range(5))) == [["mail"]] * 5
    await library.register("shop", [tool("fax", "Fax a letter.")], "fax")
    assert sorted(await library.names(app, "letter")) == ["fax", "mail"]
    assert read == ["mail", "fax"]
    for minor in range(1, 8):
        await library.register("shop", [tool(f"post{minor}", "Send a parcel.")], "mail", f"{minor + 1}.0.0")
        assert await library.names(app, "send") == [f"post{minor}"]
    assert await library.names(app, "letter") == ["fax"]
    assert len(library.search._indexes["shop"].rows) <= 4


async def test_the_tenant_that_searched_longest_ago_loses_its_index(library, tool, monkeypatch):
    monkeypatch.setattr(finder, "_MAX_INDEXED", 2)
    library.search = finder.Search(library.search._catalog)
    apps = {name: await library.register(name, [tool(f"{name}1", "Send a letter.")]) for name in "abc"}
    for name in "abacb":
        assert await library.names(apps[name], "letter") == [f"{name}1"]
    assert set(library.search._indexes) == {"c", "b"}


@pytest.mark.parametrize(("name", "least"), [("bfcl-live", 0.91), ("metatool", 0.62), ("acebench-zh", 0.98)])
async def test_recall_on_public_data(library, public_set, name, least):
    tools, queries = public_set(name)
    assert statistics.mean(await library.hits(await library.register(name, tools), queries)) >= least
