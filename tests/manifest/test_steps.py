import pytest

from agent_reach.manifest.expressions import OverBudgetError, evaluate
from agent_reach.manifest.steps import Steps

DOUBLED = " | ".join(["[@,@]"] * 26)
DATA = {"text": "a" * 50_000, "list": list(range(5000)), "words": ["a"] * 5000}
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}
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


async def test_past_a_budget_nothing_is_sent_unasked_and_no_write_is_said_to_have_failed(shop):
    def write(name, **keys):
        request = {"method": "POST", "path": f"/{name}"}
        return {"name": name, "description": "Do it.", "input_schema": TEXT, "request": request} | keys

    guard = f"length(to_string({DOUBLED})) < `0`"
    copies = {"method": "POST", "path": "/", "json": {f"k{n}": "params.text" for n in range(100)}}
    await shop.register(
        write("selected", response={"select": DOUBLED}),
        write("judged", response={"error_when": guard}),
        write("guarded", approval={"when": guard}),
        write("bound", bind={"all": DOUBLED}),
        write("copied", request=copies),
    )
    names = ("guarded", "bound", "copied", "selected", "judged")
    replies = [await shop.invoke(name, {"text": DATA["text"]}) for name in names]
    assert [each.status for each in replies] == ["accepted", "rejected", "rejected", "success", "unknown"]
    assert all("too many steps" in str(each) for each in replies[1:])
    assert len(shop.upstream.received) == 2
