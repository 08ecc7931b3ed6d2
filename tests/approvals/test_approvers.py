"""Approvers who are not operators, and calls that need several people."""

import asyncio
import secrets
from functools import partial

import pytest
from msgspec.structs import replace

from agent_reach.approvals.voters import Vote, Voter, may_give, missing, own_vote
from agent_reach.identity.users import user_of
from agent_reach.ledger.task import AGENT, Call, RequiredApproval
from agent_reach.protocol.requests import Metadata
from tests.api.world import new_operator, send
from tests.approvals.people import People, link, shown, vote
from tests.connectors.stored_files import sending, upload
from tests.console.visitor import signed_in
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.idp import idp_server
from tests.support.upstream import answer, eventually
from tests.workflows.flows import end_of, flow, open_shop, paths, step

FINANCE = {"approvers": ["group:finance"]}


def as_operator(shop, operator, verb, held):
    url = f"{shop.gateway.admin_url}/admin/v1/approvals/{held.task_id}/{verb}"
    return send(shop, operator["token"], "POST", url)


async def test_only_an_approver_decides_and_only_by_the_form(shop, people):
    await shop.register(action("pay", approval=FINANCE | {"when": "params.amount > `100`"}))
    ann, stranger = await people.new("finance"), await people.new("sales")
    held = await shop.invoke("pay", {"amount": 500, "to": "\u202e<b>"}, reason="Overdue\u200b.", user_id="bo")
    following = await shop.invoke("pay", {"amount": 9000})
    assert "group:finance" in held.warnings[0] and "url" not in held.meta["approval"]

    page = await ann.open(link(shop, held))
    for text in ("bo (unproven)", r"Overdue\u200b.", r"\u202e<b>", "params.amount > `100`", "0 / 1"):
        assert text in page.text
    refused, absent = await stranger.open(link(shop, held)), await stranger.open(link(shop, held) + "0")
    assert (refused.status, refused.text) == (404, absent.text)
    own_form = {
        "csrf": refused.tree.xpath("//input[@name='csrf']/@value")[0],
        "attempt": "1",
        "verdict": "approve",
    }
    assert (await stranger.open(link(shop, held), "POST", data=own_form)).status == 404
    assert (await ann.press(page, "Approve", csrf="forged")).status == 403
    for verb in ("approve", "reject"):
        with pytest.raises(AdminRefused, match="only by its approvers"):
            await shop.admin("POST", f"approvals/{held.task_id}/{verb}")
    card = await (await signed_in(shop)).open("approvals", tenant=shop.name)
    assert link(shop, held) in card.text and not card.tree.xpath("//button[@name='verdict']")
    assert paths(shop) == []

    for after in await asyncio.gather(*[ann.press(page, "Approve", reason="Checked.") for _ in range(2)]):
        assert "You approved this call." in after.text and not after.tree.xpath("//button[@name='verdict']")
    assert (await end_of(shop, held))["status"] == "success"
    assert paths(shop) == ["pay"]
    name = f"Name {ann.login} ({ann.login}@example.com)"
    [entry] = await shop.admin("GET", "audit", tenant=shop.name, change="approval.approve")
    [check] = (await shown(shop, held))["checks"]
    assert (entry["after"]["approver"], check["approver"], check["reason"]) == (name, name, "Checked.")
    assert (await shop.admin("POST", f"tasks/{following.task_id}/cancel"))["state"] == "CANCELLED"


async def test_the_page_says_what_the_action_does_and_hides_nothing_in_its_params(shop, people):
    await shop.register(action("mail", approval=FINANCE, description="Sends a mail to customers."))
    hidden = "".join(chr(0xE0000 + ord(each)) for each in "pin") + "\u200d\u200c\u200d\x1b"
    params = {"to": ["a@example.com", "b@example.com"], "text": f'Dear "all",\nhello{hidden}', "cc\u202e": ""}
    held = await shop.invoke("mail", params | {"copies": 2, "more": {"urgent": True}})
    page = await (await people.new("finance")).open(link(shop, held))
    assert not set(hidden + "\u202e") & set(page.body.decode())
    for text in ("Sends a mail to customers.", r'text Dear "all", hello\udb40', r'cc\u202e ""', "copies 2"):
        assert text in page.text
    assert page.tree.xpath("//dd//li/text()") == params["to"] and '"urgent": true' in page.text


async def test_two_are_needed_however_many_click_at_once(each_shop, idp):
    shop = each_shop
    await idp.trust(shop)
    await shop.register(action("pay", approval=FINANCE | {"count": 2}))
    held = await shop.invoke("pay")
    async with People(shop, idp) as people:
        everyone = [await people.new("finance") for _ in range(4)]
        pages = [await each.open(link(shop, held)) for each in everyone]
        await asyncio.gather(*[everyone[0].press(pages[0], "Approve") for _ in range(4)])
        [progress] = (await shown(shop, held))["approvals"]
        assert (len(progress["approved_by"]), paths(shop)) == (1, [])
        after = await asyncio.gather(*[everyone[n].press(pages[n], "Approve") for n in (1, 2, 3)])
    assert sorted(each.status for each in after) == [200, 409, 409]
    assert (await end_of(shop, held))["status"] == "success"
    assert (len((await shown(shop, held))["checks"]), paths(shop)) == (2, ["pay"])


async def test_a_vote_covers_one_attempt_and_one_rejection_ends_it(shop, people):
    shop.upstream.on("/pay", answer({}, 503))
    await shop.register(action("pay", approval=FINANCE | {"count": 2}, no_effect=[503]), retry={"max": 0})
    ann, bob = await people.new("finance"), await people.new("finance")
    held = await shop.invoke("pay", idempotency_key="k")
    old = await ann.open(link(shop, held))
    await ann.press(old, "Approve")
    await vote(bob, shop, held)
    assert (await end_of(shop, held))["status"] == "system_error"

    await shop.invoke("pay", idempotency_key="k")
    assert "anew" in (await ann.press(old, "Approve")).text
    assert (await shown(shop, held))["approvals"][0]["approved_by"] == []
    assert "awaits somebody else" in (await vote(bob, shop, held)).text
    assert "You rejected" in (await vote(ann, shop, held, "Reject", reason="Too much")).text
    assert "Too much" in (await end_of(shop, held))["error"]["message"]
    assert paths(shop) == ["pay"]


async def test_the_caller_confirms_their_own_call_only_where_listed(shop, people):
    own = {"approvers": ["caller"]}
    await open_shop(shop, action("pay", approval=FINANCE), b={"approval": own})
    await flow(shop, step("a"), step("b"))
    app, ann, bob = (
        await shop.new_app("*", idp="company"),
        await people.new("finance"),
        await people.new("finance"),
    )
    hers = {"app": app, "headers": await people.proof(ann)}
    for held in (
        await shop.invoke("pay", **hers),
        await shop.invoke("pay", user_id=f"{ann.login}@EXAMPLE.com"),
    ):
        assert (await ann.open(link(shop, held))).status == 404
    assert "Nothing awaits" in (await ann.open(f"{shop.gateway.url}/me/approvals")).text

    run = await shop.invoke("flow", wait=0.5, reason="To ship.", **hers)
    while not run.meta:
        run = type(run).from_dict(
            (await shop.request("GET", f"/v1/tasks/{run.task_id}", **hers))[1]["result"]
        )
    url = run.meta["approval"]["url"]
    assert url in run.warnings[0] and (await bob.open(url)).status == 404
    assert url in (await ann.open(f"{shop.gateway.url}/me")).tree.xpath("//a/@href")
    page = await ann.open(url)
    assert "Its workflow" in page.text and "To ship." in page.text and "/tasks/" not in page.body.decode()
    await ann.press(page, "Approve")
    await shop.upstream.arrival(path="/b")


async def test_a_call_that_nobody_could_approve_is_refused_with_the_fix(shop, idp):
    rules = {"pay": FINANCE, "own": {"approvers": ["caller"]}, "lead": {"approvers": ["Lead@example.com"]}}
    await shop.register(*[action(name, approval=rule) for name, rule in rules.items()])

    async def fix(name, **more):
        reply = await shop.invoke(name, **more)
        assert (reply.error.code, reply.task_id) == ("forbidden", None)
        return reply.error.message

    assert "idp set" in await fix("pay")
    await idp.trust(shop)
    assert "user_token" in await fix("own", user_id="ann")
    assert "user_token" in await fix("own", user_id="ann", app=await shop.new_app("*", vouch_for_users=True))
    assert "too few" in await fix("lead", user_id="lead@example.com")


async def test_one_idp_speaks_for_the_approvers_and_the_caller_signs_in_at_their_own(shop, people):
    both = {"approvers": ["group:finance", "caller"], "idp": "company", "count": 2}
    await shop.register(action("pay", approval=FINANCE), action("both", approval=both))
    with idp_server() as partner:
        await partner.trust(shop, "partner")
        assert "approval.idp" in (await shop.invoke("pay")).error.message
        async with People(shop, partner) as guests:
            guest, pretender, ann = (
                await guests.new(),
                await guests.new("finance"),
                await people.new("finance"),
            )
            app = await shop.new_app("*", idp="partner")
            held = await shop.invoke("both", app=app, headers=await guests.proof(guest))

            async def opened(person, at):
                choice = await person.open(link(shop, held))
                return await person.open(choice.tree.xpath(f"//a[text()='{at}']/@href")[0])

            assert (await opened(pretender, "partner")).status == 404
            await guest.press(await opened(guest, "partner"), "Approve")
            await ann.press(await opened(ann, "company"), "Approve")
    await shop.upstream.arrival(path="/both")


async def test_an_approver_opens_files_and_masked_values_while_it_is_held(shop, people):
    spec = sending(approval=FINANCE)
    spec["input_schema"]["properties"]["password"] = {"type": "string"}
    spec["request"]["query"] = {"password": "params.password"}
    await shop.register(spec)
    held = await shop.invoke("doc.send", {"doc": await upload(shop, b"Q3", "a.html"), "password": "hunter22"})
    ann, stranger = await people.new("finance"), await people.new()
    page = await ann.open(link(shop, held))
    [file] = page.tree.xpath("//a[text()='a.html']/@href")
    got = await ann.open(file)
    assert (got.body, got.headers["Content-Disposition"][:10]) == (b"Q3", "attachment")
    assert (await stranger.open(file)).status == 404
    assert (
        "hunter22" not in page.text and "hunter22" in (await ann.press(page, "Reveal the masked values")).text
    )
    assert (await as_operator(shop, await new_operator(shop, "approver"), "reveal", held)).status == 403
    changes = {each["change"] for each in await shop.admin("GET", "audit", tenant=shop.name)}
    assert changes >= {"approval.download", "approval.reveal"}
    await ann.press(page, "Approve")
    assert (await ann.open(file)).status == 404


async def test_a_list_pages_what_awaits_a_person_and_keeps_what_they_decided(shop, people):
    other = {"approvers": ["group:legal"]}
    await shop.register(action("pay", approval=FINANCE | {"count": 2}), action("sign", approval=other))
    held = [await shop.invoke("pay", {"n": n}) for n in range(23)]
    await shop.invoke("sign")
    ann = await people.new("finance")
    await vote(ann, shop, held[0])
    await shop.admin("POST", f"tasks/{held[1].task_id}/cancel")

    first = await ann.open(f"{shop.gateway.url}/me")
    second = await ann.open(first.tree.xpath("//a[text()='More that await you']/@href")[0])
    waiting = [url for page in (first, second) for url in page.tree.xpath("//p[br]/a[@class='mono']/@href")]
    assert sorted(waiting) == sorted(link(shop, each) for each in held[2:])
    assert "What you decided pay Approved" in first.text
    assert "你的决定" in (await ann.open(first.url, headers={"Accept-Language": "zh"})).text


async def test_two_operators_are_needed_and_a_disabled_one_does_not_count(shop):
    await shop.register(action("pay", approval={"count": 2}))
    held = await shop.invoke("pay")
    one, two, three = [await new_operator(shop, "approver") for _ in range(3)]
    assert [(await as_operator(shop, one, "approve", held)).status for _ in range(2)] == [200, 409]
    await shop.admin("POST", f"operators/{one['name']}/disable")

    console = await signed_in(shop, two["token"])
    after = await console.submit(await console.open(""), "decide", verdict="approve")
    assert after.notice == "You approved pay for agent. It awaits somebody else."
    assert after.tree.xpath("//button[@name='verdict']/@value") == ["reject"]
    await shop.admin("POST", f"operators/{one['name']}/enable")
    assert (await shown(shop, held))["approvals"][0]["approved_by"] == [two["name"]]

    await as_operator(shop, three, "approve", held)
    assert (await end_of(shop, held))["status"] == "success"


def person(sub, issuer="staff", email=None, groups=("finance",)):
    return user_of("t", issuer, sub, email, None, groups)


def call_needing(*required, user=None, user_id=None, app="x"):
    return Call("x", {}, AGENT, app, "async", Metadata(user_id=user_id), user=user, approvals=required)


OF_FINANCE = RequiredApproval("x", approvers=("group:finance", "lead@x.com"), issuer="staff")


@pytest.mark.parametrize(
    ("asker", "voter", "may"),
    [
        ({}, person("a"), True),
        ({}, person("a", email="LEAD@x.com", groups=()), True),
        ({}, person("lead@x.com", groups=()), False),
        ({}, person("a", "partner", "lead@x.com"), False),
        ({"user": person("a")}, person("a"), False),
        ({"user": person("z", "partner", "A@x.com")}, person("a", email="a@x.com"), False),
        ({"user": person("a", "some app")}, person("a"), False),
        ({"user_id": "a"}, person("a"), False),
        ({"app": "operator:a@x.com"}, person("a", email="a@x.com"), False),
    ],
)
def test_who_is_among_the_approvers(asker, voter, may):
    assert bool(may_give(call_needing(OF_FINANCE, **asker), Voter.of(voter))) == may


def test_every_required_approval_must_be_given_by_its_own_people():
    ann = person("a", email="a@x.com", groups=())
    rules = (
        replace(OF_FINANCE, count=2),
        RequiredApproval("own", approvers=("caller",)),
        RequiredApproval("ops"),
    )
    call, cast = call_needing(*rules, user=ann), []
    for voter, left in [
        (Voter.of(ann), [2, 0, 1]),
        (Voter.of(person("b")), [1, 0, 1]),
        (Voter.operator("o"), [1, 0, 0]),
        (Voter.of(person("c")), [0, 0, 0]),
    ]:
        cast.append(Vote(voter.key, voter.name, voter.email, True, may_give(call, voter), None, 0))
        assert missing(call, cast) == left
    assert own_vote(cast, Voter.of(person("other", email="A@x.com"))) is cast[0]


async def test_the_vote_of_a_user_since_disabled_does_not_count(shop, people):
    await shop.register(action("pay", approval=FINANCE | {"count": 2}))
    held, ann, bob = await shop.invoke("pay"), await people.new("finance"), await people.new("finance")
    await vote(ann, shop, held)
    await shop.admin("POST", f"users/{ann.login}/disable", tenant=shop.name)
    assert (await ann.open(link(shop, held))).status == 403
    assert "awaits somebody else" in (await vote(bob, shop, held)).text

    await shop.admin("POST", f"users/{ann.login}/enable", tenant=shop.name)
    assert (await shown(shop, held))["state"] == "AWAITING_APPROVAL"
    await vote(ann, shop, held)
    assert (await end_of(shop, held))["status"] == "success"


@pytest.mark.parametrize("database_env", ["postgres"], indirect=True)
async def test_votes_on_two_nodes_are_counted_exactly(own_gateway, database_env, upstream):
    env = database_env | {"AGENT_REACH_ADMIN_TOKEN": secrets.token_hex(24)}
    nodes = [own_gateway(env=env) for _ in range(2)]
    async with new_tenant(nodes[0], upstream) as shop:
        await shop.register(action("pay", approval={"count": 3}))
        tokens = [(await new_operator(shop, "approver"))["token"] for _ in range(4)]
        for token in tokens:
            await eventually(partial(is_known, shop, nodes[1], token))
        for n in range(3):
            held = await shop.invoke("pay", {"n": n})
            urls = [f"{each.admin_url}/admin/v1/approvals/{held.task_id}/approve" for each in nodes]
            answers = await asyncio.gather(
                *[send(shop, each, "POST", url) for each in tokens for url in urls]
            )
            assert sorted(each.status for each in answers) == [200] * 3 + [409] * 5
            assert (await end_of(shop, held))["status"] == "success"
            assert len({each["operator"] for each in (await shown(shop, held))["checks"]}) == 3
        assert paths(shop) == ["pay"] * 3


async def is_known(shop, node, token):
    return (await send(shop, token, "GET", f"{node.admin_url}/admin/v1/whoami")).status == 200


async def test_an_approver_sees_why_the_policy_holds_a_call_and_what_it_then_made_of_it(shop, people):
    def set_rules(*rules):
        return shop.admin("PUT", f"tenants/{shop.name}/policy", {"rules": rules})

    ask = {"name": "ask", "actions": ["pay"], "then": "approve", "approvers": ["group:finance"]}
    strangers = ask | {"name": "strangers", "unless_known": "params.to"}
    await shop.register(action("pay"))
    await set_rules(ask)
    held, boss = await shop.invoke("pay", {"to": "eve@example.net"}), await people.new("finance")

    await set_rules(ask, strangers)
    page = await vote(boss, shop, held)
    assert "the policy now asks for another approval" in page.text
    assert "gave this value: eve@example.net" in page.text

    await set_rules({"name": "no", "actions": ["pay"], "then": "deny"})
    assert "the policy no longer allows it" in (await vote(boss, shop, held)).text
    assert shop.upstream.received == []
