"""The pages of connectors, their versions and registering."""

import json

import aiohttp
import pytest

from tests.api.world import new_operator
from tests.console.visitor import signed_in
from tests.support.gateway import action, new_tenant
from tests.support.upstream import answer

REGION = {"type": "object", "properties": {"region": {"type": "string"}}, "required": ["region"]}


async def visitor_as(shop, role):
    return await signed_in(shop, (await new_operator(shop, role))["token"])


@pytest.fixture
async def keeper(shop):
    return await visitor_as(shop, "maintainer")


def text_of(shop, version, *actions, **keys):
    manifest = {"kind": "http", "name": "crm", "version": version, "base_url": shop.upstream.url}
    return json.dumps(manifest | {"actions": actions or [action("find", "GET", f"/{version}")]} | keys)


async def release(shop, version, *actions, **options):
    body = {"tenant": shop.name, "filename": "crm.json", "text": text_of(shop, version, *actions)}
    await shop.admin("POST", "connectors", body | options)


def verbs(page):
    return page.tree.xpath("//main//*[@name='do']/@value")


async def follow(visitor, page, label):
    return await visitor.request("GET", page.tree.xpath("//main//a[contains(., $t)]/@href", t=label)[0])


async def test_a_canary_s_card_counts_what_it_rejects(shop, keeper):
    await release(shop, "1.0.0", action("find", "GET"))
    await release(shop, "2.0.0", action("find", "GET", input_schema=REGION), canary_percent=100)
    for params in ({"region": "north"}, {}, {}, {}):
        await shop.invoke("find", params)

    page = await keeper.open("connectors/crm")

    card = " ".join(" ".join(page.tree.xpath("//*[@aria-label='Canary']//text()")).split())
    assert "Success rate 25%" in card and "rejected 3 of its 4 calls" in card
    assert "25%" in (await keeper.open("connectors")).text


async def test_a_canary_whose_system_refuses_its_calls_does_not_pass_for_good(shop, keeper):
    shop.upstream.on("/1.1.0", answer(status=400))
    await release(shop, "1.0.0")
    await release(shop, "1.1.0", canary_percent=100)
    await shop.invoke("find")

    assert "Only 0 of its 1 calls succeeded" in (await keeper.open("connectors/crm")).text


async def test_a_reviewer_finds_a_version_and_sees_what_it_will_send(shop, keeper):
    await release(shop, "1.0.0", action("open", "POST", "/tickets"))
    await shop.admin("PATCH", f"tenants/{shop.name}", {"reviews": 2})
    text = text_of(shop, "1.0.1", action("open", "DELETE", "/all-tickets"))
    assert "Approvals needed: 2" in (await keeper.do("register", "register", text=text)).text
    assert verbs(await keeper.open("connectors/crm/diff")) == ["reject"]
    assert "crm" not in (await keeper.open("connectors", state="awaits_you")).text

    first, second = await visitor_as(shop, "maintainer"), await visitor_as(shop, "maintainer")
    overview = await first.open("")
    assert "Versions to review 1" in overview.text and "Versions to review 0" in (await keeper.open("")).text
    listed = await follow(first, overview, "Versions to review")
    review = await follow(first, listed, "Awaits your review 1.0.1")

    assert 'Acts differently request.method "POST" → "DELETE"' in review.text
    assert '"/tickets" → "/all-tickets"' in review.text and "Compatible" not in review.text
    assert "/all-tickets" in (await follow(first, review, "Manifest of 1.0.1")).text
    assert "/all-tickets" not in (await follow(first, review, "Manifest of 1.0.0")).text
    assert verbs(await first.open("connectors/crm/diff", old="1.0.1", new="1.0.1")) == []
    assert (
        await first.submit(review, "approve")
    ).notice == "You approved crm 1.0.1. Approvals still needed: 1."
    assert verbs(await first.open("connectors/crm/diff")) == ["reject"]
    assert "is now the stable version" in (await second.do("connectors/crm/diff", "approve")).notice


async def test_a_diff_runs_forwards_says_each_thing_once_and_pages(shop, keeper):
    await release(shop, "1.0.0", action("find"))
    await release(shop, "2.0.0", action("find", input_schema=REGION))
    await release(shop, "2.1.0", action("find", input_schema=REGION), *(action(f"a{n}") for n in range(51)))

    page = await keeper.open("connectors/crm/diff", new="2.0.0")
    assert "1.0.0 → 2.0.0" in page.text and "Breaking" in page.text and "Compatible" not in page.text
    assert "∅ → 1.0.0" in (await keeper.open("connectors/crm/diff", new="1.0.0")).text
    page = await keeper.open("connectors/crm/diff")
    assert "100 of the 102 changes" in page.text and "a50" in (await follow(keeper, page, "Next")).text


async def test_a_stale_page_moves_no_other_version(shop, keeper):
    await release(shop, "1.0.0")
    await release(shop, "1.1.0", canary_percent=5)
    stale = await keeper.open("connectors/crm")
    await release(shop, "1.2.0", canary_percent=5)
    await shop.admin("PATCH", f"tenants/{shop.name}", {"reviews": 1})
    await release(shop, "1.3.0")
    review = await keeper.open("connectors/crm/diff")
    await release(shop, "1.4.0")

    for page, verb in ((stale, "promote"), (stale, "rollback"), (stale, "canary"), (review, "approve")):
        assert (await keeper.submit(page, verb)).status == 409

    assert (await keeper.do("connectors/crm", "promote")).notice == "crm 1.2.0 is now the stable version."
    assert "1.2.0 is withdrawn, and 1.0.0 is" in (await keeper.do("connectors/crm", "rollback")).notice
    assert "rollback" not in verbs(await keeper.open("connectors/crm"))


async def test_a_canary_s_share_is_edited_in_place(shop, keeper):
    await release(shop, "1.0.0")
    await release(shop, "1.1.0", canary_percent=5, canary_apps=["agent"])
    page = await keeper.open("connectors/crm")

    assert (await keeper.submit(page, "canary", percent="101")).errors == {"percent": "Enter 100 or less."}
    assert list((await keeper.submit(page, "canary", apps="nobody")).errors) == ["apps"]
    assert (await keeper.submit(page, "canary")).notice == "Nothing was changed."
    assert "now goes to 12.5% of sessions" in (await keeper.submit(page, "canary", percent="12.5")).notice
    rollout = (await shop.admin("GET", "connectors/crm", tenant=shop.name))["canary"]["rollout"]
    assert rollout == {"percent": 12.5, "app_ids": [shop.app["app_id"]], "tenants": []}
    assert (await keeper.submit(page, "canary", percent="50")).status == 409


async def test_no_control_is_offered_that_can_only_fail(shop, keeper):
    await release(shop, "1.0.0")
    await release(shop, "1.1.0", canary_percent=5)
    viewer, admin = await visitor_as(shop, "viewer"), await signed_in(shop)
    page = await viewer.open("connectors/crm")
    assert (verbs(page), "Try a call" in page.text, verbs(await viewer.open("register"))) == ([], False, [])
    assert "share" not in verbs(await keeper.open("connectors/crm"))
    assert "allow_new_origin" not in (await keeper.open("register")).html

    async with new_tenant(shop.gateway, shop.upstream) as other:
        own = f"connectors/crm?tenant={shop.name}"
        assert f"shared with {other.name}" in (await admin.do(own, "share", receiver=other.name)).notice
        assert verbs(await admin.open("connectors/crm", tenant=other.name)) == ["doctor"]
        assert "no longer shared" in (await admin.do(own, "unshare", other.name)).notice
    assert "crm is disabled" in (await keeper.do("connectors/crm", "disable")).notice
    assert "Try a call" not in (await keeper.open("connectors/crm")).text
    assert "crm is enabled" in (await keeper.do("connectors/crm", "enable")).notice


async def test_a_refused_file_is_explained_beside_its_field(shop):
    bearer, admin = {"auth": {"type": "bearer", "credential": "key"}}, await signed_in(shop)
    path, first = f"register?tenant={shop.name}", text_of(shop, "1.0.0", **bearer)
    assert "crm 1.0.0" in (await admin.do(path, "register", text=first)).notice
    assert (await admin.do(path, "register", text=first)).notice == "Nothing was changed."
    page = await admin.open(path)

    for typed, field, said in (
        ({"text": text_of(shop, "1.0.0")}, "text", "a new version"),
        ({"text": text_of(shop, "1.1.0", action("other"))}, "text", "would break callers"),
        (
            {"text": text_of(shop, "1.1.0", base_url="http://127.0.0.1:9", **bearer)},
            "allow_new_origin",
            ":9,",
        ),
        ({"text": text_of(shop, "1.1.0"), "canary_apps": "nobody"}, "canary_apps", "no such app"),
        ({"text": "kind: ["}, "text", "cannot be used"),
    ):
        refused = await admin.submit(page, "register", **typed)
        assert said in refused.errors[field] and "--" not in refused.problem
        assert refused.form("register").fields["text"].strip() == typed["text"]


async def test_an_uploaded_openapi_document_is_imported_reviewed_and_promoted(shop, keeper):
    operation = {
        "operationId": "list",
        "summary": "List the pets.",
        "responses": {"200": {"description": "Pets."}},
    }
    document = {
        "openapi": "3.0.0",
        "info": {"title": "Pets", "version": "1.0.0"},
        "paths": {"/pets": {"get": operation}},
    }
    form = (await keeper.open("register")).form("import")
    upload = aiohttp.FormData(dict(form.form_values()) | {"name": "pets", "base_url": shop.upstream.url})
    upload.add_field("file", json.dumps(document).encode("utf-16"), filename="宠物.json")
    draft = await keeper.request("POST", form.action, data=upload)
    assert "is registered" in (await keeper.submit(draft, "register")).text
    assert (await shop.invoke("pets.list")).ok

    await shop.admin("PATCH", f"tenants/{shop.name}", {"reviews": 1})
    text = draft.form("register").fields["text"].replace("1.0.0", "1.1.0").replace("the pets", "all pets")
    assert "Compatible" in (await keeper.submit(draft, "register", text=text, compare="on")).text
    await keeper.submit(draft, "register", text=text, canary_percent="10")
    await (await signed_in(shop)).do(f"connectors/pets/diff?tenant={shop.name}", "approve")
    assert (await keeper.submit(await keeper.open("connectors/pets"), "promote", id="1.0.9")).status == 409
    await keeper.do("connectors/pets", "promote")
    assert "Connected to" in (await keeper.do("connectors/pets", "doctor")).text
    assert (await shop.invoke("pets.list")).version == "1.1.0"


async def test_a_guard_that_a_canary_loses_is_told_wherever_it_matters(shop, keeper):
    await release(shop, "1.0.0", action("pay", approval=True), action("find", "GET"), action("same"))
    await release(
        shop, "1.1.0", action("pay"), action("find", "GET", "/v2"), action("same"), canary_percent=5
    )

    page = await keeper.open("connectors/crm")
    assert "Contract 1.0.0 Stable" in page.text
    marks = page.tree.xpath("//tbody//a[contains(@class, 'badge')]/text()")
    assert marks == ["Weaker in the canary: approval", "Differs in the canary"]
    assert page.form("promote").get("data-confirm").endswith("loosens guards: pay (approval)")
    [row] = (await keeper.open("connectors/crm/diff", q="pay")).tree.xpath("//tbody/tr")
    assert "Weaker guard" in row.text_content() and not row.find_class("good")


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ({"approval": True}, {"approval": {"when": "params.region == 'north'"}}, ["approval"]),
        ({"approval": {"when": "params.region == 'north'"}}, {"approval": True}, []),
        ({"approval": {"expires_after": 60}}, {}, ["approval"]),
        ({}, {"approval": True}, []),
        ({"bind": {"region": "caller.user_id"}}, {}, ["bind"]),
        ({}, {"duplicate_window": 0}, ["duplicate_window"]),
        ({}, {"effect": "read"}, ["effect"]),
        ({"required_scopes": ["a", "b"]}, {"required_scopes": ["a"]}, ["required_scopes"]),
    ],
)
async def test_a_change_names_the_guard_that_it_weakens(shop, old, new, lost):
    for version, keys in (("1.0.0", old), ("2.0.0", new)):
        await release(shop, version, action("pay", input_schema=REGION, **keys))
    [report] = (await shop.admin("GET", "connectors/crm/diff", tenant=shop.name))["connectors"]
    assert [each["lost_guard"] for each in report["changes"] if each["lost_guard"]] == lost


async def test_a_review_is_not_approved_behind_a_filter(shop, keeper):
    await release(shop, "1.0.0", action("find"))
    await shop.admin("PATCH", f"tenants/{shop.name}", {"reviews": 1})
    await release(shop, "1.1.0", action("find"), *(action(f"a{n}") for n in range(51)))

    page = await keeper.open("connectors/crm/diff", q="zzz")
    assert verbs(page) == ["reject"]
    page = await follow(keeper, page, "clear the filter")
    assert page.form("approve").get("data-confirm").endswith("Changes on other pages: 2.")


async def test_changes_of_contract_are_told_in_the_pages_language(shop, keeper):
    def schema(*required, **properties):
        return {"type": "object", "properties": properties, "required": required}

    text, whole = {"type": "string"}, {"type": "integer"}
    before = schema(n=whole, gone=text, low=whole, kind=text, typed=text, shape=text)
    after = schema(
        "n",
        n=whole,
        new=text,
        low=whole | {"minimum": 1},
        kind=text | {"enum": ["a"]},
        typed=whole,
        shape=text | {"pattern": "a{2}"},
    )
    old = action("find", "GET", input_schema=before, output_schema=schema("x", x=text, y=text))
    new = action("find", input_schema=after, output_schema=schema(x=text, z=text), required_scopes=["s"])
    await release(shop, "1.0.0", old, action("old"))
    await release(shop, "2.0.0", new)
    [report] = (await shop.admin("GET", "connectors/crm/diff", tenant=shop.name))["connectors"]
    told = [each["message"] for each in report["changes"] if each["kind"] not in ("edited", "effect_changed")]

    english = (await keeper.open("connectors/crm/diff")).text
    await keeper.open("prefer", language="zh")
    chinese = (await keeper.open("connectors/crm/diff")).text
    assert len(told) == 12 and "输入 n 现在是必填项" in chinese
    assert [each for each in told if each not in english or each in chinese] == []
