"""What every form gets, tried on those of limits, apps and credentials."""

import asyncio

import pytest

from tests.api.world import new_operator
from tests.console.visitor import Visitor, signed_in
from tests.support.gateway import new_tenant

LOOP = {"rate": 5, "window": 3700, "per": ["session"], "action": "mail.*", "locked": False}


async def limits_of(shop):
    return (await shop.admin("GET", f"tenants/{shop.name}/limits"))["limits"]


async def with_limit(shop, token=None):
    await shop.admin("PUT", f"tenants/{shop.name}/limits/loop", LOOP)
    visitor = await signed_in(shop, token)
    return visitor, await visitor.open("limits/loop", tenant=shop.name)


async def test_a_form_sent_many_times_acts_once_and_each_gets_the_first_answer(each_shop):
    shop, visitor = each_shop, await signed_in(each_shop)
    page = await visitor.open("apps", tenant=shop.name)
    twins = [Visitor(shop.http, shop.gateway.admin_url) for _ in range(4)]
    for twin in twins:
        twin.cookies = dict(visitor.cookies)

    answers = await asyncio.gather(*(twin.submit(page, "create", name="twice") for twin in twins))

    assert {answer.status for answer in answers} == {200}
    [key] = {
        word
        for answer in answers
        for word in answer.text.split()
        if word.startswith("ark_") and word[-1].isalnum()
    }
    assert all(key in answer.text for answer in answers)
    assert len(await shop.admin("GET", "audit", tenant=shop.name, subject="twice")) == 1
    again = await visitor.open("apps", tenant=shop.name)
    assert key not in again.html
    assert (await visitor.submit(again, "create", name="twice")).status == 409


async def test_an_edit_keeps_what_it_leaves_alone_and_a_notice_needs_a_change(shop):
    visitor, page = await with_limit(shop)

    same = await visitor.submit(page, "edit")
    edited = await visitor.submit(same, "edit", calls="9")

    assert (same.tone, same.notice) == ("plain", "Nothing was changed.")
    assert (edited.tone, edited.notice) == ("good", f"The limit loop is changed in {shop.name}.")
    assert await limits_of(shop) == {"loop": LOOP | {"rate": 9}}
    assert not (await visitor.open("limits", tenant=shop.name)).notice


async def test_an_outdated_form_is_refused_with_what_changed_and_then_keeps_both_changes(each_shop):
    shop = each_shop
    visitor, page = await with_limit(shop)
    await shop.admin("PUT", f"tenants/{shop.name}/limits/loop", LOOP | {"action": "pay.*"})

    refused = await visitor.submit(page, "edit", calls="9")

    assert (refused.status, refused.errors) == (409, {"action": "It was “mail.*”, and is now “pay.*”."})
    assert await limits_of(shop) == {"loop": LOOP | {"action": "pay.*"}}
    await visitor.submit(refused, "edit")
    assert await limits_of(shop) == {"loop": LOOP | {"action": "pay.*", "rate": 9}}


async def test_of_two_edits_at_once_one_is_refused(each_shop):
    opened = [await with_limit(each_shop) for _ in range(4)]
    sent = (visitor.submit(page, "edit", calls=str(10 + n)) for n, (visitor, page) in enumerate(opened))
    assert sorted(answer.status for answer in await asyncio.gather(*sent)) == [200, 409, 409, 409]


async def test_input_outlives_the_thing_that_it_was_for(shop):
    visitor, page = await with_limit(shop)
    await shop.admin("DELETE", f"tenants/{shop.name}/limits/loop")
    refused = await visitor.submit(page, "edit", action="typed.with.care")
    assert (refused.status, await limits_of(shop)) == (404, {})
    assert "typed.with.care" in refused.problem


async def test_input_outlives_a_session_and_is_not_sent_by_signing_in(shop):
    visitor, page = await with_limit(shop)
    await visitor.request("POST", "/console/sign-out")

    door = await visitor.submit(page, "edit", calls="77")
    mistyped = await visitor.submit(door, None, token="wrong")
    back = await visitor.submit(mistyped, None, token=shop.gateway.admin_token)

    assert "session has ended" in door.problem
    assert (back.form("edit").fields["calls"], back.tone) == ("77", "warn")
    assert shop.gateway.admin_token not in back.html
    assert await limits_of(shop) == {"loop": LOOP}
    await visitor.submit(back, "edit")
    assert await limits_of(shop) == {"loop": LOOP | {"rate": 77}}


async def test_an_older_tab_keeps_its_input_and_can_sign_out(shop):
    operator = await new_operator(shop, "maintainer")
    visitor, old = await with_limit(shop, operator["token"])
    await visitor.request("POST", "/console/sign-out")
    await visitor.sign_in(operator["token"])

    refused = await visitor.submit(old, "edit", calls="77")
    [leave] = [each for each in old.tree.forms if each.action.endswith("sign-out")]
    door = await visitor.request("POST", leave.action, data=dict(leave.form_values()))

    assert (refused.status, refused.form("edit").fields["calls"]) == (403, "77")
    assert (door.status, door.path, await visitor.is_signed_in()) == (200, "/console/sign-in", False)
    assert len(await shop.admin("GET", "audit", actor=operator["name"], change="operator.sign-out")) == 2


async def test_a_form_acts_on_the_tenant_on_screen_or_on_one_that_was_chosen(shop, upstream):
    async with new_tenant(shop.gateway, upstream) as other:
        operator = await new_operator(shop, "maintainer")
        role = {"role": "viewer", "tenants": [other.name]}
        await shop.admin("POST", f"operators/{operator['name']}/grant", role)
        maintainer, admin = await signed_in(shop, operator["token"]), await signed_in(shop)
        typed = {"name": "loop", "calls": "5"}

        viewed = await maintainer.open("limits", tenant=other.name)
        unchosen = await admin.submit(await admin.open("limits"), "create", **typed)
        here = await admin.open("limits", tenant=shop.name)
        elsewhere = await admin.submit(here, "create", tenant=other.name, **typed)

        assert not viewed.tree.xpath("//main//form[@method='post']")
        assert unchosen.errors == {"tenant": "Choose a tenant."}
        assert here.form("create").inputs["tenant"].value_options == [shop.name]
        assert (elsewhere.status, await limits_of(other), await limits_of(shop)) == (409, {}, {})


@pytest.mark.parametrize(
    ("typed", "errors"),
    [
        ({"name": "a b"}, {"name": "最多 128 个字母、数字、点、连字符或下划线，不能有空格。"}),
        ({"calls": "0"}, {"calls": "请输入不小于 1 的数。"}),
        ({"calls": "1.5", "per": "day"}, {"calls": "请输入整数。", "per": "只能使用这里列出的词。"}),
    ],
)
async def test_a_mistake_stands_beside_its_field_in_the_pages_language(shop, typed, errors):
    visitor = await signed_in(shop)
    await visitor.open("prefer", language="zh")
    page = await visitor.open("limits", tenant=shop.name)

    refused = await visitor.submit(page, "create", **{"name": "loop", "calls": "5"} | typed)

    assert (refused.status, refused.errors) == (400, errors)
    assert not [letter for letter in refused.problem if letter.isascii() and letter.isalpha()]
    assert typed.items() <= dict(refused.form("create").fields).items()


async def test_a_secret_is_kept_for_the_next_try_without_being_shown(shop):
    visitor = await signed_in(shop)
    page = await visitor.open("credentials", tenant=shop.name)
    form = next(each for each in page.tree.forms if "value" in each.fields)
    verb, id = form.fields["do"], form.fields["id"]

    refused = await visitor.submit(page, verb, id, name="a b", connectors="*", value="typed-only-once")
    await visitor.submit(refused, verb, id, name="crm")

    assert "typed-only-once" not in refused.html
    assert [each["name"] for each in await shop.admin("GET", "credentials", tenant=shop.name)] == ["crm"]


async def test_a_mistyped_filter_leaves_the_page_and_is_marked(shop):
    page = await (await signed_in(shop)).open("tasks", tenant=shop.name, app="agnet")
    assert list(page.errors) == ["app"]
    assert page.tree.xpath("//input[@name='app']/@value") == ["agnet"]
