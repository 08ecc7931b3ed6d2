"""What a call adds to a total, and to which of its sums."""

from decimal import Decimal

import pytest

from agent_reach.policy.document import Rule
from agent_reach.policy.totals import Tally, Uncountable, effect_problem, share_of


def rule(effects=None, **total):
    total = {"of": "params.amount", "per": "params.order", "max": 0.3, "window": 10} | total
    return Rule(name="cap", actions=["*"], effects=effects, total=total, then="deny")


def share(amount=1, order=1, of=None):
    return share_of(of or rule(), {"params": {"amount": amount, "order": order}})


def test_every_spelling_of_a_value_has_one_sum():
    uuid = "123e4567-e89b-12d3-a456-426614174000"
    alike = [
        [
            42,
            42.0,
            "42",
            " 42",
            "42\n",
            "042",
            "+42",
            "42.00",
            "4.2E1",
            "\uff14\uff12",
            "\u0664\u0662",
            "4\u200b2",
        ],
        [420, "42e1"],
        [-42],
        [0, -0.0, "000"],
        ["A-17", "a-17", " a-17\u00a0", "\u00e1-17"],
        ["A1-7"],
        [uuid, uuid.upper(), uuid.replace("-", ""), f"{{{uuid}}}"],
        [10**40 + 1],
        [10**40 + 2],
        ["1e999999999999999999999"],
    ]
    sums = [{share(order=each).per for each in spellings} for spellings in alike]
    assert [len(each) for each in sums] == [1] * len(alike)
    assert len(set().union(*sums)) == len(alike)


def test_what_cannot_be_counted_is_refused():
    texts = ["", "ten", "-1", " 1", "1,000", "1000e-3", "1e999999999", "NaN", "9" * 31, "0." + "0" * 30 + "1"]
    for amount in [None, True, -1, -0.01, [1], {}, 1e308, 5e-324, 10**5000, float("nan"), *texts]:
        with pytest.raises(Uncountable, match="`of`"):
            share(amount)
    for order in [None, "", " ", [42], {"id": 42}, "x" * 1001]:
        with pytest.raises(Uncountable, match="`per`"):
            share(order=order)


def test_a_rule_may_make_its_per_of_several_values():
    both = rule(per="[params.order, params.amount]")
    assert share(1, "A", both).per == share(1.0, "a", both).per != share(2, "a", both).per
    with pytest.raises(Uncountable):
        share(1, None, both)


def test_a_tally_is_exact_and_slides():
    tally = Tally()
    assert share("19.99").amount == share(19.99).amount == Decimal("19.99")
    for at in range(3):
        assert tally.passed([share(0.1)], at) == []
        tally.add([share(0.1)], at)
    assert tally.passed([share(1e-20)], 9) == [rule()]
    assert tally.passed([share(0.3, order=2)], 9) == tally.passed([share(0.1)], 10) == []
    assert tally.passed([share(0.2)], 10) == [rule()]


def test_a_read_cannot_be_counted():
    assert "order.get is a read" in effect_problem(rule(), "order.get", "read")
    assert effect_problem(rule(), "pay", "write") is effect_problem(rule(["write"]), "get", "read") is None
