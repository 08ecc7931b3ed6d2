"""The overview and usage pages."""

import re

from tests.console.visitor import signed_in
from tests.support.gateway import action


async def test_targets_are_shown_exactly_and_judged_on_counts(shop):
    rules = {"success_target": 0.99999, "sync_p95_target": 3700, "undelivered_target": 12345678901}
    await shop.admin("PATCH", f"tenants/{shop.name}", rules)
    await shop.register(action("find", "GET"))
    await shop.invoke("find")
    text = (await (await signed_in(shop)).open("", tenant=shop.name)).text
    for target in ("99.999%", "1 h 1 min 40 s", "12,345,678,901"):
        assert f"Target {target} Met" in text
    assert re.search(r"Sync p95 (≤|[\d. ms]+–)[\d.]+ m?s", text)
    assert "0 of 1 calls took longer" in text


async def test_overview_and_usage_agree_after_calls_with_a_wrong_key(shop):
    await shop.register(action("find", "GET"), action("look", "GET"))
    for name in ("find", "look", "look"):
        await shop.invoke(name)
    assert (await shop.invoke("find", app={"api_key": "wrong"})).status == "rejected"
    admin = await signed_in(shop)

    # Other tests' tasks may end meanwhile.
    before, usage, after = [await admin.open(name) for name in ("", "usage", "")]
    calls = [
        int(re.search(r"Calls ([\d,]+) ", each.text)[1].replace(",", "")) for each in (before, usage, after)
    ]
    assert calls == sorted(calls)
    assert "proved no app" in usage.text

    def actions(page):
        return page.tree.xpath("//tbody//a[@class='mono']/text()")

    assert actions(await admin.open("usage", tenant=shop.name, sort="calls")) == ["find", "look"]
    assert actions(await admin.open("usage", tenant=shop.name, q="loo")) == ["look"]
