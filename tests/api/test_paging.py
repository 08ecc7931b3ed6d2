"""Every list pages, is searched and is sorted in the same way."""

import base64
import json
import random
from functools import partial
from typing import get_origin
from urllib.parse import urljoin

import pytest
from sqlalchemy import delete, insert, select

from agent_reach.api.admin.operations import all_operations
from agent_reach.api.admin.paging import Page, Paging, page_of_list, page_of_table
from agent_reach.protocol.replies import Refusal
from agent_reach.store.tables import nonce
from tests.support.gateway import AdminRefused, action
from tests.support.upstream import eventually, hang_up

LISTS = [each for each in all_operations() if get_origin(each.signature.return_annotation) is Page]


def cursor(*held):
    return base64.urlsafe_b64encode(json.dumps(held).encode()).decode()


async def pages(shop, path):
    """Each page's entries and its total, by following `Link`."""
    url, found = f"{shop.gateway.admin_url}/admin/v1/{path}", []
    while url:
        async with shop.http.get(url, headers={"Authorization": f"Bearer {shop.gateway.admin_token}"}) as got:
            assert got.status == 200, await got.text()
            found.append((await got.json(), got.headers.get("X-Total-Count")))
            link = got.headers.get("Link")
        assert link is None or (link.startswith("<?") and link.endswith('>; rel="next"'))
        url = link and urljoin(url, link[1:].partition(">")[0])
    return found


@pytest.mark.parametrize("sort", ["expires_at", "-expires_at", "name", "-name"])
async def test_what_stays_is_given_once_while_others_come_and_go(database, sort):
    chance, numbers = random.Random(sort), iter(random.Random(1).sample(range(1000), 1000))
    rows = {}

    async def churn(arriving, leaving):
        new = [
            {"name": f"{next(numbers):03}", "expires_at": chance.randrange(5) / 3} for _ in range(arriving)
        ]
        gone = chance.sample(sorted(rows), leaving)
        await database.transact(lambda tx: tx.change(insert(nonce), new))
        await database.transact(lambda tx: tx.change(delete(nonce).where(nonce.c.name.in_(gone))))
        rows.update({row["name"]: row for row in new})
        for name in gone:
            del rows[name]

    async def in_memory(paging):
        return page_of_list(rows.values(), paging, lambda row: (row["name"],))

    orders = {"expires_at": [nonce.c.expires_at, nonce.c.name], "name": [nonce.c.name]}
    in_table = partial(page_of_table, database, select(nonce), orders=orders, names=[], count=True)
    await churn(40, 0)
    for page_of in (in_memory, in_table):
        at_first, seen, after = set(rows), [], None
        while True:
            page = await page_of(Paging(limit=7, sort=sort, after=after))
            assert page.total == len(rows)
            seen += [(row[sort.lstrip("-")], row["name"]) for row in page.items]
            if not (after := page.next):
                break
            await churn(3, 3)
        assert seen == sorted(set(seen), reverse=sort.startswith("-"))
        assert {name for _, name in seen} >= at_first & set(rows)


def test_entries_without_a_value_come_last_and_a_long_one_makes_a_short_cursor():
    items = [{"name": "a", "host": None}, {"name": "b", "host": "Z" * 5000}, {"name": "c", "host": "y"}]
    page = partial(page_of_list, items, order=lambda each: (each["name"],))
    assert [each["name"] for each in page(Paging(sort="host")).items] == ["c", "b", "a"]
    assert [each["name"] for each in page(Paging(sort="-host")).items] == ["b", "c", "a"]
    assert len(page(Paging(sort="-host", limit=1)).next) < 200
    with pytest.raises(Refusal, match="in this order"):
        page(Paging(sort="host", after=page(Paging(sort="-host", limit=1)).next))


def test_every_list_is_paged():
    named = {each.name for each in all_operations() if each.name.endswith(".list")}
    assert named - {each.name for each in LISTS} == {"key.list"}


async def test_a_bad_sort_or_cursor_is_refused_by_every_list(each_shop):
    places = ([], [None], [1e400], [True, 1], ["\0"], ["\ud800"], [10**30, "a"], [[1]])
    sorts = ("", "expires_at", "-created_at", "-first_at", "-ended_at")
    for each in LISTS:
        get = partial(each_shop.admin, "GET", each.path[1:].format(app=each_shop.app["app_id"]))
        for query, said in (({"sort": "-colour"}, "Sort by"), ({"after": "页 1"}, "first page")):
            with pytest.raises(AdminRefused, match=said):
                await get(**query)
        if each.name in ("app.list", "approval.list", "task.list", "trace.list"):
            for after in (cursor(sort, place) for sort in sorts for place in places):
                try:
                    await get(after=after)
                except AdminRefused as refused:
                    assert "first page" in str(refused)


async def test_the_routes_give_the_whole_list_by_link_in_both_directions(each_shop):
    shop, tenant = each_shop, f"tenant={each_shop.name}"
    await shop.register(action("pay", approval=True), action("re_fund", approval=True))
    other = await shop.new_app("*", name="Other")
    for number in range(5):
        await shop.invoke("re_fund" if number < 2 else "pay", {"n": number}, app=None if number else other)
    await shop.admin("GET", "traces", limit=1)

    for path, time, total in (
        ("approvals", "expires_at", "5"),
        ("tasks", "-created_at", None),
        ("audit", "-created_at", None),
        ("apps", "name", "2"),
    ):
        whole = await shop.admin("GET", path, tenant=shop.name, sort=time)
        for sort, expected in ((time, whole), (f"-{time}".replace("--", ""), whole[::-1])):
            found = await pages(shop, f"{path}?{tenant}&limit=1&sort={sort}")
            assert found == [([entry], total) for entry in expected]

    async def count(query):
        return (await pages(shop, f"{query}&{tenant}&limit=1"))[0][1]

    assert await count("tasks?state=AWAITING_APPROVAL") == "5"
    assert await count("approvals?action=pay") == "3"
    assert await count("approvals?app=Other") == await count("apps?q=oTH") == "1"
    assert await count("approvals?q=_") == await count("approvals?q=FUND") == "2"
    assert await count("approvals?q=%25") == "0"

    async def traced():
        return len(await shop.admin("GET", "traces", tenant=shop.name)) >= 5

    await eventually(traced)
    newest = await shop.admin("GET", "traces", tenant=shop.name, q="FUND")
    assert {each["action"] for each in newest} == {"re_fund"}
    found = await pages(shop, f"traces?{tenant}&q=FUND&limit=1&sort=ended_at")
    assert [each["id"] for [each], _ in found] == [each["id"] for each in reversed(newest)]


async def test_an_open_alert_behind_many_others_is_found_and_counted(shop):
    await shop.register(action("pay"), action("ask", approval=True))
    shop.upstream.on("/pay", hang_up)
    assert (await shop.invoke("pay")).status == "unknown"
    for number in range(3):
        await shop.invoke("ask", {"n": number})
    everything = await shop.admin("GET", "alerts", tenant=shop.name)
    assert (await pages(shop, f"alerts?tenant={shop.name}&limit=1"))[0] == (
        everything[:1],
        str(len(everything)),
    )
    assert everything[0]["kind"] != "unknown_write"
    [([found], total)] = await pages(shop, f"alerts?tenant={shop.name}&limit=1&kind=unknown_write")
    assert (found["kind"], total) == ("unknown_write", "1")
