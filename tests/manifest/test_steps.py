import pytest

from agent_reach.manifest.expressions import OverBudgetError, evaluate
from agent_reach.manifest.steps import Steps

DOUBLED = " | ".join(["[@,@]"] * 26)
DATA = {"text": "a" * 50_000, "list": list(range(5000)), "words": ["a"] * 5000}
COSTLY = [
    DOUBLED,
    " | ".join(["{a: @, b: @}"] * 26),
    " | ".join(["[@,@][]"] * 40) + " | length(@)",
    "text | " + " | ".join(["join('', [@,@])"] * 30) + " | length(@)",
    "length(join(text, words))",
    f"length(to_string({DOUBLED}))",
    f"({DOUBLED}) == ({DOUBLED})",
    f"contains({DOUBLED}, {DOUBLED} | [0])",
    f"length({DOUBLED} | {'[*]' * 26})",
    f"length(sort_by(list, &length(to_string({'[@,@] | ' * 8} @))))",
    f"map(&'{'a' * 2000}', list)",
    f"list | {'[@,@] | ' * 12} {'[]' * 11} | length([*].sort(@))",
    f"text | {'[@,@] | ' * 12} {'[]' * 11} | length([?contains(@, 'ab')])",
    " | ".join(["[@]"] * 200),
]


@pytest.mark.parametrize("source", COSTLY, ids=range(len(COSTLY)))
def test_an_expression_that_multiplies_is_stopped(source):
    with pytest.raises(OverBudgetError, match="too many steps"):
        evaluate(source, DATA)


def test_the_budget_grows_with_the_data():
    rows = [{"id": n, "name": f"Customer {n}", "tags": ["a", "b"], "open": n % 2 == 0} for n in range(30_000)]
    source = "sort_by(rows[?open && contains(tags, 'a')], &name)[*].{id: id, as: join(' ', [name, tags[0]])}"
    found = evaluate(source, {"rows": rows})
    assert (len(found), found[0]) == (15_000, {"id": 0, "as": "Customer 0 a"})


def test_expressions_can_share_one_budget():
    for _ in range(100):
        evaluate("sum(list)", DATA)
    with pytest.raises(OverBudgetError), Steps(DATA):
        for _ in range(100):
            evaluate("sum(list)", DATA)
