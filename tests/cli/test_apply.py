"""`agent-reach apply` against a real gateway. The command runs in this process, which saves its start-up."""

import asyncio
import json
import uuid

import pytest

from agent_reach.cli.apply.command import apply
from agent_reach.cli.output import CommandError
from tests.support.gateway import action
from tests.support.upstream import Gate


class Folder:
    def __init__(self, root, shop, capsys):
        self.root, self.shop, self._capsys = root, shop, capsys

    def write(self, tenant=None, **keys):
        (folder := self.root / (tenant or self.shop.name)).mkdir(exist_ok=True)
        (folder / "tenant.yaml").write_text(json.dumps(keys, indent=1))

    def manifest(self, name, *actions, version="1.0.0", **keys):
        """Its path from a tenant's folder."""
        document = {"kind": "http", "name": name, "version": version, "base_url": self.shop.upstream.url}
        document |= {"actions": actions or [action(f"{name}.get", "GET")]} | keys
        (self.root / f"{name}-{version}.yaml").write_text(json.dumps(document))
        return f"../{name}-{version}.yaml"

    async def apply(self, **options):
        await asyncio.to_thread(apply, self.root, as_json=True, **options)
        return json.loads(self._capsys.readouterr().out)

    async def idle(self, **options):
        """Applies, and checks that the audit trail did not grow."""
        before = await self.shop.admin("GET", "audit", limit=1)
        try:
            report = await self.apply(**options)
        finally:
            assert await self.shop.admin("GET", "audit", limit=1) == before
        assert options or report["changes"] == []
        return report

    async def refused(self):
        with pytest.raises(CommandError, match="Nothing was changed") as error:
            await self.idle()
        return str(error.value)

    async def release(self, name="crm", tenant=None):
        row = await self.shop.admin("GET", f"connectors/{name}", tenant=tenant or self.shop.name)
        return row["stable"], row["canary"] and row["canary"]["version"]

    async def move(self, verb, name="crm"):
        await self.shop.admin("POST", f"connectors/{name}/{verb}", tenant=self.shop.name)


@pytest.fixture
def folder(tmp_path, shop, capsys, monkeypatch):
    monkeypatch.setenv("AGENT_REACH_ADMIN_URL", shop.gateway.admin_url)
    monkeypatch.setenv("AGENT_REACH_ADMIN_TOKEN", shop.gateway.admin_token)
    return Folder(tmp_path, shop, capsys)


@pytest.fixture
def as_maintainer(shop, monkeypatch):
    async def become():
        body = {"name": uuid.uuid4().hex, "role": "maintainer", "tenants": [shop.name]}
        monkeypatch.setenv("AGENT_REACH_ADMIN_TOKEN", (await shop.admin("POST", "operators", body))["token"])

    return become


def details(items):
    return "\n".join(f"{each['kind']} {each['name']}: {each['detail']}" for each in items)


def falling_back(name, to):
    return action(name, "GET", fallback={"action": to})


async def test_a_whole_folder_is_made_in_the_order_of_its_references_and_once(folder, shop):
    home, outlet = f"商店{shop.name}", f"a{shop.name}"
    write = action(
        "pay", reconcile={"action": "books.get", "applied": "data.ok"}, compensate={"action": "undo"}
    )
    canary = {"file": folder.manifest("books", version="1.1.0"), "apps": ["助手"], "tenants": [outlet]}
    folder.write(
        home,
        apps={
            "助手": {
                "scopes": ["*"],
                "callback_origins": ["https://a.example"],
                "allow_from": ["127.0.0.1/32"],
            }
        },
        limits={"overall": {"rate": 600, "per": ["user", "app"]}},
        connectors=[
            {"file": folder.manifest("pay", write)},
            {"file": folder.manifest("undo", action("undo"))},
            {"file": folder.manifest("books"), "canary": canary, "shared_with": [outlet]},
            {"canary": {"file": folder.manifest("beta"), "tenants": [outlet]}, "shared_with": [outlet]},
        ],
    )
    folder.write(outlet, connectors=[{"file": folder.manifest("own", falling_back("own.get", "books.get"))}])

    planned, done = await folder.idle(dry_run=True), await folder.apply()
    assert (planned["changes"], planned["new_apps"]) == (done["changes"], [])
    [app] = done["new_apps"]
    assert (await shop.invoke("books.get", app=app)).version == "1.1.0"
    assert (await shop.invoke("pay", app=app)).ok
    guest = await shop.admin("POST", "apps", {"tenant": outlet, "name": "guest", "scopes": ["*"]})
    assert (await shop.invoke("beta.get", app=guest)).ok
    again = await folder.idle()
    assert (again["new_apps"], again["held"]) == ([], [])


async def test_omitted_grants_and_sharing_end_and_what_is_not_listed_is_left(folder, shop):
    other, crm = f"o{shop.name}", folder.manifest("crm")
    folder.write(other)
    folder.write(
        require_dynamic_credentials=True,
        apps={"agent": {"scopes": ["crm.*", "mail.*"], "allow_from": ["127.0.0.1"]}, "old": {}},
        limits={"a": {"rate": 50}, "b": {"daily": 50}},
        connectors=[{"file": crm, "shared_with": [other]}, {"file": folder.manifest("mail")}],
    )
    await folder.apply()
    folder.write(
        apps={"agent": {"scopes": ["crm.get"]}}, limits={"a": {"daily": 9}}, connectors=[{"file": crm}]
    )
    left = [each for each in (await folder.apply())["left"] if each["tenant"] == shop.name]
    assert details(left).splitlines() == [
        f"tenant {shop.name}: has require_dynamic_credentials true",
        "limit b: not in the folder",
        "app agent: has allow_from [127.0.0.1]",
        "app old: not in the folder",
        "connector mail: not in the folder",
    ]
    app = await shop.admin("GET", "apps/agent", tenant=shop.name)
    assert (app["scopes"], app["callback_origins"]) == (["crm.get"], [])
    assert await shop.admin("GET", "connectors", tenant=other) == []
    assert await folder.release("mail") == ("1.0.0", None)
    limits = (await shop.admin("GET", f"tenants/{shop.name}/limits"))["limits"]
    assert limits == {"a": {"daily": 9, "locked": True}, "b": {"daily": 50, "locked": True}}
    await folder.idle()


async def test_a_rollback_and_a_promotion_are_not_undone(folder):
    def with_canary(version, stable="1.0.0"):
        canary = {"file": folder.manifest("crm", version=version), "percent": 5}
        folder.write(connectors=[{"file": folder.manifest("crm", version=stable), "canary": canary}])

    for version in ("1.1.0", "1.2.0"):
        with_canary(version)
        await folder.apply()
        assert await folder.release() == ("1.0.0", version)
        await folder.move("rollback")
        assert f"{version} was rolled back" in details((await folder.idle())["held"])
    with_canary("1.1.0")
    assert "1.1.0 was withdrawn" in details((await folder.idle())["held"])

    with_canary("1.3.0")
    await folder.apply()
    with_canary("1.3.0", stable="1.0.1")
    await folder.apply()
    assert await folder.release() == ("1.0.1", "1.3.0")
    await folder.move("promote")
    assert "1.3.0 was promoted" in details((await folder.idle())["held"])
    assert await folder.release() == ("1.3.0", None)

    folder.write(connectors=[{"file": folder.manifest("crm", version="1.0.1")}])
    await folder.apply()
    assert await folder.release() == ("1.0.1", None)


async def test_what_depends_on_a_version_in_review_waits_for_it(folder, as_maintainer):
    canary = {"file": folder.manifest("crm", version="1.1.0"), "percent": 5}
    desk = folder.manifest("desk", falling_back("desk.get", "crm.get"))
    folder.write(reviews=1, connectors=[{"file": desk}, {"file": folder.manifest("crm"), "canary": canary}])
    await as_maintainer()
    assert "only an admin may change a tenant's rules" in await folder.refused()
    await folder.shop.admin("PATCH", f"tenants/{folder.shop.name}", {"reviews": 1})
    assert details((await folder.apply())["changes"]) == "connector crm: serve 1.0.0, once it is approved"
    assert len((await folder.idle())["held"]) == 3
    await folder.move("approve")
    await folder.apply()
    assert await folder.release() == ("1.0.0", "1.1.0")
    await folder.move("reject", "desk")
    assert "desk: 1.0.0 was rolled back or rejected" in details((await folder.idle())["held"])


async def test_a_problem_anywhere_stops_everything(folder, shop):
    await shop.register(action("crm.get", "GET"))
    one, two = folder.manifest("a", falling_back("a", "b")), folder.manifest("b", falling_back("b", "a"))
    mail = folder.manifest("mail")
    changed = folder.manifest("crm", falling_back("crm.get", "mail.get"))
    for keys, said in [
        ({"apps": {"x": {"scope": []}}}, "tenant.yaml:4: apps.x.scope: unknown key; did you mean scopes?"),
        ({"credentials": {"crm": "s3cret"}}, "credentials: unknown key"),
        ({"limits": {"x": {"rate": 1, "daily": 1}}}, "exactly one of"),
        ({"connectors": [{"file": "gone.yaml"}]}, "gone.yaml: No such file"),
        ({"connectors": [{"file": one}]}, "it names b"),
        ({"connectors": [{"file": one}, {"file": two}]}, "name each other's actions"),
        ({"connectors": [{"file": mail}, {"file": mail}]}, "keep one"),
        ({"connectors": [{"file": mail}, {"file": changed}]}, "already registered, and differs"),
        ({"connectors": [{"file": folder.manifest("crm", action("x"), version="1.1.0")}]}, "would break"),
        ({"connectors": [{"canary": {"file": mail, "apps": ["nobody"]}}]}, "nobody, which is no app"),
        ({"connectors": [{"file": mail, "shared_with": ["nowhere"]}]}, "no tenant nowhere"),
    ]:
        folder.write(**{"apps": {"fresh": {}}} | keys)
        assert said in await folder.refused()


async def test_a_maintainer_stays_within_their_role(folder, shop, as_maintainer):
    folder.write(limits={"cap": {"rate": 50}})
    await folder.apply()
    await as_maintainer()
    folder.write(limits={"cap": {"rate": 50}, "own": {"rate": 5}})
    assert details((await folder.apply())["changes"]) == "limit own: create rate 5, locked false"
    folder.write(apps={"fresh": {}}, limits={"cap": {"rate": 51}})
    assert "cap is locked" in await folder.refused()
    folder.write("elsewhere")
    assert "not a maintainer of elsewhere" in await folder.refused()


async def test_new_secrets_are_shown_even_if_a_later_change_is_refused(folder, shop):
    # Only the gateway checks that a write is undone by a write, and it cannot before `books` exists.
    pay = folder.manifest("pay", action("pay", compensate={"action": "books.get"}))
    folder.write(
        apps={"fresh": {"scopes": ["*"]}}, connectors=[{"file": pay}, {"file": folder.manifest("books")}]
    )
    done = await asyncio.to_thread(shop.gateway.cli, "apply", folder.root, "--json")
    assert done.returncode == 1
    assert "2 of 3 changes were made" in done.stderr
    assert (await shop.invoke("books.get", app=json.loads(done.stdout)["new_apps"][0])).ok


async def test_a_workflow_is_registered_after_its_steps(folder, shop):
    steps = [{"id": "look", "action": "crm.get"}]
    flow = {"name": "flow", "description": "Looks.", "input_schema": {"type": "object"}, "steps": steps}
    document = {"kind": "workflow", "name": "flow", "version": "1.0.0", "actions": [flow]}
    (folder.root / "flow.yaml").write_text(json.dumps(document))
    folder.write(connectors=[{"file": "../flow.yaml"}, {"file": folder.manifest("crm")}])
    assert [each["name"] for each in (await folder.apply())["changes"]] == ["crm", "flow"]
    await folder.idle()


async def test_prune_deletes_only_what_apply_made_and_the_folder_has_lost(folder, shop, tmp_path):
    def deletes(report):
        return [(each["kind"], each["name"]) for each in report["changes"] if each["detail"] == "delete"]

    (tmp_path / "rules.yaml").write_text('{"redact": [{"actions": ["*"], "fields": ["pin"]}]}')
    naming = action("erp.get", "GET", fallback={"action": "crm.get"})
    kept = {"apps": {"agent": {"scopes": ["*"]}, "stays": {}}}
    folder.write(
        apps=kept["apps"] | {"goes": {}, "redone": {}},
        limits={"slow": {"rate": 5}, "redone": {"rate": 5}},
        clients={"chat": {"app": "goes", "redirect_uris": ["https://chat.example.com/back"]}},
        connectors=[{"file": folder.manifest("crm")}, {"file": folder.manifest("erp", naming)}],
        policy="../rules.yaml",
    )
    await folder.apply()
    await shop.admin("DELETE", "apps/redone", tenant=shop.name)
    await shop.new_app(name="redone")
    await shop.admin("DELETE", f"tenants/{shop.name}/limits/redone")
    await shop.admin("PUT", f"tenants/{shop.name}/limits/redone", {"rate": 5})

    for wrong in ({}, {"apps": {"another": {}}}, {"apps": {}}):
        folder.write(**wrong)
        with pytest.raises(CommandError, match="may be the wrong one"):
            await folder.idle(prune=True)
    folder.write(**kept, connectors=[{"file": folder.manifest("erp", naming)}])
    with pytest.raises(CommandError, match=r"it names crm\.get"):
        await folder.idle(prune=True)

    folder.write(**kept)
    await folder.idle()
    planned = deletes(await folder.idle(prune=True, dry_run=True))
    assert planned == [
        *(("client", "chat"), ("app", "goes"), ("connector", "erp"), ("connector", "crm")),
        *(("limit", "slow"), ("policy", shop.name)),
    ]
    shop.upstream.on("/erp.get", gate := Gate())
    slow = await shop.invoke("erp.get", mode="async")
    warnings = (await folder.idle(prune=True, dry_run=True))["warnings"]
    assert any("connector erp cannot be deleted yet" in each and slow.task_id in each for each in warnings)
    gate.open()
    await shop.task(slow.task_id, wait=10)
    assert not (await folder.idle(prune=True, dry_run=True))["warnings"]
    assert deletes(await folder.apply(prune=True)) == planned
    left = (await folder.idle(prune=True))["left"]
    assert {each["name"] for each in left if each["tenant"] == shop.name} == {"redone"}
    folder.write(apps={})
    assert deletes(await folder.apply(prune=True)) == [("app", "stays")]
