"""Nothing of a call can be read from the disk, a dump or a backup, before or after the keys are replaced."""

import json

import pytest

from agent_reach.calls.records import digest
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.sealing import copies_of, resealed
from tests.support.tasks import once, shown
from tests.support.upstream import answer, eventually, hang_up

MARK = "m4rker"


async def every_kind_of_call(shop):
    """Gives the replies of those that have a task."""
    upstream, said = shop.upstream, {"said": f"{MARK}-param"}
    probe = {"action": "find", "params": "{said: params.said}", "applied": "data.found", "settle_after": 0}
    await shop.credential("key", f"{MARK}-credential-value")
    await shop.register(
        *(action(name) for name in ("pay", "refused", "lost")),
        action("find", "GET"),
        action("probed", reconcile=probe),
        action("job", deferred={"param": "notify"}),
        action("held", approval={}),
        auth={"type": "bearer", "credential": "key"},
    )
    steps = [{"id": "one", "action": "pay", "params": "{n: params.said}"}, {"id": "two", "action": "refused"}]
    flow = {"name": "flow", "description": "Pays.", "effect": "write", "input_schema": {"type": "object"}}
    manifest = {"kind": "workflow", "name": "flows", "version": "1.0.0", "actions": [flow | {"steps": steps}]}
    await shop.register_file("flows.json", json.dumps(manifest))
    for path in ("/pay", "/find", "/job"):
        upstream.on(path, {"found": True, "id": f"{MARK}-result"})
    upstream.on("/refused", answer({"message": f"{MARK}-error"}, 422))
    upstream.on("/lost", hang_up)
    upstream.on("/probed", hang_up)

    assert (await shop.invoke("find", said)).ok
    assert (await shop.invoke("absent", {MARK: 1})).status == "rejected"
    about = {"callback_url": f"{upstream.url}/hook?{MARK}-url", "reason": f"{MARK}-reason"}
    replies = {
        name: await shop.invoke(name, said, idempotency_key=f"{MARK}-{name}", wait=wait, **about)
        for name, wait in {
            "pay": 9,
            "refused": 9,
            "lost": 9,
            "probed": 9,
            "flow": 9,
            "job": 0,
            "held": 0,
        }.items()
    }
    await shop.admin("POST", f"approvals/{replies['held'].task_id}/reject", {"reason": f"{MARK}-rejected"})
    await once(shop, replies["probed"], lambda task: task["checks"])
    await once(shop, replies["job"], lambda task: task["state"] == "WAITING")
    order = {"name": "daily", "app": "agent", "action": "refused", "cron": "0 0 1 1 *", "params": {"n": MARK}}
    await shop.admin("POST", "schedules", order | {"tenant": shop.name})
    await shop.admin("POST", "schedules/daily/run", tenant=shop.name)
    await eventually(lambda: len(upstream.at("/hook")) >= 6)
    return replies


async def test_nothing_is_readable_and_all_survives_the_retiring_of_every_key(
    own_gateway, database_env, upstream, tmp_path
):
    gateway = own_gateway(env=database_env)
    async with new_tenant(gateway, upstream) as shop:
        replies = await every_kind_of_call(shop)
        assert MARK in json.dumps(await shop.admin("GET", "traces", action="find"))
        guessable = digest(shop.app["app_id"], f"{MARK}-pay")
        for name, copy in copies_of(gateway, tmp_path).items():
            assert replies["pay"].task_id.encode() in copy, name
            assert MARK.encode() not in copy and guessable.encode() not in copy, name

        keys = await shop.admin("GET", "keys")
        data_key, signing_key = keys["data_keys"][0]["id"], keys["signing_keys"][0]["id"]

        async def retire(key):
            return await shop.admin("POST", f"keys/{key}/retire")

        with pytest.raises(AdminRefused, match=r"409: .* is the one that seals"):
            await retire(data_key)
        with pytest.raises(AdminRefused, match="404: There is no key"):
            await retire("absent")
        assert gateway.cli("key", "rotate-signing").returncode == 0
        await shop.admin("POST", "keys/rotate-data")
        with pytest.raises(AdminRefused, match=r"409: .*may still"):
            await retire(data_key)
        assert (await resealed(shop))["resealing"]["rows"] > 30
        retired = gateway.cli("key", "retire", data_key)
        assert "Resealing: " in retired.stdout and data_key not in retired.stdout, retired.stderr
        with pytest.raises(AdminRefused, match=r"409: Task \w+ is (WAITING|UNKNOWN)"):
            await retire(signing_key)

        # A new process has no key but those that are left.
        gateway.stop()
        gateway.start()
        said = {"said": f"{MARK}-param"}
        again = await shop.invoke("pay", said, idempotency_key=f"{MARK}-pay")
        assert (again.replayed, again.data) == (True, replies["pay"].data)
        assert (await shop.invoke("lost", said)).error.code == "duplicate_write"
        async with shop.http.post(upstream.at("/job")[0].json["notify"], json={"data": MARK}) as response:
            assert response.status == 200
        assert (await shop.task(replies["job"].task_id, wait=9))["result"]["data"] == MARK
        for reply in replies.values():
            assert (await shown(shop, reply))["params"] == said and await shop.trace(reply.trace_id)
        for path in ("audit", "callbacks", "schedules/daily"):
            assert MARK in json.dumps(await shop.admin("GET", path)), path
        assert await shop.admin("GET", "alerts", acknowledged="true")
        assert (await shop.invoke("find")).ok
        assert upstream.at("/find")[-1].headers["Authorization"] == f"Bearer {MARK}-credential-value"

        await shop.admin("POST", f"tasks/{replies['lost'].task_id}/resolve", {"applied": True})
        assert len((await retire(signing_key))["signing_keys"]) == 1
        assert len(await shop.admin("GET", "audit", change="key.retire")) == 2
    assert "older_copy" not in gateway.log and "background work is failing" not in gateway.log
