"""The pure judge, and the compiled screen in front of it."""

import random
from decimal import Decimal

from agent_reach.manifest.expressions import ExpressionError, evaluate
from agent_reach.policy.comparisons import Unordered, strictly
from agent_reach.policy.document import Rule
from agent_reach.policy.judging import Case, Fault, Judge, matches, verdict
from agent_reach.protocol.requests import Caller, User

NOBODY = Caller("t", "a1", "bot")
ANN = Caller("t", "a1", "bot", "42", user=User("k", "idp", "42", groups=("staff",)))


def rule(name="r", then="approve", **keys):
    return Rule(name=name, actions=["*"], then=then, **keys)


def judged(rules, params, caller=ANN, lookup=None, assumed=None, called=(), known=()):
    case = Case(params, assumed | params if assumed else params, caller)
    found = matches(Judge(rules).concerned(case), case, {each.name: lookup for each in rules if each.lookup})
    return verdict(found, called, known)


def outcome(keys, params=None, **facts):
    found = judged([rule(**keys)], params or {}, **facts)
    return "refused" if found.denial else "held" if found.holds else "passed"


def test_only_a_plain_false_skips_a_rule():
    large = {"when": "params.n > `100` || params.force == `true`"}
    for expected, amounts in {
        "passed": [100, 99.5, "100", Decimal("99.99999999999999999999")],
        "held": [101, "101", None, Decimal("100.00000000000000000001")],
        "refused": ["1e9", " 900", [900], True],
    }.items():
        assert [outcome(large, {"n": each}) for each in amounts] == [expected] * len(amounts)
    assert outcome(large, {"n": 1, "force": "true"}) == "held"
    assert outcome({"when": "params.n > '100'"}, {"n": "99"}) == "passed"
    assert outcome({"when": "params.day > '2030-01-01'"}, {"day": "2029-12-31"}) == "passed"
    assert [outcome({"when": "params.x"}, {"x": each}) for each in (False, None, "", 0)] == [
        "passed",
        *["held"] * 3,
    ]


def test_a_param_that_is_left_out_has_the_value_that_the_system_assumes():
    everyone = {"when": "params.scope == 'all'"}
    assert outcome(everyone, assumed={"scope": "all"}) == "held"
    assert outcome(everyone, {"scope": "mine"}, assumed={"scope": "all"}) == "passed"
    assert outcome({"unless_known": "params.to"}, assumed={"to": "all@example.com"}) == "held"


def test_the_reason_says_when_the_app_gave_no_session_or_no_user():
    for session, said in (
        (None, "started no session"),
        ("chat-7", "started no"),
        ("ses_1", "the session may"),
    ):
        caller = Caller("t", "a1", "bot", session_id=session)
        assert said in judged([rule(after=["inbox.*"])], {}, caller, called=["inbox.*"]).holds[0].why
    own = [rule(lookup={"action": "get"}, when="lookup.customer != caller.user.id")]
    assert "no proven user" in judged(own, {}, NOBODY, {"customer": "42"}).denial.refusal
    assert "`lookup` that has no value." in judged(own, {}, ANN, {}).denial.refusal


def test_a_null_of_the_lookup_or_the_caller_refuses():
    blank = Caller("t", "a1", "bot", "")
    for when, lookup, caller, expected in [
        ("lookup.customer != caller.user_id", {"customer": "42"}, ANN, "passed"),
        ("lookup.customer != caller.user_id", {"customer": 42}, ANN, "passed"),
        ("lookup.customer != caller.user_id", {"customer": "042"}, ANN, "held"),
        ("lookup.customer != caller.user_id", {}, NOBODY, "refused"),
        ("lookup.customer != caller.user_id", {"customer": ""}, blank, "refused"),
        ("lookup.customer != caller.user.id", {"customer": "42"}, Caller("t", "a", "bot", "42"), "refused"),
        ("lookup.state == 'locked'", None, ANN, "refused"),
        ("lookup.lines[?state == 'locked'] != `[]`", {"lines": [{}]}, ANN, "refused"),
        ("contains(lookup.barred, caller.user_id)", {"barred": []}, NOBODY, "refused"),
        ("contains(lookup.barred, caller.user_id)", {"barred": [42]}, ANN, "held"),
        ("lookup.closed != `null`", {}, ANN, "passed"),
        ("not_null(lookup.state, 'open') == 'locked'", {}, ANN, "passed"),
        ("`false`", Fault("its lookup failed"), ANN, "refused"),
    ]:
        keys = {"when": when, "lookup": {"action": "get"}}
        assert outcome(keys, lookup=lookup, caller=caller) == expected, (when, lookup)
    assert outcome({"when": "caller.user_id == 'mallory'"}, caller=NOBODY) == "refused"


def test_whom_a_rule_names():
    assert [outcome({"apps": [each]}) for each in ("b*", "other")] == ["held", "passed"]
    assert [outcome({"groups": [each]}) for each in ("staff", "interns")] == ["held", "passed"]
    assert outcome({"groups": ["interns"]}, caller=NOBODY) == "held"


def test_deny_beats_approve_and_every_approval_is_asked():
    holds = [rule("one"), rule("two", unless_known="params.to", known=["*@example.com"], after=["inbox.*"])]
    params = {"to": ["ann@example.com", "bob@a.example", "eve@b.example"]}
    found = judged(holds, params, called={"inbox.*"}, known={"bob@a.example"})

    assert [(each.rule.name, each.values) for each in found.holds] == [
        ("one", ()),
        ("two", ("eve@b.example",)),
    ]
    assert [each.rule.name for each in judged(holds, params).holds] == ["one"]
    denied = judged([*holds, rule("no", "deny")], params)
    assert (denied.denial.rule.name, denied.holds) == ("no", [])


VALUES = [None, True, False, 0, 1, 100, 0.1, 1.0, 1e22, 10**22, Decimal("0.10000000000000000001")]
VALUES += ["", "a", "ab", "1", "100", "true", [], ["a"], [1], {}, {"a": 1}, {"a": "a"}]
READS = ["params.a", "params.b", "params.a.a", "length(params.b)", "caller.user_id", "caller.user.id"]
CONSTANTS = ["`1`", "`100`", "`0.1`", "`1e22`", "`true`", "`false`", "`null`", "'a'", "'1'", "''", "'42'"]


def condition(rng, depth=0):
    read, constant = rng.choice(READS), rng.choice(CONSTANTS)
    sign = rng.choice(["==", "!=", "==", "!=", "<", "<=", ">", ">="])
    if depth < 2 and rng.random() < 0.4:
        one, other = condition(rng, depth + 1), condition(rng, depth + 1)
        return rng.choice([f"({one} && {other})", f"({one} || {other})", f"!({one})"])
    return rng.choice(
        [
            *[f"{read} {sign} {constant}"] * 3,
            f"{constant} {sign} {read}",
            f"{read} {sign} {rng.choice(READS)}",
            f"{rng.choice(['starts_with', 'ends_with', 'contains'])}({read}, {constant})",
            f"contains(['a', {constant}], {read})",
            read,
        ]
    )


def answer(evaluator, when, params, caller=ANN):
    try:
        return evaluator(when, {"params": params, "caller": caller.facts()})
    except (ExpressionError, Unordered):
        return None


def test_the_screen_skips_only_what_the_interpreter_finds_false():
    rng, skipped = random.Random(1), 0
    rules = [rule(when=condition(rng)) for _ in range(400)]
    judge = Judge(rules)
    for _ in range(120):
        params = {name: rng.choice(VALUES) for name in "ab" if rng.random() < 0.9}
        caller = rng.choice([ANN, NOBODY, Caller("t", "a1", "bot", "")])
        for place in set(range(len(rules))).difference(judge.screen(params, caller)):
            skipped += 1
            assert answer(strictly, rules[place].when, params, caller) is False, (rules[place].when, params)
    assert skipped > 2000


def test_values_of_one_type_compare_as_in_any_other_expression():
    numbers = [each for each in VALUES if type(each) in (int, float, Decimal)]
    for kind in (numbers, ["", "a", "ab", "b"]):
        for params in ({"a": a, "b": b} for a in kind for b in kind):
            for when in (f"params.a {sign} params.b" for sign in ("==", "!=", "<", "<=", ">", ">=")):
                assert answer(strictly, when, params) is answer(evaluate, when, params), (when, params)


def test_a_named_recipient_passes_only_if_its_name_and_its_address_are_known():
    keys = {"unless_known": "recipients(params.to)", "known": ["*@example.com"]}
    known = {"李雷", "Li Lei", "li@b.cn", "Eve, 李雷"}
    for to in (
        "李雷 <li@b.cn>",
        "李雷<bo@example.com>",
        ['"Li Lei" <li@B.cn>', "<li@b.cn>", "li@b.cn"],
        None,
    ):
        assert outcome(keys, {"to": to}, known=known) == "passed", to
    for to in (
        "Call 555 now <li@b.cn>",
        "李雷 <eve@b.cn>",
        "li@b.cn <eve@b.cn>",
        "eve@b.cn <li@b.cn>",
        "Eve, 李雷 <li@b.cn>",
        "李雷 <li@b.cn>, eve@intranet",
        "李雷 <eve@b.cn,bo@example.com>",
        "李雷 <li@b.cn>\n",
        ["李雷 <li@b.cn>", "eve"],
        [{"address": "li@b.cn"}],
        {"address": "li@b.cn"},
        "",
    ):
        assert outcome(keys, {"to": to}, known=known) == "held", to
