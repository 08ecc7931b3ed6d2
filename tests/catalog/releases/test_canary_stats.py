"""Automatic rollback, in seeded simulation."""

import random

import pytest

from agent_reach.catalog.releases.canary_stats import CanaryStats


def release(seed, calls, share, result_of):
    """How many calls the canary had got when it was withdrawn, or None."""
    dice, trial, taken = random.Random(seed), CanaryStats(), 0
    for number in range(calls):
        if dice.random() < share:
            taken += 1
            trial.canary(result_of(dice, number, True))
        elif trial.stable(result_of(dice, number, False)):
            return taken
    return None


def failing(canary, stable, how="system_error"):
    return lambda dice, _, is_canary: how if dice.random() < (canary if is_canary else stable) else "success"


@pytest.mark.parametrize("how", ["system_error", "business_error"])
@pytest.mark.parametrize("share", [0.05, 0.5])
def test_a_broken_version_is_withdrawn_within_20_calls(how, share):
    taken = [release(seed, 5000, share, failing(1, 0.01, how)) for seed in range(200)]
    assert sorted(taken)[-1 if share == 0.05 else -10] <= 20


def test_a_shaky_version_is_withdrawn():
    assert all(release(seed, 20_000, 0.05, failing(0.2, 0.01)) for seed in range(20))


@pytest.mark.parametrize(("share", "errors", "releases"), [(0.05, 0.01, 120), (0.5, 0.3, 30)])
def test_an_equally_good_version_stays(share, errors, releases):
    same = failing(errors, errors, "business_error")
    withdrawn = [seed for seed in range(releases) if release(seed, 5000, share, same)]
    assert len(withdrawn) < releases / 100


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
def test_an_outage_of_both_withdraws_nothing_though_the_canary_s_breaker_closes_last(share):
    def outage(_, number, is_canary):
        if 300 <= number < 400:
            return "system_error"
        return "refused" if 400 <= number < (900 if is_canary else 600) else "success"

    assert [seed for seed in range(30) if release(seed, 1200, share, outage)] == []


def test_the_canary_s_own_breaker_counts_against_it():
    trial = CanaryStats()
    for result in ["system_error"] * 2 + ["refused"] * 3:
        trial.canary(result)
    figures = next(filter(None, (trial.stable("success") for _ in range(100))))
    assert (figures.canary_calls, figures.canary_failures, figures.stable_failures) == (5, 5, 0)


@pytest.mark.parametrize(("share", "withdrawn"), [(0.95, 20), (0.2, 20), (0.01, 0)])
def test_rejections_that_the_stable_version_would_not_make_need_none_of_its_calls(share, withdrawn):
    def condemned(seed):
        dice, trial = random.Random(seed), CanaryStats()
        return any(
            trial.regressed() if dice.random() < share else trial.canary("success") for _ in range(3000)
        )

    assert sum(map(condemned, range(20))) == withdrawn
