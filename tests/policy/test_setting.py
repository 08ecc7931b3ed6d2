"""Setting and testing a policy, and what a connector's change does to one, against a real gateway."""

import asyncio
import json
import uuid

import pytest

from agent_reach.cli import policies
from agent_reach.cli.apply.command import apply
from agent_reach.cli.output import CommandError
from agent_reach.policy.store import _Stored
from tests.console.visitor import signed_in
from tests.support.gateway import AdminRefused, action, new_tenant

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": required}


def refund(name="order.refund", kind="kind", **keys):
    schema = fields(id=TEXT, amount=NUMBER, pin=TEXT | {"x-sensitive": True}, **{kind: TEXT})
    return action(name, input_schema=schema, **keys)


def get(pay="salary"):
    shown = fields(customer=TEXT, staff={"type": "array", "items": fields(**{pay: NUMBER})})
    return action("order.get", "GET", input_schema=fields("id", id=TEXT), output_schema=shown)


def rule(name="wires", **keys):
    return {"name": name, "actions": ["order.refund"], "then": "deny"} | keys


WIRES = {"rules": [rule(when="params.kind == 'wire'")]}


def put(shop, policy):
    return shop.admin("PUT", f"tenants/{shop.name}/policy", policy)


async def code(shop, name="order.refund", **params):
    reply = await shop.invoke(name, params, allow_duplicate=True)
    return reply.error.code if reply.error else reply.status


@pytest.fixture
def command(shop, monkeypatch, capsys):
    """Runs one in this process, and gives what it printed."""
    monkeypatch.setenv("AGENT_REACH_ADMIN_URL", shop.gateway.admin_url)
    monkeypatch.setenv("AGENT_REACH_ADMIN_TOKEN", shop.gateway.admin_token)

    async def run(function, *args, **options):
        await asyncio.to_thread(function, *args, **options)
        return capsys.readouterr().out

    return run


async def test_a_policy_that_names_nothing_is_refused_with_the_fix(shop):
    await shop.register(refund(), get(), action("order.wipe", approval=True))
    lookup = {"action": "order.get", "params": "{id: params.id}"}
    rules = {
        "order.refnd names no action of this tenant (did you mean order.refund?)": {
            "actions": ["order.refnd"]
        },
        "after[0]: inbox.* names no action": {"after": ["inbox.*"]},
        "agnet names no app": {"apps": ["agnet"]},
        "no idp okta": {"then": "approve", "approvers": ["group:a"], "idp": "okta"},
        "effects: its actions have none of these, but write": {"effects": ["read"]},
        "params has no amont (did you mean amount?)": {"when": "params.amont > `1`"},
        "give order.get a rule of its own": {"actions": ["order.*"], "when": "params.amount > `1`"},
        "compares a number with a string": {"when": "params.amount == '1'"},
        "ends_with() takes a string": {"when": "ends_with(params.amount, '9')"},
        "Write && for and": {"when": "params.amount > `1` and params.amount < `9`"},
        "never true or false": {"when": "params.kind"},
        "caller has no userid": {"when": "caller.userid == 'a'"},
        "has no lookup": {"when": "lookup.customer == 'a'"},
        "did you mean customer?": {"lookup": lookup, "when": "lookup.custmer == 'a'"},
        "order.get needs id": {"lookup": {"action": "order.get"}},
        "order.refund is no read": {"lookup": {"action": "order.refund"}},
        "total.per: for order.refund, params has no order": {
            "total": {"of": "params.amount", "per": "params.order", "max": 1, "window": 9}
        },
        "no action chat.post": {"then": "approve", "notify": {"action": "chat.post"}},
        "would do the call unapproved": {
            "then": "approve",
            "notify": {"action": "order.refund", "params": "params"},
        },
        "order.wipe needs approval": {"then": "approve", "notify": {"action": "order.wipe"}},
    }
    cases = {said: {"rules": [rule(**keys)]} for said, keys in rules.items()} | {
        "did you mean salary?": {"redact": [{"actions": ["order.get"], "fields": ["salry"]}]},
        "has email": {"trusted": [{"actions": ["order.get"], "fields": ["email"]}]},
        "not a regular expression": {"redact": [{"actions": ["*"], "patterns": ["a("]}]},
        "it hides nothing": {"redact": [{"actions": ["*"]}]},
    }
    for said, policy in cases.items():
        with pytest.raises(AdminRefused) as refused:
            await put(shop, policy)
        assert said in str(refused.value)
    right = rule(lookup=lookup, when="lookup.customer != caller.user_id", apps=["ag*"])
    assert (await put(shop, {"rules": [right], "redact": [{"actions": ["*"], "fields": ["salary"]}]}))[
        "warnings"
    ] == []


async def test_files_as_people_save_them_are_set_shown_and_audited(shop, command, tmp_path):
    await shop.register(refund())
    file = tmp_path / "policy.yaml"
    text = (
        "rules:\r\n- name: wires\r\n  actions: [order.refund]\r\n  then: deny\r\n  message: 不行 $${x}\r\n"
        "  total: {of: params.amount, max: 99.95, window: 60}\r\ntrusted:\r\n"
    )
    for wrong, said in (
        ("params.amont", ":6: rule wires: total.of: "),
        ("prams.a", ":6: rule wires: total.of: "),
    ):
        file.write_text(text.replace("params.amount", wrong))
        with pytest.raises(CommandError, match=said):
            await command(policies.set_policy, file, shop.name)
    for encoding in ("utf-8-sig", "utf-16"):
        file.write_bytes(text.encode(encoding))
        await command(policies.set_policy, file, shop.name)
    stored = (await shop.admin("GET", f"tenants/{shop.name}/policy"))["policy"]
    assert stored["rules"][0]["message"] == "不行 ${x}"
    for saved in (await command(policies.show, shop.name), "", "# None yet.\n", "rules:\n"):
        file.write_text(saved)
        await command(policies.set_policy, file, shop.name)
    trail = await shop.admin("GET", "audit", tenant=shop.name)
    changes = [(each["before"], each["after"]) for each in trail if each["change"] == "policy.set"]
    assert changes == [(stored, {}), ({}, stored)]


async def test_a_change_of_a_connector_never_switches_a_guard_off(shop):
    await shop.register(refund(), get())
    hidden = [{"actions": ["order.get"], "fields": ["salary"]}]
    await put(shop, {"rules": [rule(when="params.kind == 'wire'", effects=["write"])], "redact": hidden})
    await shop.register(refund(), get(), action("order.note"), version="1.1.0")
    changes = {
        "params has no kind": ([refund(kind="method"), get()], "order.refund", {"method": "wire"}),
        "names order.refund, which is gone": (
            [refund("order.repay"), get()],
            "order.repay",
            {"kind": "wire"},
        ),
        "now it is idempotent": ([refund(effect="idempotent"), get()], "order.refund", {"kind": "wire"}),
        "its field salary": ([refund(), get("pay")], "order.get", {"id": "1"}),
    }
    for major, (said, (actions, name, params)) in enumerate(changes.items(), 2):
        registered = await shop.register(*actions, action("order.note"), version=f"{major}.0.0")
        assert said in " ".join(registered["warnings"])
        assert [await code(shop, name, **params), await code(shop, "order.note")] == ["denied", "success"]
        await shop.admin("POST", "connectors/crm/rollback", tenant=shop.name)
        assert [await code(shop, kind="card"), await code(shop, "order.get", id="1")] == [
            "success",
            "success",
        ]

    await shop.register(refund("order.repay"), get(), version="9.0.0")
    await put(shop, {"rules": [rule(when="params.kind == 'wire'", actions=["order.repay"])]})
    assert [await code(shop, "order.repay", kind=kind) for kind in ("card", "wire")] == ["success", "denied"]
    await shop.admin("POST", "connectors/crm/rollback", tenant=shop.name)
    assert await code(shop, kind="wire") == "denied"


async def test_setting_a_policy_again_lets_a_new_action_go_but_not_a_canarys(shop):
    await shop.register(refund(), action("order.note"))
    await put(shop, WIRES)
    manifest = {"kind": "http", "name": "crm", "version": "2.0.0", "base_url": shop.upstream.url}
    text = json.dumps(manifest | {"actions": [refund("order.repay")]})
    body = {"tenant": shop.name, "filename": "crm.json", "text": text, "canary_percent": 100}
    await shop.admin("POST", "connectors", body)
    await put(shop, {"rules": [*WIRES["rules"], rule("large", when="params.amount > `9`")]})
    assert await code(shop, "order.repay", kind="wire") == "denied"
    await shop.admin("POST", "connectors/crm/rollback", tenant=shop.name)

    await put(shop, orders := {"rules": [rule(actions=["order.*"], then="approve")]})
    await shop.register(refund(), action("stock.count"), version="3.0.0")
    assert await code(shop, "stock.count") == "denied"
    assert "stock.count" in (await put(shop, orders))["warnings"][0]
    assert await code(shop, "stock.count") == "success"


async def test_another_tenants_policy_neither_blocks_the_owner_nor_shows_to_it(shop):
    async with new_tenant(shop.gateway, shop.upstream) as other:
        await shop.register(refund())
        await shop.admin("POST", "connectors/crm/share", {"tenant": other.name}, tenant=shop.name)
        await put(other, WIRES)
        assert (await shop.register(refund(kind="method"), version="2.0.0"))["warnings"] == []
        [alert] = await shop.admin("GET", "alerts", tenant=other.name)
        assert (alert["kind"], alert["subject"]) == ("broken_policy", "order.refund")
        assert [await code(each, method="wire") for each in (shop, other)] == ["success", "denied"]
        assert await shop.admin("GET", "alerts", tenant=shop.name) == []


def test_a_stored_policy_that_cannot_be_read_loads_and_is_kept():
    stored = _Stored.of({"rules": [], "later": 1})
    assert (stored.document, stored.written) == (None, {"rules": [], "later": 1})


async def test_a_maintainer_gains_nothing_by_a_policy(shop, command, tmp_path, monkeypatch):
    await shop.register(refund(), get())
    body = {"name": uuid.uuid4().hex, "role": "maintainer", "tenants": [shop.name]}
    monkeypatch.setenv("AGENT_REACH_ADMIN_TOKEN", (await shop.admin("POST", "operators", body))["token"])

    async def as_maintainer(policy):
        (tmp_path / "p.json").write_text(json.dumps(policy))
        await command(policies.set_policy, tmp_path / "p.json", shop.name)

    await shop.admin("PATCH", f"tenants/{shop.name}", {"reviews": 1})
    await as_maintainer(WIRES)
    with pytest.raises(CommandError, match="reviewed"):
        await as_maintainer({"rules": [rule(lookup={"action": "order.get", "params": "{id: params.pin}"})]})
    await put(shop, WIRES | {"locked": True})
    with pytest.raises(CommandError, match="locked"):
        await as_maintainer({})


async def test_a_test_replays_the_stored_calls_and_sends_nothing(each_shop):
    shop = each_shop
    await shop.register(refund(), get())
    await put(shop, WIRES)
    for amount, kind in ((60, "card"), (30, "wire"), (20, "card"), (10, "card")):
        await code(shop, id="1", amount=amount, kind=kind, pin="4711")
    await code(shop, "order.get", id="7")
    await code(shop, amount="much")
    rules = [
        rule("sum", total={"of": "params.amount", "per": "params.id", "max": 100, "window": 60}),
        rule("seven", actions=["order.get"], when="params.id == '7'", then="approve"),
        rule("guess", when="params.pin == '4711'", then="approve"),
        rule("own", lookup={"action": "order.get", "params": "{id: params.id}"}),
        rule("strangers", unless_known="params.kind", known=["card"]),
    ]
    sent = len(shop.upstream.received)
    # Each worker stores its traces a moment after it answers.
    async with asyncio.timeout(10):
        while (report := await shop.admin("POST", f"tenants/{shop.name}/policy/test", {"rules": rules}))[
            "calls"
        ] < 5:
            await asyncio.sleep(0.05)
    assert {each["name"]: (each["before"], each["after"], each["undecided"]) for each in report["rules"]} == {
        "sum": (None, 1, {}),
        "seven": (None, 1, {}),
        "guess": (None, 0, {"params": 4}),
        "own": (None, 0, {"lookup": 4}),
        "strangers": (None, 0, {"session": 1}),
        "wires": (1, None, {}),
    }
    assert (report["calls"], report["before"]) == (5, {"allow": 4, "deny": 1})
    assert [each["params"]["amount"] for each in report["examples"] if each["after"] == "deny"] == [20]
    assert "4711" not in json.dumps([each["params"] for each in report["examples"]])
    assert (len(shop.upstream.received), await code(shop, kind="wire")) == (sent, "denied")


async def test_apply_changes_a_policy_together_with_its_connector(shop, command, tmp_path):
    (folder := tmp_path / shop.name).mkdir()
    (folder / "tenant.yaml").write_text("policy: policy.yaml\nconnectors: [{file: crm.yaml}]")

    async def applied(version, served, named, when="params.kind == 'wire'"):
        manifest = {"kind": "http", "name": "crm", "version": version, "base_url": shop.upstream.url}
        (folder / "crm.yaml").write_text(json.dumps(manifest | {"actions": [served]}))
        (folder / "policy.yaml").write_text(json.dumps({"rules": [rule(actions=[named], when=when)]}))
        report = json.loads(await command(apply, tmp_path, as_json=True))
        return [each["kind"] for each in report["changes"]], [each["kind"] for each in report["held"]]

    assert await applied("1.0.0", refund(), "order.refund") == (["policy", "connector"], [])
    assert await applied("1.0.0", refund(), "order.refund") == ([], [])
    renamed = refund("order.repay", "method")
    with pytest.raises(CommandError, match=r"(?s)policy.yaml:1: rule wires: when.*Nothing was changed"):
        await applied("2.0.0", renamed, "order.repay")
    both = await applied("2.0.0", renamed, "order.repay", "params.method == 'wire'")
    assert both == (["connector", "policy"], [])
    assert [await code(shop, "order.repay", method=each) for each in ("card", "wire")] == [
        "success",
        "denied",
    ]
    await shop.admin("PATCH", f"tenants/{shop.name}", {"reviews": 1})
    assert await applied("3.0.0", refund(), "order.refund") == (["connector"], ["policy"])


async def test_a_first_apply_gives_the_policys_doubts_and_no_false_alarm(shop, command, tmp_path):
    (folder := tmp_path / shop.name).mkdir()
    (folder / "tenant.yaml").write_text("policy: policy.yaml\nconnectors: [{file: a.yaml}, {file: b.yaml}]")
    for name, served in (("a", get()), ("b", refund())):
        manifest = {"kind": "http", "name": name, "version": "1.0.0", "base_url": shop.upstream.url}
        (folder / f"{name}.yaml").write_text(json.dumps(manifest | {"actions": [served]}))
    doubtful = rule(after=["order.get"], unless_known="params.id", known=["@example.com"])
    (folder / "policy.yaml").write_text(json.dumps({"rules": [doubtful]}))
    [warning] = json.loads(await command(apply, tmp_path, as_json=True))["warnings"]
    assert warning.endswith("write *@example.com")


async def test_an_unchanged_apply_does_not_free_what_may_be_a_new_name(shop, command, tmp_path):
    (folder := tmp_path / shop.name).mkdir()
    (folder / "tenant.yaml").write_text("policy: policy.yaml\nconnectors: [{file: crm.yaml}]")
    (folder / "policy.yaml").write_text(json.dumps({"rules": [rule(actions=["order.*"], when="`false`")]}))
    for version, *served in (("1.0.0", refund()), ("2.0.0",), *[("3.0.0", refund("repay"))] * 2):
        manifest = {"kind": "http", "name": "crm", "version": version, "base_url": shop.upstream.url}
        (folder / "crm.yaml").write_text(json.dumps(manifest | {"actions": [get(), *served]}))
        report = json.loads(await command(apply, tmp_path, as_json=True))

    assert ("until `policy set`" in str(report["warnings"]), await code(shop, "repay")) == (True, "denied")
    await command(policies.set_policy, folder / "policy.yaml", shop.name)
    assert await code(shop, "repay") == "success"


async def test_unchecked_takes_what_is_yet_to_come_but_not_what_could_never_work(shop):
    path = f"tenants/{shop.name}/policy"
    with pytest.raises(AdminRefused, match="patterns"):
        await shop.admin("PUT", path, {"redact": [{"actions": ["*"], "patterns": ["("]}]}, unchecked="true")
    await shop.admin("PUT", path, {"rules": [rule(when="params.knd == 'wire'")]}, unchecked="true")
    await shop.register(refund())
    assert await code(shop, kind="card") == "denied"


async def test_the_console_tests_a_text_and_saves_it_unless_somebody_came_between(shop, command, tmp_path):
    await shop.register(refund())
    await code(shop, kind="wire")
    visitor, text = await signed_in(shop), json.dumps(WIRES)
    page = await visitor.open("policy", tenant=shop.name)
    wrong = await visitor.submit(page, "edit", text=text.replace("kind", "knd"))
    assert "policy.yaml:1: rule wires" in wrong.text
    tested = await visitor.submit(page, "edit", text=text)
    assert "would have changed: 1 of 1" in tested.text
    (tmp_path / "p.json").write_text(text)
    assert "would have changed: 1 of 1" in await command(policies.rehearse, tmp_path / "p.json", shop.name)
    assert "is saved" in (await visitor.submit(tested, "edit", save="on")).notice
    assert (await visitor.submit(page, "edit", text="", save="on")).status == 409
    assert await code(shop, kind="wire") == "denied"
