"""Schedules."""

from tests.console.visitor import signed_in
from tests.support.gateway import action

YEARLY = {
    "name": "yearly",
    "app": "agent",
    "action": "send",
    "cron": "0 9 1 1 *",
    "timezone": "Asia/Shanghai",
}


async def test_a_schedule_is_made_edited_run_and_deleted(shop):
    await shop.register(action("send"))
    admin, own = await signed_in(shop), f"schedules/yearly?tenant={shop.name}"
    params = '{"n": 1, "password": "open-sesame"}'
    page = await admin.do(f"schedules?tenant={shop.name}", "create", **YEARLY, params=params)
    for seen in (page, await admin.open("schedules", tenant=shop.name)):
        assert "-01-01 09:00:00 Asia/Shanghai" in seen.text
        assert "sesame" not in seen.html

    assert (await admin.do(own, "edit")).notice == "Nothing was changed."
    typed = page.form("edit").fields["params"].replace("1", "2")
    assert (await admin.do(own, "edit", params=typed)).notice == "The schedule yearly is changed."
    assert (await admin.submit(page, "edit", cron="0 8 * * *")).status == 409
    assert (await admin.submit(page, "run")).status == 409
    assert "Paused" in (await admin.do(own, "pause")).text
    assert (await admin.do(own, "run")).notice == "One run of yearly is queued."
    await shop.upstream.arrival()
    assert [each.json for each in shop.upstream.received] == [{"n": 2, "password": "open-sesame"}]
    await admin.do(own, "delete")
    assert await shop.admin("GET", "schedules", tenant=shop.name) == []


async def test_each_mistake_stands_beside_its_field_in_the_pages_language(shop):
    await shop.register(
        action("send", input_schema={"type": "object", "properties": {"n": {"type": "integer"}}})
    )
    admin = await signed_in(shop)
    await admin.open("prefer", language="zh")
    page = await admin.open("schedules", tenant=shop.name)
    for field, typed in [
        *[
            (name, "no such")
            for name in ("name", "app", "action", "cron", "timezone", "params", "slot_params")
        ],
        *[
            ("cron", "0 0 31 2 *"),
            ("params", "[]"),
            ("params", '{"n": "x"}'),
            ("slot_params", "{n: tomorow}"),
        ],
    ]:
        refused = await admin.submit(page, "create", **YEARLY | {field: typed})
        assert list(refused.errors) == [field], (typed, refused.problem)
        assert not refused.errors[field].isascii()
        assert refused.form("create").fields[field].strip() == typed


async def test_a_missing_param_is_named(shop):
    schema = {"type": "object", "properties": {"region": {"type": "string"}}, "required": ["region"]}
    await shop.register(action("send", input_schema=schema))
    admin = await signed_in(shop)
    await admin.open("prefer", language="zh")
    refused = await admin.submit(await admin.open("schedules", tenant=shop.name), "create", **YEARLY)
    assert "region" in refused.errors["params"] and "required" not in refused.problem
