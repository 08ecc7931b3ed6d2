from random import Random

import pytest

from agent_reach.schema.budget import OverBudget
from agent_reach.schema.compiling import compile_schema
from agent_reach.schema.patterns import Pattern

ATOMS = r"""a b A 1 é . \d \D \w \W \s \S \. \- \/ \n \t \cJ \x41 \u00e9 \u{e9} \p{L} \P{Lu} \p{Han}
[a-c] [^a] [\d_] [^\W] [\s\S] [^\S\n] [\D1] [a[] [a^] [+--] [\b] [.$] [\]]
[\u4e00-\u9fa5] [^\p{L}\d]""".split()  # noqa: SIM905
COUNTS = ["", "", "", "*", "+", "?", "*?", "{2}", "{1,}", "{0,2}"]
CHARACTERS = "aabbA1_ -.,$^[]\n\r\t\béÉ٣中\xa0\x85\u2028\ufeff😀"


def pattern(rng, depth=2):
    parts = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.randrange(6) if depth else 0
        if kind == 3:
            parts.append(
                f"({rng.choice(['', '?:'])}{pattern(rng, depth - 1)}|{pattern(rng, 0)}){rng.choice(COUNTS)}"
            )
        elif kind == 4:
            parts.append(f"(?{rng.choice('=!')}{pattern(rng, depth - 1)})")
        elif kind == 5:
            parts.append(rng.choice(["^", "$", r"\b", r"\B", "(?<=a)", r"(?<!\d)"]))
        else:
            parts.append(rng.choice(ATOMS) + rng.choice(COUNTS))
    return "".join(parts)


def test_patterns_with_look_aheads_give_the_native_verdicts():
    rng, verdicts = Random(1), []
    for _ in range(500):
        source = f"(?=[^~]){pattern(rng)}"
        native, ours = compile_schema({"pattern": source}), Pattern(source)
        assert ours._stoppable, source
        for _ in range(20):
            text = "".join(rng.choices(CHARACTERS, k=rng.randrange(6)))
            verdicts.append(native.is_valid(text))
            assert ours.matches(text) == verdicts[-1], (source, text)
    assert min(verdicts.count(True), verdicts.count(False)) > 1000


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ("(?=.*[0-9])(?=.*[A-Z]).{8,}", "Passw0rds", "passw0rds"),
        ("(?=.*[0-9])(?=.*[A-Z]).{8,}", "word " * 600 + "\nPassword1", "word " * 600 + "\npassword1"),
        (r"(?!x)(?=.+?[A-Z])(?=\D*\d).{8,}", "word " * 2000 + "\nmyPassword1", "a" * 10_000),
        (r"^(?!\s*$).+", " a", "  "),
        (r"^(?<q>['x]).*\k<q>$", "'a'", "'ax"),
        (r"^(.)\1$", "aa", "aa\n"),
        ("(?i)^(?!admin)é", "É", "ADMIN"),
        ("^(?!b)a{e}$", "a{e}", "a"),
        ("^[A-Za-z0-9+/]*={0,2}$", "QUJD" * 250_000, "QUJD" * 250_000 + "!"),
        (r"^(\w+\s?)*$", "some words", "a" * 1000 + "!"),
        (r"^[\s\S]{1,65535}$", "a" * 65535, "a" * 65536),
    ],
    ids=lambda each: each[:20],
)
def test_ordinary_patterns_and_texts(source, good, bad):
    assert Pattern(source).matches(good)
    assert not Pattern(source).matches(bad)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("(?=.*[0-9]|.*!)(?=.*[A-Z]).{8,}", "a" * 150_000),
        ("^(?=a)(a|aa)+$", "a" * 200 + "!"),
        ("(?:(?:(?:(?=a)a){1000}){1000}){1000}", "a"),
    ],
    ids=["look-ahead", "exponential", "too large to compile"],
)
def test_a_match_that_would_take_long_is_given_up(source, text):
    with pytest.raises(OverBudget):
        Pattern(source).matches(text)


def test_skipping_past_a_failed_look_ahead_changes_no_verdict():
    rng, verdicts = Random(2), []
    for _ in range(400):
        looks = (
            f"(?{rng.choice('===!')}{rng.choice(['.', '.', '[^a]', '[a-c]', ATOMS[7]])}"
            f"{rng.choice(['*', '*', '+', '*?'])}{pattern(rng, 1)}{rng.choice(['', '', '', '|b'])})"
            for _ in range(rng.randint(1, 2))
        )
        source = "".join(looks) + pattern(rng, 0) + rng.choice(["", "", "", "|1"])
        native, ours = compile_schema({"pattern": source}), Pattern(source)
        assert ours._stoppable, source
        for _ in range(20):
            text = "".join(rng.choices(CHARACTERS + "\n\naab1", k=rng.randrange(12)))
            verdicts.append(native.is_valid(text))
            assert ours.matches(text) == verdicts[-1], (source, text)
    assert min(verdicts.count(True), verdicts.count(False)) > 1000
