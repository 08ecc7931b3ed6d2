"""What a call adds to a rule's total, and to which of its sums. Pure: `ledger/totals.py` keeps the sums."""

import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID

from agent_reach.manifest.expressions import ExpressionError, evaluate
from agent_reach.policy.document import Rule

# On each side of the point. It keeps sums small, whatever exponent a call comes with.
MAX_DIGITS = 30
_MAX_PER = 1000
# No exponent: a system that reads "1000e-3" up to the letter would pay 1000.
_DECIMAL_TEXT = re.compile(r"[0-9]{1,100}(\.[0-9]{1,100})?")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,4})?")
_NO_AMOUNT = (
    f"its `of` must be a number from 0 up, with at most {MAX_DIGITS} digits on each side of the point"
)
_NO_PER = f"its `per` must be a number, or a text of 1 to {_MAX_PER} characters"


class Uncountable(Exception):
    """The call must be refused. The message quotes none of its values."""


class Share(NamedTuple):
    """A call's part in one rule's total."""

    rule: Rule
    # The same for every spelling of one value.
    per: tuple[str, ...]
    amount: Decimal


def effect_problem(rule: Rule, action: str, effect: str) -> str | None:
    """Why a rule that applies to this action cannot count its calls. A read has no commit to count in."""
    if rule.total is None or effect != "read" or (rule.effects and effect not in rule.effects):
        return None
    return (
        f"a total counts only writes, and {action} is a read. "
        "Narrow `actions`, or add `effects: [write, idempotent]`"
    )


def share_of(rule: Rule, facts: Mapping[str, Any]) -> Share:
    """`facts` are `params`, `caller` and `lookup`. Raises `Uncountable`."""
    total = rule.total
    assert total is not None
    try:
        amount = evaluate(total.of, dict(facts))
        per = evaluate(total.per, dict(facts)) if total.per else None
    except ExpressionError:
        raise Uncountable("its total cannot be evaluated") from None
    if total.per is None:
        return Share(rule, (), _amount(amount))
    # Only a list that the rule itself makes. One that the call sent could be padded to get a fresh sum.
    parts = per if isinstance(per, list) and total.per.lstrip().startswith("[") else [per]
    return Share(rule, tuple(map(_one_spelling, parts)), _amount(amount))


class Tally:
    """Totals in memory, for calls that are over. Give it them oldest first."""

    def __init__(self) -> None:
        self._entries = defaultdict[tuple[str, ...], deque[tuple[float, Fraction]]](deque)
        self._sums = defaultdict[tuple[str, ...], Fraction](Fraction)

    def passed(self, shares: Iterable[Share], at: float) -> list[Rule]:
        """The rules whose `max` a call at that time would pass. It counts nothing."""
        found = []
        for rule, per, amount in shares:
            assert rule.total is not None
            entries = self._entries[key := (rule.name, *per)]
            while entries and entries[0][0] <= at - rule.total.window:
                self._sums[key] -= entries.popleft()[1]
            if rule.total.max < self._sums[key] + Fraction(amount):
                found.append(rule)
        return found

    def add(self, shares: Iterable[Share], at: float) -> None:
        """For a call that the policy lets through, and that took effect or may have."""
        for rule, per, amount in shares:
            self._entries[key := (rule.name, *per)].append((at, Fraction(amount)))
            self._sums[key] += Fraction(amount)


def _amount(value: Any) -> Decimal:
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    if not (is_number or (isinstance(value, str) and _DECIMAL_TEXT.fullmatch(value))):
        raise Uncountable(_NO_AMOUNT)
    if is_number and not 0 <= value < 10**MAX_DIGITS:
        raise Uncountable(_NO_AMOUNT)
    # A float's shortest text is what its system is sent.
    amount = Decimal(str(value))
    if amount.adjusted() >= MAX_DIGITS or int(amount.as_tuple().exponent) < -MAX_DIGITS:
        raise Uncountable(_NO_AMOUNT)
    return amount


def _one_spelling(value: Any) -> str:
    """Errs towards one sum for two things, which refuses too much, and never towards two for one."""
    if not isinstance(value, str | int | float) or len(text := str(value)) > _MAX_PER:
        raise Uncountable(_NO_PER)
    # Databases often compare with no regard to case, width, accents, spaces or what cannot be seen.
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    text = "".join(each for each in folded if not _is_ignored(each))
    if not text:
        raise Uncountable(_NO_PER)
    with suppress(ValueError):
        text = UUID(text).hex
    if not _NUMBER.fullmatch(text):
        return text
    sign, digits, exponent = Decimal(text).as_tuple()
    figures = "".join(map(str, digits)).rstrip("0")
    return f"{'-' * sign}{figures}e{int(exponent) + len(digits) - len(figures)}" if figures else "0"


def _is_ignored(character: str) -> bool:
    return unicodedata.category(character) in ("Zs", "Zl", "Zp", "Cc", "Cf", "Mn")
