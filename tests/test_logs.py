"""Policies and values from logs."""

import numpy as np
import pandas as pd
import pytest

import jaxmpp as mp
from jaxmpp.advice.findings import findings
from jaxmpp.advice.task import read_task
from tests.tables import BADGE_SCHEME, BADGES, JUDGE, MARKET, MOVES, PAYOFFS

RANGE = (-182, 27)
LOG = MARKET.log(5000)


def test_5000_episodes_with_known_payoffs_beat_full_information():
    found = mp.design(PAYOFFS, logs=LOG, horizon=4, known_payoffs=True)
    assert 29 < found.value < MARKET.value(found.policy)
    assert found.logged == pytest.approx(LOG.reward.sum() / 5000)
    totals = LOG.groupby("episode").reward.sum()
    assert np.ptp(found.logged_interval) == pytest.approx(2 * 1.96 * totals.sem(), rel=1e-3)
    assert 0 < found.uplift_interval[0] < MARKET.value(found.policy) - 20.393
    assert not found.notes
    without_rewards = LOG.drop(columns="reward")
    assert (
        mp.design(PAYOFFS, logs=without_rewards, horizon=4, known_payoffs=True).value == found.value
    )


def test_50000_episodes_with_a_range_certify_more_than_was_earned():
    found = mp.design(PAYOFFS, logs=MARKET.log(50_000), horizon=4, reward_range=RANGE)
    assert found.logged + 5 < found.value < MARKET.value(found.policy)


def test_nothing_is_certified_without_a_range():
    found = mp.design(PAYOFFS.drop(columns=["prior", "sender"]), logs=LOG, horizon=4)
    assert found.value is None
    assert found.to_dict()["value"] is None
    assert MARKET.value(found.policy) > 23.98
    assert any("No bound is certified" in text for text, _ in found.sections())
    lower, upper = found.full_information_interval
    assert lower < 23.977 < upper


def coverage(logs, episodes, loss, **options):
    """How often the bound holds, and how often each interval holds the truth."""
    hits = []
    for seed in range(logs):
        log = MARKET.log(episodes, seed, loss=loss)
        task = read_task(PAYOFFS, None, logs=log, horizon=4, **options)
        rule = task.best[0]
        found = findings(task, rule, task.evaluator.play(rule), None)
        truth = MARKET.value(rule.scheme)
        truths = {"interval": truth, "logged_interval": 20.393, "uplift_interval": truth - 20.393}
        holds = np.allclose([MARKET.answered(x) for x in rule.scheme], rule.scheme, atol=1e-6)
        holds = holds and (found["value"] is None or found["value"] <= truth)
        hits.append([holds, *(found[x][0] <= y <= found[x][1] for x, y in truths.items())])
    return np.mean(hits, 0)


def test_over_200_logs_the_bounds_hold_and_the_intervals_cover():
    assert coverage(130, 1000, (0, 0), known_payoffs=True).min() > 0.9
    assert coverage(70, 1000, (0.0002, 5000), reward_range=(-5200, 30))[0] >= 0.95


def test_each_option_changes_the_bound():
    def bound(*transitions, **options):
        return mp.design(PAYOFFS, *transitions, logs=LOG, horizon=4, **options).value

    usual = bound(reward_range=RANGE)
    assert bound(MOVES, reward_range=RANGE) > usual
    assert bound(reward_range=RANGE, shared_prior=True) > usual
    assert bound(reward_range=RANGE, start="new") > usual
    assert bound(reward_range=RANGE, confidence=0.999) < usual
    assert bound(reward_range=(-500, 500)) < usual
    assert bound(reward_range=RANGE, margin=2) < usual
    by_step = pd.concat([PAYOFFS.assign(step=step) for step in (1, 2, 3, 4)])
    assert mp.design(by_step, logs=LOG, reward_range=RANGE).value < usual
    with pytest.raises(ValueError, match="known_payoffs applies to logs"):
        mp.design(JUDGE, known_payoffs=True)


def test_the_judges_bound_has_a_closed_form():
    from scipy.stats import beta

    log = pd.DataFrame({"outcome": ["guilty"] * 300 + ["innocent"] * 700, "action": "acquit"})
    found = mp.design(JUDGE, logs=log, known_payoffs=True)
    guilt = beta.ppf(0.025, 300, 701)
    assert found.value == pytest.approx(2 * guilt, abs=1e-5)
    assert found.estimate == pytest.approx(0.3 + 0.7 * guilt / (1 - guilt), abs=1e-5)


def test_a_log_that_contradicts_what_is_known_is_reported():
    noisy = LOG.assign(reward=LOG.reward + np.random.default_rng(0).normal(0, 5, len(LOG)))
    assert not mp.design(PAYOFFS, MOVES, logs=noisy, horizon=4, known_payoffs=True).notes
    wrong = (
        PAYOFFS.replace({"sender": {21.6: 25}}),
        MOVES.replace({"next_state": {"loyal": "burned", "burned": "loyal"}}),
    )
    payoffs, moves = mp.design(*wrong, logs=noisy, horizon=4, known_payoffs=True).notes
    assert "contradicts the sender's payoffs" in payoffs
    assert "'excellent', action 'buy bundle' the table has 25" in payoffs
    assert "contradicts the transitions" in moves


def test_discounting_with_logs():
    found = mp.design(PAYOFFS, logs=LOG, discount=0.9, known_payoffs=True)
    truth = MARKET.value([found.policy[0]] * 300, 0.9)
    assert (
        found.logged_interval[0]
        < MARKET.value([BADGE_SCHEME] * 300, 0.9)
        < found.logged_interval[1]
    )
    assert found.logged < found.value < found.interval[0] < truth < found.interval[1]


def test_an_audit_values_a_given_policy_from_a_log():
    options = {"logs": LOG, "horizon": 4, "known_payoffs": True}
    designed = mp.design(PAYOFFS, **options)
    assert mp.audit(PAYOFFS, designed.scheme, **options).value == pytest.approx(designed.value)
    today = mp.audit(PAYOFFS, BADGES, **options)
    assert today.value is None  # gold's two best actions are 8 cents apart
    assert not today.signals.sturdy.all()
    assert today.interval[0] < 20.393 < today.interval[1]


def test_cells_with_no_data_are_shown_as_such():
    estimates = mp.design(PAYOFFS, logs=LOG, horizon=4).estimates.query("step == 1")
    assert estimates.visits.sum() == len(LOG)
    assert (estimates.reward.isna() == (estimates.visits == 0)).all()
    assert not estimates.query("action == 'buy insured'").visits.any()
    np.testing.assert_allclose(estimates.prior[:28:4], MARKET.prior[0], atol=0.01)
