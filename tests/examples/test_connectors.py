"""The example manifests pass their own examples, and do what their comments say on a real gateway."""

import re

import pytest
import yaml
from sqlalchemy import update

from agent_reach.store.tables import task
from tests.support.examples import EXAMPLES
from tests.support.gateway import action
from tests.support.tasks import database_of
from tests.support.upstream import answer, eventually, hang_up

VENDORS = ["feishu", "github", "slack", "stripe", "wecom"]


def aimed_at(upstream, path):
    """The file with the stand-in in place of the vendor, and each variable as its own name."""
    text = re.sub(r"(?<=url: )https://[\w.]+", upstream.url, (EXAMPLES / path).read_text())
    return re.sub(r"\$\{(\w+)}", r"\1", text)


async def serve(shop, vendor):
    file = f"credentials/{vendor}.yaml"
    provider = (
        yaml.safe_load(aimed_at(shop.upstream, file)) if (EXAMPLES / file).exists() else "a-fixed-token"
    )
    await shop.credential(vendor, provider, [vendor])
    await shop.register_file(f"{vendor}.yaml", aimed_at(shop.upstream, f"connectors/{vendor}.yaml"))


async def settled(shop, reply):
    async def result():
        task = await shop.task(reply.task_id)
        return task["state"] == "SUCCEEDED" and task["result"]["data"]

    await shop.admin("POST", f"tasks/{reply.task_id}/reconcile")
    return await eventually(result)


@pytest.mark.parametrize("vendor", VENDORS)
async def test_it_passes_its_examples_and_lint(vendor, shop):
    file = EXAMPLES / f"connectors/{vendor}.yaml"
    assert "has not met the live service" in file.read_text().splitlines()[0]
    for command, verdict in [("test", "Failed: 0."), ("lint", "Findings: 0.")]:
        done = shop.gateway.cli("connector", command, file)
        assert done.returncode == 0 and verdict in done.stdout, done.stdout + done.stderr


def test_the_readme_lists_every_example():
    listed = set(re.findall(r"[\w/]+\.(?:py|mjs|yaml)", (EXAMPLES / "README.md").read_text()))
    files = [each for glob in ("*.py", "*.mjs", "connectors/*") for each in EXAMPLES.glob(glob)]
    assert {str(each.relative_to(EXAMPLES)) for each in files} <= listed
    assert sorted(each.stem for each in EXAMPLES.glob("connectors/*")) == VENDORS


async def test_github_settles_a_lost_close(shop, upstream):
    await serve(shop, "github")
    issue = {"number": 12, "state": "closed"}
    upstream.on("/repos/acme/shop/issues/12", hang_up, issue)
    reply = await shop.invoke("github.issue.close", {"owner": "acme", "repo": "shop", "number": 12})
    assert (reply.status, await settled(shop, reply)) == ("unknown", issue)
    assert [each.method for each in upstream.received].count("PATCH") == 1


async def test_slack_repeats_a_reaction_but_not_a_post(shop, upstream):
    await serve(shop, "slack")
    failed = {"ok": False, "error": "internal_error"}
    upstream.on("/api/chat.postMessage", failed)
    upstream.on("/api/reactions.add", failed, {"ok": False, "error": "already_reacted"})
    posted = await shop.invoke("slack.message.post", {"channel": "C01", "text": "Hello"})
    reacted = await shop.invoke("slack.reaction.add", {"channel": "C01", "timestamp": "1.2", "name": "eyes"})
    assert (posted.status, posted.error.retryable, reacted.status) == ("unknown", False, "success")
    assert len(upstream.at("/api/chat.postMessage")) == 1


async def test_stripe_holds_a_refund_and_retries_it_under_one_key(shop, upstream):
    await serve(shop, "stripe")
    upstream.on("/v1/refunds", hang_up, {"id": "re_1", "status": "succeeded"})
    held = await shop.invoke("stripe.refund.create", {"charge": "ch_1", "amount": 500})
    assert (held.status, upstream.received) == ("accepted", [])
    await shop.admin("POST", f"approvals/{held.task_id}/approve", {})
    assert (await shop.task(held.task_id, wait=30))["result"]["data"]["id"] == "re_1"
    assert [each.headers["Idempotency-Key"] for each in upstream.received] == [held.task_id] * 2


async def test_feishu_signs_in_and_renews_its_token(shop, upstream):
    sign_in, send = "/open-apis/auth/v3/tenant_access_token/internal", "/open-apis/im/v1/messages"
    upstream.on(
        sign_in, *({"code": 0, "tenant_access_token": f"t-token-{n}", "expire": 7200} for n in (1, 2))
    )
    upstream.on(
        send, answer({"code": 99991663, "msg": "Invalid"}, 400), {"code": 0, "data": {"message_id": "om_1"}}
    )
    await serve(shop, "feishu")
    reply = await shop.invoke("feishu.message.send", {"chat_id": "oc_1", "text": "你好"})
    assert reply.data == {"message_id": "om_1"}
    assert upstream.at(sign_in)[0].json == {"app_id": "FEISHU_APP_ID", "app_secret": "FEISHU_APP_SECRET"}
    assert [each.headers["Authorization"] for each in upstream.at(send)] == [
        "Bearer t-token-1",
        "Bearer t-token-2",
    ]


async def test_wecom_renews_its_token_and_settles_a_doubtful_group(shop, upstream):
    upstream.on("/cgi-bin/gettoken", *({"access_token": f"a-token-{n}", "expires_in": 7200} for n in (1, 2)))
    upstream.on(
        "/cgi-bin/appchat/create", {"errcode": 42001, "errmsg": "expired"}, {"errcode": -1, "errmsg": "busy"}
    )
    await serve(shop, "wecom")
    group = {"chatid": "incident42", "name": "故障", "owner": "lisi", "userlist": ["lisi", "zhangsan"]}
    upstream.on("/cgi-bin/appchat/get", {"errcode": -1, "errmsg": "busy"})
    reply = await shop.invoke("wecom.group.create", group)
    assert reply.status == "unknown"
    findings = []
    for code in (-1, 86003):
        upstream.on("/cgi-bin/appchat/get", {"errcode": code, "errmsg": "no"})
        task = await shop.admin("POST", f"tasks/{reply.task_id}/reconcile")
        findings.append(task["checks"][-1]["finding"])
    assert findings == ["inconclusive", "not_applied"]
    upstream.on("/cgi-bin/appchat/get", {"errcode": 0, "chat_info": group})
    assert await settled(shop, reply) == {"chatid": "incident42"}
    assert upstream.received[0].query == {"corpid": "WECOM_CORP_ID", "corpsecret": "WECOM_APP_SECRET"}
    tokens = [each.query["access_token"] for each in upstream.at("/cgi-bin/appchat/create")]
    assert tokens == ["a-token-1", "a-token-2"]


async def test_a_doubtful_call_is_repeated_only_while_its_system_knows_the_key(shop, upstream):
    await serve(shop, "feishu")
    await shop.register(action("pay", idempotency_header="Key"), action("put", effect="idempotent"))
    upstream.on("/open-apis/auth/v3/tenant_access_token/internal", {"tenant_access_token": "t-token"})
    send, hello = "/open-apis/im/v1/messages", {"chat_id": "oc_1", "text": "Hello"}
    for name, path, ages in [
        ("pay", "/pay", {70_000: True, 20_000: False}),
        ("put", "/put", {900_000: True}),
        ("feishu.message.send", send, {3000: True, 600: False}),
    ]:
        upstream.on(path, hang_up)
        first = await shop.invoke(name, hello, idempotency_key=name)
        for more, is_repeated in ages.items():
            older = update(task).filter_by(id=first.task_id).values(created_at=task.c.created_at - more)
            async with database_of(shop) as database:
                await database.transact(lambda tx, older=older: tx.change(older))
            before = len(upstream.at(path))
            reply = await shop.invoke(name, hello, idempotency_key=name)
            assert (reply.status, reply.error.retryable) == ("unknown", is_repeated), (name, more)
            assert (len(upstream.at(path)) > before) == is_repeated
        # Keeps the breaker closed for the next.
        upstream.on(path, {"code": 0})
        assert (await shop.invoke(name, hello | {"text": "Another"})).ok
    assert {each.json["uuid"] for each in upstream.at(send)[:-1]} == {first.task_id}
    assert (await shop.invoke(name, hello, idempotency_key=name)).error.code == "key_expired"
    assert (await shop.invoke(name, hello)).error.code == "duplicate_write"
