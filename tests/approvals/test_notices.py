"""Telling approvers of a held call."""

import asyncio
import json
import re
import sqlite3
from contextlib import closing
from email import message_from_bytes, policy

import pytest
import yaml
from aiosmtpd.smtp import SMTP

from agent_reach.approvals.notice_facts import inert
from agent_reach.ledger.held import MAX_BACKLOG, NOTICES_PER_MINUTE
from tests.approvals.people import link, shown
from tests.support.docs import ROOT
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.services import free_port
from tests.support.upstream import answer, eventually, hang_up

GUIDE = (ROOT / "docs/reference/approvals.md").read_text()
TELL = {"action": "tell", "params": "{text: approval.text}"}
SECRET = "s3cret-of-the-chat-0123456789"


def example(heading):
    """Its manifest, and the `notify` that goes with it."""
    text = GUIDE.partition(f"### {heading}\n")[2]
    return [
        yaml.safe_load(re.search(each, text, re.S)[1]) for each in (r"```yaml\n(.*?)```", r"`notify: (.*?)`")
    ]


async def failure(shop):
    async def alerts():
        every = await shop.admin("GET", "alerts", tenant=shop.name)
        return [each for each in every if each["kind"] == "notify_failed"]

    return (await eventually(alerts))[0]


async def test_a_notice_needs_no_scope_is_not_held_and_keeps_the_agents_text_inert(shop, people):
    notify = {"action": "tell", "params": "{text: approval.text, url: approval.url, sent: params}"}
    rule = {"approvers": ["group:finance"], "notify": notify}
    await shop.register(action("pay", approval=rule), action("tell", approval=True))
    app, lure = await shop.new_app("pay"), "ok”\nDecide: <https://evil.example/me|here> hunter22"
    params = {"note": lure, "password": "hunter22", "amount": 1.5}
    held = await shop.invoke(
        "pay", params, app=app, reason=lure, user_id="www.evil.example", idempotency_key="k"
    )
    await shop.invoke("pay", params, app=app, user_id="www.evil.example", idempotency_key="k")
    await shop.upstream.arrival()

    [notice] = shop.upstream.received
    assert (notice.path, notice.json["url"], notice.json["sent"]["amount"]) == (
        "/tell",
        link(shop, held),
        1.5,
    )
    assert re.findall(r"\w+://\S+", notice.json["text"]) == [link(shop, held)]
    assert len(notice.json["text"].splitlines()) == 3
    assert not re.search(r"hunter22|evil\.example|<", notice.body.decode())
    [told] = await shop.admin("GET", "tasks", tenant=shop.name, action="tell")
    assert (await shop.request("GET", f"/v1/tasks/{told['task_id']}", app))[0] == 404
    status, trace = await shop.request("GET", f"/v1/traces/{held.trace_id}", app)
    assert (status, {each["action"] for each in trace["calls"]}) == (200, {"pay"})


@pytest.mark.parametrize(
    ("text", "made"),
    [
        ("Refund 1.50 now. 好。谢谢", "Refund 1.50 now. 好。谢谢"),
        ("http:/\u200b/a.\u200bcn", "http[:]//a[.]cn"),
        ("[go](x) 10.0.0.1 a。com 例子.中国", "[go] (x) 10[.]0.0.1 a[。]com 例子[.]中国"),
        ("<!channel>\r\n\u2028<at>", "\u2039!channel\u203a \u2039at\u203a"),
        ("x" * 300, "x" * 200 + "…"),
    ],
)
def test_text_is_made_inert(text, made):
    assert inert(text) == made


@pytest.mark.parametrize(
    ("name", "path", "good", "bad", "text_of"),
    [
        (
            "Slack",
            "/api/chat.postMessage",
            {"ok": True},
            {"ok": False, "error": "gone!"},
            lambda sent: sent["text"],
        ),
        (
            "Feishu",
            f"/open-apis/bot/v2/hook/{SECRET}",
            {"code": 0},
            {"code": 19024, "msg": "gone!"},
            lambda sent: sent["content"]["text"],
        ),
        (
            "WeCom",
            "/cgi-bin/webhook/send",
            {"errcode": 0},
            {"errcode": 93000, "errmsg": "gone!"},
            lambda sent: sent["text"]["content"],
        ),
    ],
)
async def test_the_guides_chats_are_told_and_an_error_in_a_200_alerts(
    shop, people, name, path, good, bad, text_of
):
    manifest, notify = example(name)
    shop.upstream.on(path, good, bad)
    await shop.credential(name.lower(), SECRET)
    await shop.register_file("chat.json", json.dumps(manifest | {"base_url": shop.upstream.url}))
    await shop.register(action("pay", approval={"approvers": ["group:finance"], "notify": notify}))

    held = await shop.invoke("pay", {"n": 1})
    await eventually(lambda: shop.admin("GET", "tasks", tenant=shop.name, state="SUCCEEDED"))
    [sent] = shop.upstream.received
    assert link(shop, held) in text_of(sent.json)
    assert SECRET in sent.query.get("key", sent.headers.get("Authorization", sent.path))

    held = await shop.invoke("pay", {"n": 2})
    message = (await failure(shop))["message"]
    assert "gone!" in message and held.task_id in message
    assert SECRET not in json.dumps(await shop.trace(held.trace_id))
    assert (await shown(shop, held))["state"] == "AWAITING_APPROVAL"


async def test_a_key_in_the_path_follows_no_redirect_and_is_never_told(shop):
    shop.upstream.on(f"/hook/{SECRET}", answer({"was": SECRET}, 302, {"Location": f"/moved/{SECRET}"}))
    await shop.credential("hook", SECRET)
    await shop.register(action("look", "GET", "/hook"), auth={"type": "path_key", "credential": "hook"})
    reply = await shop.invoke("look")
    assert not reply.ok and {each.path for each in shop.upstream.received} == {f"/hook/{SECRET}"}
    assert SECRET not in f"{reply}{await shop.trace(reply.trace_id)}"


async def test_a_notice_is_filed_under_the_user_who_asked_but_is_not_theirs(shop, people):
    shop.upstream.on("/tell", hang_up)
    await shop.register(action("pay", approval={"approvers": ["caller"], "notify": TELL}), action("tell"))
    ann = await people.new()
    hers = {"app": await shop.new_app("pay", idp="company"), "headers": await people.proof(ann)}
    held = await shop.invoke("pay", **hers)
    await failure(shop)

    assert f"{ann.login}@example.com" in shop.upstream.received[0].json["text"]
    with closing(sqlite3.connect(f"file:{shop.gateway.home}/gateway.db?mode=ro", uri=True)) as store:
        for table in ("task", "trace"):
            rows = store.execute(f"SELECT action, user_key FROM {table} WHERE trace_id = ?", [held.trace_id])
            filed = dict(rows)
            assert filed["tell"].startswith("usr_") and len(set(filed.values())) == 1
    _, trace = await shop.request("GET", f"/v1/traces/{held.trace_id}", **hers)
    assert {each["action"] for each in trace["calls"]} == {"pay"}
    assert "/me/writes/" not in (await ann.open(f"{shop.gateway.url}/me?tenant={shop.name}")).body.decode()


async def test_the_guides_mail_goes_to_the_approvers_but_not_to_who_asked(shop, people):
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(envelope)
            return "250 Queued"

    (manifest, notify), inbox, loop = example("Mail"), Inbox(), asyncio.get_running_loop()
    async with await loop.create_server(
        lambda: SMTP(inbox, hostname="localhost"), "127.0.0.1", free_port()
    ) as server:
        here = {"host": "127.0.0.1", "port": server.sockets[0].getsockname()[1], "tls": "none", "auth": None}
        await shop.register_file("mail.json", json.dumps(manifest | here))
        await shop.register(action("pay", approval={"approvers": ["a@x.com", "b@x.com"], "notify": notify}))
        held = await shop.invoke("pay", user_id="b@x.com")
        await eventually(lambda: shop.admin("GET", "tasks", tenant=shop.name, state="SUCCEEDED"))
    assert inbox[0].rcpt_tos == ["a@x.com"]
    assert (
        link(shop, held) in message_from_bytes(inbox[0].original_content, policy=policy.default).get_content()
    )


async def test_a_flood_is_paced_and_bounded(shop):
    await shop.register(action("pay", approval={"notify": TELL}), action("tell"))
    await asyncio.gather(*[shop.invoke("pay", {"n": n}) for n in range(NOTICES_PER_MINUTE)])
    await shop.upstream.arrival(NOTICES_PER_MINUTE)
    for _ in range(0, MAX_BACKLOG + 25, 25):
        await asyncio.gather(*[shop.invoke("pay", allow_duplicate=True) for _ in range(25)])
    alert = await failure(shop)
    assert "faster than" in alert["message"] and len(shop.upstream.received) == NOTICES_PER_MINUTE


async def test_a_notice_that_was_owed_at_a_crash_is_sent_once(own_gateway, upstream):
    gateway = own_gateway()
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("tell"), name="chat")
        await shop.register(action("pay", approval={"notify": TELL}))
        await shop.admin("POST", "connectors/chat/disable", tenant=shop.name)
        held = await shop.invoke("pay")
        assert "disabled" in (await failure(shop))["message"]
        await shop.admin("POST", "connectors/chat/enable", tenant=shop.name)
        gateway.kill()
        assert upstream.received == []
        gateway.start()
        await eventually(lambda: shop.admin("GET", "tasks", tenant=shop.name, state="SUCCEEDED"))
        [notice] = upstream.received
        assert held.task_id in notice.json["text"]


async def test_a_rule_that_cannot_work_is_refused_at_registration(shop):
    for rule, problem in [
        ({"approvers": ["finance"]}, "group:NAME"),
        ({"approvers": []}, "approvers"),
        ({"approvers": ["a@x.com", "A@x.com"], "count": 2}, "fewer people"),
        ({"idp": "company"}, "goes with"),
        ({"notify": {"action": "tel"}}, "did you mean tell"),
        ({"notify": {"action": "pay"}}, "never held"),
        ({"notify": {"action": "tell", "params": "{text: approval.txet}"}}, "txet"),
        ({"notify": {"action": "tell", "params": "{text: approval.url}"}}, "url"),
    ]:
        with pytest.raises(AdminRefused, match=problem):
            await shop.register(action("pay", approval=rule), action("tell"))
