"""What a call is to add to its policy's totals, in the form that the ledger takes."""

from msgspec.structs import replace

from agent_reach.calls.context import Run
from agent_reach.calls.records import digest
from agent_reach.identity.apps import first_id
from agent_reach.ledger.task import Call, Charge
from agent_reach.policy.judging import Match
from agent_reach.policy.totals import Uncountable, effect_problem, share_of


def charge_for(run: Run, match: Match, salt: str) -> Charge:
    """Raises `Uncountable`."""
    rule, total = match.rule, match.rule.total
    assert total is not None
    if effect_problem(rule, run.action.name, run.action.effect):
        raise Uncountable("its total counts only writes, and this is a read")
    share = share_of(rule, match.facts)
    per = (first_id(each) if each == run.caller.app_id else each for each in share.per)
    # Of the rule only its name, so that editing it resets nothing.
    sum_id = digest(salt, "total", run.caller.tenant, rule.name, *per)
    return Charge(rule.name, sum_id, str(share.amount), str(total.max), total.window)


def left_to_people(call: Call, passed: list[Charge]) -> Call:
    """These still count, but their `max` no longer stops the call."""
    totals = tuple(replace(each, max=None) if each in passed else each for each in call.totals)
    return replace(call, totals=totals)
