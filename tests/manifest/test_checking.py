"""Every expression is held to the names that exist where it runs."""

import json
import sqlite3
from contextlib import closing, suppress
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.connectors.kinds import load_manifest
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.expressions import ExpressionError, evaluate
from agent_reach.manifest.known import described
from agent_reach.manifest.loading import check_names
from agent_reach.manifest.names import Reading
from tests.schema.schemas import INT, STR, obj
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.tasks import once
from tests.support.upstream import hang_up
from tests.workflows.flows import flow, step

LINES = {"type": "array", "items": obj(sku=STR, quantity=INT)}
INPUT = obj(to=STR, payee=obj(country=STR), lines=LINES, extra={"type": "object"})
OPEN = INPUT | {"additionalProperties": True}
SUMS = obj(["amount"], amount={"type": "number"}, count=INT, note=STR, rush={"type": "boolean"}, lines=LINES)
FIND = action(
    "find",
    "GET",
    input_schema=obj(["order_id"], order_id=STR, page=INT),
    output_schema=obj(status=STR, date=STR, rows=LINES),
    aliases={"order_id": ["oid"]},
)
UNDO = action("undo", input_schema=obj(id=STR))
HEADS = {
    "http": {"base_url": "https://crm.example.com"},
    "smtp": {"host": "mail.example.com", "from": "a@example.com"},
    "amqp": {"url": "amqp://mq.example.com", "auth": {"credential": "a"}},
    "soap": {"base_url": "https://crm.example.com"},
    "sql": {"url": "sqlite:///a.db"},
}


def load(kind, *actions):
    manifest = {"kind": kind, "name": "it", "version": "1.0.0", **HEADS.get(kind, {}), "actions": actions}
    return load_manifest(json.dumps(manifest), "it.json")


def warnings_of(kind="http", **keys):
    spec = {"name": "pay", "description": "Pays.", "input_schema": INPUT}
    spec |= {"request": {"method": "POST", "path": "/"}} if kind == "http" else {}
    others = {each.name: each for each in load("http", FIND, UNDO).actions}
    return check_names(load(kind, spec | keys), others, lambda _: "it.json")


def held(when):
    return {"approval": {"when": when}}


def compared(when):
    return held(when) | {"input_schema": SUMS}


def of_kind(when):
    kind = {"enum": ["refund", "charge"]}
    return held(when) | {"input_schema": obj(kind=kind, kinds={"type": "array", "items": kind}, note=STR)}


def probe(applied="data.status == 'paid'", params="{order_id: params.to}", **keys):
    return {"reconcile": {"action": "find", "params": params, "applied": applied, **keys}}


def undo(params, **keys):
    return {"compensate": {"action": "undo", "params": params}, "output_schema": obj(number=STR), **keys}


def then(first=(), **keys):
    steps = [step("find", params="{order_id: params.to}", **dict(first)), step("undo", **keys)]
    return {"kind": "workflow", "steps": steps}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (held("params.too == 'x'"), "approval.when: params has no too (did you mean to?); correct the name"),
        (held("caller.userid == 'x'"), "caller has no userid (did you mean user_id?)"),
        (held("params.payee.contry == 'x'"), "(did you mean country?)"),
        (held("params.to.domain == 'x'"), "params.to has no domain"),
        (held("params.to[0] == 'x'"), "params.to is not a list"),
        (held("params.lines.sku == 'x'"), "params.lines is a list; write params.lines[0].sku"),
        (held("sum(params.lines[].quantiy) > `1`"), "params.lines[] has no quantiy"),
        (
            held("length(params.lines[?cost > `9`]) > `0`"),
            "no cost (it has sku, quantity); correct the name, or add",
        ),
        (held('params.payee."vip"'), "params.payee has no vip"),
        (held("params.anything == 'x'") | {"input_schema": OPEN}, "params has no anything"),
        (
            held("max(params.by_id.*.cost) > `9`")
            | {"input_schema": obj(by_id={"type": "object", "additionalProperties": obj(price=INT)})},
            "has no cost",
        ),
        ({"bind": {"a": "params.payee.vip || 'no'"}}, "bind.a: params.payee has no vip"),
        (then(when="params.payee.vip"), "steps[1].when: params.payee has no vip"),
        (probe("data.status == params.payee.vip"), "params.payee has no vip"),
        (held("params.payee != caller.user"), "compare caller.user.id"),
        (held("'params.payee' == '甲'"), "write params.payee with no quotes"),
        (held("contains(caller.user.groups, caller.user)"), "compare caller.user.id"),
        (compared("params.amount == '100'"), "a number with a string, which are never equal; write a number"),
        (
            of_kind("params.kind == 'refnd'"),
            "'refnd' is not in the enum that it is compared with (did you mean",
        ),
        (of_kind("'Charge' != params.kind"), "did you mean charge?"),
        (of_kind("contains(['charge', 'refnd'], params.kind)"), "'refnd' is not in the enum"),
        (of_kind('contains(`["refnd"]`, params.kind)'), "'refnd' is not in the enum"),
        (of_kind("contains(params.kinds, 'refnd')"), "'refnd' is not in the enum"),
        (compared("params.count != '100'"), "`!=` compares a number with a string"),
        (compared("params.note > `100`"), "orders only two numbers or two strings"),
        (compared("params.rush == 'true'"), "a boolean with a string"),
        (compared("params.rush >= `true`"), "orders only"),
        (compared("params.amount == caller.user_id"), "a number with a string"),
        (compared("length(params.lines[?quantity == '1']) > `0`"), "a number with a string"),
        (compared("length(params.lines) == '1'"), "a number with a string"),
        (compared("params.lines[].sku == 'a'"), "use contains()"),
        (compared("contains(['1', '2'], params.amount)"), "contains() compares a string with a number"),
        (compared("contains(params.lines[].quantity, '1')"), "contains() compares a number with a string"),
        ({"response": {"error_when": "status() == '200'"}}, "a number with a string"),
        (then(when="steps.find.status == `1`"), "a string with a number"),
        (probe("data.status != `404`"), "a string with a number"),
        (probe("error.details.status != '404'"), "a number with a string"),
        (probe("error.code != `404`"), "a string with a number"),
        (probe("error.details.stauts != `404`"), "error.details has no stauts (did you mean status?)"),
        (probe("error.details.sqlstate != '23505'"), "error.details has no sqlstate"),
        (held("max_by(params.lines, &qauntity).sku == 'x'"), "did you mean quantity?"),
        (held("params | too == 'x'"), "params has no too"),
        (held("params.{a: to}.b == 'x'"), "has no b"),
        (held("length(params.lines[?sku == params.to]) > `0`"), "params cannot be read inside a filter"),
        ({"bind": {"who": "caller.userid || 'all'"}}, "bind.who: caller has no userid"),
        ({"bind": {"a": "caller.app", "b": "params.a"}}, "params.a is null here"),
        ({"response": {"error_when": "owner != caller.user_id"}}, "caller cannot be read here"),
        ({"response": {"error_when": "!caller"}}, "caller cannot be read here"),
        ({"response": {"select": "{to: params.to}"}}, "response.select: params cannot be read here"),
        ({"deferred": {"param": "url", "when": "params.to"}}, "deferred.when: params cannot"),
        (probe("data.stauts == 'paid'"), "reconcile.applied: data is not known to have stauts"),
        (probe("error.status == `404`"), "error has no status"),
        (probe("data.status == task.key"), "task has no key"),
        (probe("length(data.rows[?sku == task.id]) > `0`"), "task cannot be read inside a filter"),
        (probe(result="data.rows.sku"), "reconcile.result: data.rows is a list"),
        (probe(params="{order: params.to}"), "find takes no order (did you mean order_id?)"),
        (probe(params=None), "find needs order_id"),
        (undo("{id: data.nubmer}"), "did you mean number?"),
        (undo("{id: data.key}", response={"select": "{number: a}"}), "data has no key (it has number)"),
        ({"fallback": {"action": "undo", "params": "merge(params, {key: params.to})"}}, "undo takes no key"),
        ({"fallback": {"action": "undo"}, "input_schema": obj(["to"], to=STR)}, "fallback: undo takes no to"),
        ({"request": {"method": "POST", "path": "/", "json": {"a": ["params.to.b"]}}}, "request.json.a[0]:"),
        ({"request": {"method": "GET", "path": "/", "query": {"a": "params.too"}}}, "did you mean to?"),
        ({"kind": "smtp", "message": {"cc": "params.payee.countyr"}}, "message.cc:"),
        ({"kind": "amqp", "publish": {"routing_key": "params.too"}}, "publish.routing_key: params has no"),
        ({"kind": "command", "run": ["/bin/cat"], "stdin": "params.too"}, "stdin: params has no too"),
        ({"kind": "soap", "operation": "A", "soap_headers": {"B": "params.too"}}, "soap_headers.B:"),
        ({"kind": "sql", "statement": "SELECT 1", "response": {"error_when": "chaged"}}, "mean changed?"),
        (
            then(when="steps.find.state == 'a'"),
            "steps[1].when: steps.find has no state (did you mean status?)",
        ),
        (then(params="{id: steps.find.secret}"), "add it to the output_schema of find"),
        (then(params="{id: item.name}", for_each="steps.find.rows"), "item has no name"),
        (then(params="{key: steps.find.status}"), "undo takes no key"),
        (then(for_each="steps.find.status"), "never gives a list"),
        (then({"for_each": "params.lines"}, when="steps.find.status"), "steps.find is a list"),
        (then() | {"output": "{a: params.too}"}, "output: params has no too"),
    ],
)
def test_a_name_that_leads_nowhere_is_refused(keys, said):
    with pytest.raises(InvalidConnector) as refused:
        warnings_of(**keys)
    assert said in str(refused.value)


@pytest.mark.parametrize(
    "keys",
    [
        held("params.anything == 'x'") | {"input_schema": {"type": "object"}},
        {"kind": "amqp", "publish": {"routing_key": "params.a || params.payee.vip"}, "input_schema": OPEN},
        compared("params.count == `1.0` && params.amount > params.count && params.note < '2030-01-01'"),
        compared("params.amount != `null` && to_number(params.note) > `1` && params.count == params.note"),
        compared("(params.rush && params.note) == `false` || (params.count || 'none') == 'none'"),
        of_kind("params.kind == 'refund' || contains(['charge'], params.kind) || params.note == 'other'"),
        of_kind("(params.kind || 'none') == 'none' || contains(params.kind, 'ref') || params.kind > 'a'"),
        compared("contains(params.note, '1') || params.lines == `[]`"),
        held("params.a == '1' || params.a > `1`") | {"input_schema": obj(a={"type": ["string", "number"]})},
        {"response": {"error_when": "code == '1'"}, "output_schema": obj(code=INT)},
        held("params.x_a == 'x'") | {"input_schema": INPUT | {"patternProperties": {"^x_": STR}}},
        held("params.b == 'x'") | {"input_schema": {"oneOf": [obj(a=STR), obj(b=STR)]}},
        held("params.who == 'x'") | {"bind": {"who": "caller.user_id"}},
        held("params.extra.a.b[0].c"),
        held("length(params.lines[?quantity > `9` && sku != 'a'].sku | [:2]) > `0`"),
        held("sort_by(params.lines, &quantity)[-1].sku == map(&sku, params.lines)[0]"),
        held("[params.lines, params.lines][].sku == params.*.country"),
        held("(params.payee || params.lines[0]).sku == not_null(params.lines[0], `{}`).sku"),
        held(" | ".join(["[@, @][0]"] * 40) + " | params.to == 'x'"),
        probe("data.internal_ref != `null` && data.meta.x == params.to || error.details.status == `404`"),
        probe('data."stats" == task.id'),
        probe("contains(data.jobs[].params.to, params.to)"),
        probe(params="{orderId: params.to}"),
        probe(params="{oid: params.to}"),
        probe(params="params"),
        undo("{id: data.undo_token}"),
        {"fallback": {"action": "undo"}},
        undo("{id: data.status}", response={"select": "{number: a}"}, **probe()),
        {"response": {"error_when": "error.code"}, "output_schema": LINES},
        {"response": {"select": "{from: caller.number}", "error_when": '"caller".user_id'}},
        {"response": {"error_when": "!caller"}, "output_schema": obj(caller=STR)},
        {
            "deferred": {"param": "url"},
            "request": {"method": "POST", "path": "/", "json": {"u": "params.url"}},
        },
        then(params="{id: item.sku}", for_each="steps.find.rows[?quantity > `0`]"),
        then({"for_each": "params.lines"}, params="{id: steps.find[].rows[].sku | [0]}"),
        then() | {"output": "steps.undo.whatever"},
    ],
)
def test_a_name_that_may_be_there_is_not(keys):
    assert warnings_of(**keys) == []


def test_a_shared_soap_header_must_name_what_some_action_has():
    def load_with(source):
        schemas = {"a": INPUT, "b": obj(payee=obj(city=STR))}
        actions = [
            {"name": name, "description": "Does.", "operation": name, "input_schema": schema}
            for name, schema in schemas.items()
        ]
        head = {"kind": "soap", "name": "it", "version": "1.0.0", "soap_headers": {"In": {"Land": source}}}
        return load_manifest(json.dumps(head | HEADS["soap"] | {"actions": actions}), "it.json")

    load_with("params.payee.country")
    with pytest.raises(InvalidConnector, match=r"soap_headers\.In\.Land: params\.payee"):
        load_with("params.payee.contry || params.payee.ctiy")


@pytest.mark.parametrize("params", ["{id: params.id, state: params.state}", "params"])
def test_a_workflows_default_may_not_overwrite_a_field_in_a_partial_update(params):
    def check(method, required=()):
        target = action("edit", method, "/{id}", input_schema=obj(["id"], id=STR, state=STR))
        schema = obj(["id", *required], id=STR, state=STR | {"default": "open"})
        spec = {"name": "run", "description": "Runs.", "input_schema": schema}
        workflow = load("workflow", spec | {"steps": [step("edit", params=params)]})
        return check_names(workflow, {"edit": load("http", target).actions[0]}, lambda _: "it.json")

    assert check("POST") == check("PATCH", ["state"]) == []
    with pytest.raises(InvalidConnector, match="default of state would overwrite it"):
        check("PATCH")


def test_a_guard_that_reads_a_near_name_gets_a_warning():
    [warning] = warnings_of(**probe("data.state == 'paid'"))
    assert "reconcile.applied: data is not known to have state (did you mean" in warning


ROW = {"a": "x", "b": {"a": "y"}, "rows": [{"a": "z", "rows": [{"b": "w"}]}]}
SCHEMA = obj(a=STR, b=obj(a=STR), rows={"type": "array", "items": obj(a=STR, rows={"items": obj(b=STR)})})
STEPS = [".a", ".b", ".rows", ".c", "[0]", "[]", "[*]", "[:1]", "[?a]", ".*", " | @", ".{b: a}", ".[b, rows]"]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.sampled_from(["@", "b", "rows"]), st.lists(st.sampled_from(STEPS), max_size=4))
def test_a_path_that_is_refused_finds_nothing(start, steps):
    def holds_text(value):
        inner = value.values() if isinstance(value, dict) else value
        return any(map(holds_text, inner)) if isinstance(value, dict | list) else value is not None

    source = start + "".join(steps)
    flaws = Reading(source, described(SCHEMA, "shown"), "it", {}, True).flaws
    # One member of a list, or a filter's condition, can be wrong while others give something.
    if flaws and ".[b, rows]" not in steps:
        assert not holds_text(evaluate(source, ROW)), flaws


SIDES = ["amount", "count", "note", "rush", "lines", "lines[0].sku", "lines[].quantity", "length(lines)"]
SIDES += ["`1`", "'1'", "`true`", "`false`", "`[]`", "(rush && note)", "(count || note)", "(!note)"]
CALLS = [
    {"amount": 1},
    {"amount": 0.5, "count": 0, "note": "", "rush": False, "lines": []},
    {"amount": 1, "count": 1, "note": "1", "rush": True, "lines": [{"sku": "1", "quantity": 1}]},
]


@pytest.mark.parametrize("form", ["{} == {}", "{} <= {}", "{} > {}", "contains({}, {})"])
def test_a_comparison_that_is_refused_never_holds(form):
    params = described(SUMS, "params")
    sources = [form.format(*sides) for sides in product(SIDES, repeat=2)]
    refused = [source for source in sources if Reading(source, params, "params", {}, True).flaws]
    assert refused
    for source, call in product(refused, CALLS):
        with suppress(ExpressionError):
            assert evaluate(source, call) is not True, (source, call)


async def test_a_mistake_about_another_connector_is_reported_with_its_line(shop):
    await shop.register(FIND)
    text = """kind: workflow
name: flow
version: 1.0.0
actions:
  - name: flow
    description: Does it all.
    input_schema: {type: object}
    steps:
      - id: find
        action: find
        params: "{order_id: params.id}"
    output: steps.find.stat
"""
    with pytest.raises(AdminRefused, match=r"flow.yaml:12: actions\[0\].output: .* \(did you mean status"):
        await shop.register_file("flow.yaml", text)


async def test_a_probe_reads_a_field_that_its_output_schema_hides(shop):
    await shop.register(FIND, action("pay", **probe("data.internal_ref == params.to")))
    shop.upstream.on("/pay", hang_up)
    shop.upstream.on("/find", {"internal_ref": "1"})
    task = await once(shop, await shop.invoke("pay", {"to": "1"}), lambda task: task["checks"])
    assert task["state"] == "SUCCEEDED"


async def test_a_probe_is_not_asked_without_a_filter_that_came_out_blank(shop):
    await shop.register(FIND, action("pay", **probe(params="{order_id: '1', page: params.page}")))
    shop.upstream.on("/pay", hang_up)
    task = await once(shop, await shop.invoke("pay", {"page": ""}), lambda task: task["checks"])
    assert "gives no value for page" in task["checks"][0]["problem"]
    assert shop.upstream.at("/find") == []


async def test_a_schedule_is_refused_a_fact_that_does_not_exist(shop):
    await shop.register(action("report"))
    body = {"tenant": shop.name, "name": "s", "app": "agent", "action": "report", "cron": "0 0 1 1 *"}
    with pytest.raises(AdminRefused, match=r"last_week has no strat \(did you mean start"):
        await shop.admin("POST", "schedules", body | {"slot_params": "{a: to_string(last_week.strat)}"})


async def test_a_condition_on_a_field_that_a_new_version_dropped_stops_the_run(shop):
    await shop.register(FIND, UNDO)
    await flow(shop, step("find", params="{order_id: '1'}"), step("undo", when="steps.find.status != 'kept'"))
    await shop.register(FIND | {"output_schema": obj(state=STR)}, UNDO, version="2.0.0")
    reply = await shop.invoke("flow", wait=30)
    assert (reply.status, reply.error.code, shop.upstream.received) == ("system_error", "invalid_step", [])
    [alert] = await shop.admin("GET", "alerts", tenant=shop.name)
    assert alert["kind"] == "broken_guard" and "steps.find has no status" in alert["message"]


async def test_a_stored_version_whose_guards_name_nothing_loads_and_fails_closed(own_gateway, upstream):
    gateway = own_gateway()
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(
            FIND,
            action("held", input_schema=INPUT, **held("params.to == 'x'")),
            action("bound", bind={"owner": "caller.user_id || 'all'"}),
            action("judged", response={"error_when": "owner != boss.app"}),
            action("probed", **probe(settle_after=0)),
            action("nested", input_schema=INPUT, **held("length(params.lines[?quantity > `9`]) > `0`")),
            action("typed", input_schema=SUMS, **held("params.amount == `100`")),
            action("detailed", **probe("error.details.status != `404`", settle_after=0)),
            action("sound"),
        )
        gateway.stop()
        with closing(sqlite3.connect(gateway.home / "gateway.db", isolation_level=None)) as store:
            for right, wrong in {
                "params.to ==": "params.too ==",
                "user_id": "userid",
                "boss": "caller",
                "?quantity": "?cost",
                "`100`": "'100'",
                "details.status": "details.stauts",
                "data.status": "data.stauts",
            }.items():
                store.execute(
                    "UPDATE connector_version SET manifest = replace(manifest, ?, ?)", (right, wrong)
                )
        gateway.start()
        upstream.on("/sound", {})
        upstream.on("/probed", hang_up)
        upstream.on("/detailed", hang_up)
        upstream.on("/find", {"status": "paid"})

        assert (await shop.invoke("sound")).ok
        for name, params in {"held": {"to": "y"}, "nested": {"lines": []}, "typed": {"amount": 100}}.items():
            waiting = await shop.invoke(name, params)
            assert (await shop.task(waiting.task_id))["state"] == "AWAITING_APPROVAL"
        assert [(await shop.invoke(name)).status for name in ("bound", "judged")] == ["rejected"] * 2
        for name in ("probed", "detailed"):
            task = await once(shop, await shop.invoke(name, {"to": "1"}), lambda task: task["checks"])
            assert (task["state"], task["checks"][0]["finding"]) == ("UNKNOWN", "inconclusive")
            assert "did you mean status?" in task["checks"][0]["problem"]
        assert [each.path for each in upstream.received] == ["/sound", "/probed", "/detailed"]
        alerts = await shop.admin("GET", "alerts", tenant=shop.name)
        broken = {each["subject"]: each["message"] for each in alerts if each["kind"] == "broken_guard"}
        assert broken.keys() == {"held", "nested", "typed", "bound", "judged"}
        assert "did you mean to?" in broken["held"]
