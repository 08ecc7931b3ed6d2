import pytest

from agent_reach.connectors.kinds import kind_named
from agent_reach.protocol.replies import Refusal
from agent_reach.schema.params import ParamRules
from tests.schema.schemas import INT, STR, obj
from tests.support.gateway import action

THREE = {**INT, "default": 3}


def rules(schema, use="system"):
    return ParamRules(schema, {}, (), lambda name: use)


@pytest.mark.parametrize(
    "schema",
    [
        obj(["n"], n=THREE),
        {"allOf": [obj(n=THREE), {"required": ["n"]}]},
        obj(["n"], n={"$ref": "#/$defs/n"}) | {"$defs": {"n": THREE}},
    ],
)
@pytest.mark.parametrize("sent", [{}, {"n": None}, {"n": ""}])
def test_a_required_param_gets_its_default_and_is_listed_as_optional(schema, sent):
    assert rules(schema).accept(sent)[0] == {"n": 3}
    assert rules(schema).accept({"n": 0}) == ({"n": 0}, [])
    assert "required" not in str(rules(schema).visible_schema)
    assert "required" in str(schema)


def test_so_does_a_required_field_of_an_object_that_was_sent():
    lines = rules(obj(lines={"type": "array", "items": obj(["sku", "n"], sku=STR, n=THREE)}))
    assert lines.accept({"lines": [{"sku": "a"}]})[0] == {"lines": [{"sku": "a", "n": 3}]}
    assert lines.accept({})[0] == {}
    assert lines.visible_schema["properties"]["lines"]["items"]["required"] == ["sku"]


@pytest.mark.parametrize(
    "schema",
    [
        obj(["n"], n={**INT, "default": None}),
        obj(["n"], n={"enum": ["a"], "default": "b"}),
        obj(n=THREE, m=INT) | {"oneOf": [{"required": ["n"]}, {"required": ["m"]}]},
    ],
)
def test_a_default_that_does_not_fit_or_would_choose_a_branch_is_not_used(schema):
    with pytest.raises(Refusal, match="`n` is required"):
        rules(schema).accept({})
    assert rules(schema).visible_schema is schema


def test_an_optional_default_never_refuses_a_call():
    schema = obj(a={**INT, "default": "3"}, b={**INT, "minimum": 5, "default": 1}, c=THREE, d=INT)
    schema["not"] = {"required": ["c", "d"]}
    assert rules(schema, "gateway").accept({"d": 1}) == ({"d": 1, "a": 3}, ["a: set to its default"])


def http(method, path="/", **more):
    return "http", {"request": {"method": method, "path": path, **more}}


@pytest.mark.parametrize(
    ("kind", "keys", "use"),
    [
        (*http("GET"), "system"),
        (*http("GET", "/{n}"), "gateway"),
        (*http("PATCH"), "nobody"),
        (*http("PATCH", query={"n": "params.n"}), "system"),
        ("command", {"run": ["/bin/x", "{n}"]}, "gateway"),
        ("command", {"run": ["/bin/x", ["-n", "{n}"]]}, "system"),
        ("command", {"run": ["/bin/x", ["-n", "{n}"]], "effect": "read"}, "gateway"),
        ("smtp", {"message": {"to": "'a@example.com'"}}, "gateway"),
        ("amqp", {"publish": {"routing_key": "params.n"}}, "gateway"),
        ("amqp", {"publish": {"exchange": "x"}}, "system"),
        ("workflow", {"steps": [{"id": "a", "action": "a"}]}, "gateway"),
        *(
            ("sql", {"statement": statement}, use)
            for statement, use in {
                "SELECT 1 WHERE a = :n OR :n IS NULL": "gateway",
                "UPDATE t SET a = :n": "gateway",
                "UPDATE t SET a = coalesce(a, 0) + :n": "gateway",
                "UPDATE t SET a = 1 WHERE b = COALESCE(:n, b)": "gateway",
                "UPDATE t SET b = (SELECT 1 FROM u WHERE 1), a = coalesce(:n, a)": "nobody",
                "UPDATE t SET a = IFNULL(CAST(:n AS int), a)": "nobody",
                "UPDATE t SET a = CASE WHEN :n::int IS NULL THEN a ELSE :n END": "nobody",
                "INSERT INTO t VALUES (:n) ON CONFLICT DO UPDATE SET n = COALESCE(excluded.n, t.n)": "nobody",
            }.items()
        ),
    ],
)
def test_each_kind_says_who_applies_an_optional_default(kind, keys, use):
    [model] = kind_named(kind).manifest.model_fields["actions"].annotation.__args__
    spec = model.model_validate({"name": "a", "description": "A.", "input_schema": obj(n=THREE), **keys})
    assert spec.default_use("n") == use


async def test_a_partial_update_sends_only_required_defaults_and_its_tool_says_so(shop):
    schema = obj(["version"], version=THREE, state={**STR, "default": "open"}, note=STR)
    await shop.register(action("edit", "PATCH", input_schema=schema))
    shop.upstream.on("/edit", {})
    assert (await shop.invoke("edit", {"note": "x"})).ok
    assert shop.upstream.received[0].json == {"note": "x", "version": 3}
    _, listed = await shop.request("GET", "/v1/tools")
    assert listed["tools"][0]["input_schema"] == obj(version=THREE, state=STR, note=STR)


async def test_leaving_out_a_param_does_not_get_round_an_approval_of_its_default(shop):
    schema = obj(scope={**STR, "default": "all"})
    await shop.register(action("wipe", input_schema=schema, approval={"when": "params.scope == 'all'"}))
    shop.upstream.on("/wipe", {})
    held = await shop.invoke("wipe")
    assert (await shop.task(held.task_id))["state"] == "AWAITING_APPROVAL"
    assert (await shop.invoke("wipe", {"scope": "mine"})).ok
