"""The pages of tenants, operators, nodes, encryption keys and the audit trail."""

import asyncio

from tests.api.world import new_operator
from tests.console.visitor import signed_in
from tests.support.gateway import new_tenant
from tests.support.tasks import silent_node
from tests.support.upstream import eventually


def token_on(page):
    return page.tree.xpath("//*[@id='token']//pre")[0].text


def offered(page, verb):
    return [each.fields["id"] for each in page.tree.forms if each.fields.get("do") == verb]


async def test_a_tenants_emptied_target_goes_back_to_its_default(shop):
    admin, name = await signed_in(shop), f"0{shop.name}"
    assert name in (await admin.do("tenants", "create", name=name)).notice
    stale = await admin.open(f"tenants/{name}")
    await admin.do(f"tenants/{name}", "set", success_target="99.999", reviews="2")
    assert (await shop.admin("GET", "tenants", q=name))[0]["success_target"] == 0.99999
    assert stale.form("set").fields["success_target"] == "99.5"
    assert "99.999%" in (await admin.open("tenants", q=name)).text
    assert (await admin.submit(stale, "set", sync_p95_target="1")).status == 409

    emptied = await admin.do(f"tenants/{name}", "set", success_target="")

    [tenant] = await shop.admin("GET", "tenants", q=name)
    assert (tenant["success_target"], tenant["reviews"], "default" in emptied.notice) == (0.995, 2, True)
    assert (await admin.submit(emptied, "set", success_target="101")).errors == {
        "success_target": "Enter 100 or less."
    }


async def test_an_operator_is_added_and_rotated_once_and_their_roles_are_edited(shop):
    admin, name = await signed_in(shop), f"0{shop.name}"
    page, typed = await admin.open("operators"), {"name": name, "role": "viewer"}
    mistyped = await admin.submit(page, "create", tenants="absent", **typed)
    assert mistyped.errors == {"tenants": "There is no tenant absent."}

    assert (
        len({token_on(await admin.submit(page, "create", tenants=shop.name, **typed)) for _ in range(2)}) == 1
    )
    page = await admin.do(f"operators/{name}", "grant", role="maintainer", tenants=shop.name)
    [token] = {token_on(await admin.submit(page, "rotate")) for _ in range(2)}

    newcomer = await signed_in(shop, token)
    assert offered(await newcomer.open("apps"), "create")
    await admin.do(f"operators/{name}", "revoke", shop.name)
    assert "no role in any tenant" in (await newcomer.open("apps")).text


async def test_a_lesser_role_is_not_granted_to_an_admin(shop):
    admin, name = await signed_in(shop), (await new_operator(shop, "maintainer"))["name"]
    stale = await admin.open(f"operators/{name}")
    promoted = await admin.submit(stale, "grant", role="admin")

    refused = await admin.submit(stale, "grant", role="viewer", tenants=shop.name)

    assert (offered(promoted, "grant"), refused.status, refused.notice) == ([], 409, "")
    assert (await admin.submit(promoted, "demote")).notice == f"{name} is no longer an admin."


async def test_an_admin_who_rotates_their_own_token_is_shown_it(shop):
    operator = await new_operator(shop, "admin")
    here, elsewhere = [await signed_in(shop, operator["token"]) for _ in range(2)]
    page = await here.open(f"operators/{operator['name']}")

    async def click(after):
        await asyncio.sleep(after)
        return token_on(await here.submit(page, "rotate"))

    [token] = {*await asyncio.gather(*(click(n * 0.004) for n in range(8))), await click(0)}
    assert await (await signed_in(shop, token)).is_signed_in()
    assert (await here.is_signed_in(), await elsewhere.is_signed_in()) == (True, False)


async def test_only_a_silent_node_can_be_retired(shop):
    node, admin = await silent_node(shop), await signed_in(shop)
    page = await admin.open("nodes")
    running = {each["id"] for each in await shop.admin("GET", "nodes") if each["state"] == "running"}
    assert running
    assert not running & set(offered(page, "retire"))

    assert node in (await admin.submit(page, "retire", node)).notice
    assert {each["id"]: each["state"] for each in await shop.admin("GET", "nodes")}[node] == "retired"


async def test_the_audit_trail_pages_and_filters(shop):
    for number in range(50):
        await shop.admin("POST", f"apps/{shop.app['app_id']}/grant", {"scopes": [f"s{number}"]})
    admin = await signed_in(shop)
    first = await admin.open("audit", tenant=shop.name)
    rest = await admin.request("GET", first.tree.xpath("//a[@rel='next']/@href")[0])
    assert ("tenant.create" in first.text, "tenant.create" in rest.text) == (False, True)
    assert len((await admin.open("audit", tenant=shop.name, q="app.cre")).tree.xpath("//tbody/tr")) == 1


async def test_the_last_admin_stays_and_keys_are_rotated_and_retired(own_gateway, upstream):
    async with new_tenant(own_gateway(), upstream) as shop:
        admin = await signed_in(shop)
        assert not (await admin.open("operators/admin")).tree.xpath("//main//form")

        page, before = await admin.open("keys"), await shop.admin("GET", "keys")
        assert not offered(page, "retire")
        assert (await admin.submit(page, "rotate-master")).tone == "plain"
        for verb in ("rotate-signing", "rotate-data"):
            [notice] = {(await admin.submit(page, verb)).notice for _ in range(2)}
        [_, sealing] = (await shop.admin("GET", "keys"))["data_keys"]
        assert sealing["id"] in notice

        earlier = [before[kind][0]["id"] for kind in ("data_keys", "signing_keys")]

        async def both_are_offered():
            return offered(await admin.open("keys"), "retire") == earlier

        await eventually(both_are_offered)
        for key_id in earlier:
            assert (await admin.do("keys", "retire", key_id)).notice == f"The key {key_id} is deleted."
        after = await shop.admin("GET", "keys")
        assert (len(after["data_keys"]), len(after["signing_keys"])) == (1, 1)
