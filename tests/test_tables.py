"""`design` and `audit` on tables."""

import itertools
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import jaxmpp as mp
from jaxmpp.advice import valuation
from jaxmpp.advice.page import value_by_margin
from tests import cases
from tests.reference import lp
from tests.tables import BADGE_SCHEME, BADGES, JUDGE, MARKET, MOVES, PAYOFFS, exact_gain, one_shot

FOUR_STEPS = {"start": "new", "horizon": 4}


def long_table(**arrays):
    shape = np.broadcast_shapes(*(x.shape for x in arrays.values()))
    axes = (
        ["step", "state"] * (len(shape) > 2)
        + ["outcome", "action"]
        + ["next_state"] * (len(shape) > 4)
    )
    labels = {
        axis: i.ravel() + 1 if axis == "step" else [f"{axis[-5:]} {n}" for n in i.ravel()]
        for axis, i in zip(axes, np.indices(shape), strict=True)
    }
    return pd.DataFrame(
        labels | {name: np.broadcast_to(x, shape).ravel() for name, x in arrays.items()}
    )


def sequential_tables(env):
    prior, receiver, sender, transition = cases.tables(env)
    prior = prior[..., None] if prior.ndim == 3 else prior[:, None, :, None]
    return long_table(prior=prior, receiver=receiver, sender=sender), long_table(
        probability=transition
    ).query("probability > 0")


def random_problem(random, kind="cents"):
    prior = (random.multinomial(17, [1 / 3] * 3) + 1) / 20
    if kind == "ties":
        return prior, *random.integers(0, 5, (2, 3, 3)).astype(float)
    receiver, sender = random.normal(size=(2, 3, 3)).round(2)
    if kind == "rare":
        prior, receiver[0] = [1e-7, 0.3999999, 0.6], (1e7 * receiver[0]).round()
    if kind == "huge":
        (receiver, sender)[random.integers(2)][*random.integers(3, size=2)] = -1e10
    return np.array(prior), receiver, sender


@pytest.mark.parametrize("kind", ["cents", "ties", "rare", "huge"])
def test_exported_policies_are_persuasive_in_exact_fractions(kind, tmp_path):
    random = np.random.default_rng(0)
    for _ in range(12):
        table = one_shot(*(problem := random_problem(random, kind)))
        found = mp.design(table)
        found.to_csv(tmp_path / "policy.csv")
        assert exact_gain(table, pd.read_csv(tmp_path / "policy.csv", dtype=str)) == 0
        assert not found.policy[found.task.best[0].scheme < 1e-15].any()
        if kind in ("cents", "ties"):
            prior, receiver, sender = problem
            assert found.value == pytest.approx(lp.optimum(*problem)[0], abs=1e-4)
            is_best = prior @ receiver >= (prior @ receiver).max() - 1e-12
            assert found.no_information == pytest.approx((prior @ sender)[is_best].max())


def test_rounding_puts_nothing_on_a_ruinous_action():
    receiver, sender = [[5, 5, 0], [3, 4, 5], [5, 1, 3]], [[1, 2, 2], [2, 1, 1], [-1e7, 3, 2]]
    found = mp.design(table := one_shot([0.5, 0.3, 0.2], receiver, sender))
    assert found.value == pytest.approx(26 / 15, abs=1e-5)
    assert exact_gain(table, found.scheme) == 0


def test_a_ruin_that_pooling_avoids_costs_no_precision():
    prior = [0.29, 0.24, 0.47]
    receiver = np.array([[-1.38, -1.65, 1.88], [0.99, -0.84, 0.5], [0.03, 1.1, 1.14]])
    sender = np.array([[-1.16, -0.61, 1.08], [0.31, -0.7, 1.32], [1.25, -0.14, -1e10]])
    receiver[1, 1] = 0.9
    best, _ = lp.optimum(np.array(prior), receiver, sender.clip(-1e3))
    assert best > -1
    assert mp.design(one_shot(prior, receiver, sender)).value == pytest.approx(best, abs=1e-5)


def test_where_no_decimals_will_do_the_policy_is_in_fractions():
    """The middle action is best at one belief alone, and the sender wants it above all."""
    table = one_shot([0.7, 0.3, 0], [[2, 1, 0], [0, 1, 2], [0, 0, 0]], [[0, 1, -1e7]] * 3)
    found = mp.design(table)
    assert found.scheme.loc[1, ["numerator", "denominator"]].tolist() == [3, 7]
    assert exact_gain(table, found.scheme) == 0
    assert "3/7" in list(found.sections())[1][1].probability.tolist()
    assert mp.audit(table, found.scheme).value == pytest.approx(0.6)


def test_a_tie_that_holds_only_as_typed_is_kept():
    receiver = [[0, -1, -9], [0, -1, -9], [0, 2, -9]]
    table = one_shot(["1/3"] * 3, receiver, [[0, 1, 0]] * 3)
    assert mp.design(table).value == mp.design(table.assign(prior=0.333)).value == pytest.approx(1)
    nearly = one_shot(
        [0.5, 0.5, 0], [[0, -(0.1 + 0.2), -9], [0, 0.3, -9], [0] * 3], [[0, 1, 0]] * 3
    )
    assert exact_gain(nearly, mp.design(nearly).scheme) == 0


def test_one_huge_loss_is_neither_risked_nor_overlooked():
    table = one_shot([0.6, 0.3, 0.1], [[1, 0, -2], [0, 1, -2], [0, -1e9, -2]], [[0, 1, 0]] * 3)
    assert mp.design(table).value == pytest.approx(0.6, abs=1e-5)
    rows = [("w0", "a1", 0.5), ("w0", "a0", 0.5), ("w1", "a1", 1), ("w2", "a1", 1)]
    reckless = mp.audit(table, pd.DataFrame(rows, columns=["outcome", "action", "probability"]))
    assert (reckless.value, reckless.signals.deviates.tolist()) == (0, [False, True])

    table = one_shot([0.7, 0.299, 0.001], [[1, 0, -2], [0, 1, -2], [0, -1e6, -2]], [[0, 1, 0]] * 3)
    found = mp.design(table, margin=0.1)
    audited = mp.audit(table, found.scheme, margin=0.1)
    assert audited.value == pytest.approx(0.299 * (1 + 0.9 / 1.1), abs=1e-5)
    assert audited.signals.sturdy.all()


def test_units_offsets_and_idle_rows_change_nothing():
    random = np.random.default_rng(1)
    for _ in range(3):
        prior, u, v = random_problem(random)
        policy = one_shot(prior, u, v).assign(probability=random.dirichlet([1] * 3, 3).ravel())
        idle = np.pad(u, (0, 1), constant_values=-1e9), np.pad(v, (0, 1), constant_values=-1e9)
        idle[0][3] = [1e9, 0, 0, -1e9]
        more = pd.concat(
            [policy, pd.DataFrame([{"outcome": "w3", "action": "a0", "probability": 1}])]
        )
        variants = [
            ((prior, u, v), policy, 1, 0),
            ((prior, u + 1e6, v), policy, 1, 0),
            ((prior, u, v + 1e6), policy, 1, 1e6),
            ((prior, u * 1e-10, v * 1e8), policy, 1e8, 0),
            ((prior, u * 1e8, v * 1e-10), policy, 1e-10, 0),
            (([*prior, 0], *idle), more, 1, 0),
        ]
        values = [
            (np.array([mp.design(table).value, mp.audit(table, given).value]) - offset) / scale
            for problem, given, scale, offset in variants
            for table in [one_shot(*problem)]
        ]
        np.testing.assert_allclose(values[1:], values[:1] * 5, atol=3e-5)


@pytest.mark.parametrize("repeats", [{"horizon": 4}, {"discount": 0.9}])
def test_a_penalty_gives_what_unavailability_gives(repeats):
    is_barred = (PAYOFFS.action == "buy insured") & (PAYOFFS.state != "loyal")
    table = PAYOFFS.assign(available=np.where(is_barred, "no", ""))
    table = table[~is_barred | (table.outcome == "gem")]
    table.loc[is_barred, ["receiver", "sender"]] = np.nan
    moves = MOVES.query("action != 'buy insured' or state == 'loyal'")
    barred = mp.design(table, moves, start="new", margin=0.2, **repeats)
    assert barred.scheme.query("action == 'buy insured'").state.unique().tolist() == ["loyal"]
    for penalty in (1e3, 1e7, 1e10):
        table = PAYOFFS.copy()
        table.loc[is_barred, ["receiver", "sender"]] = -penalty
        found = mp.design(table, MOVES, start="new", margin=0.2, **repeats)
        assert found.value == pytest.approx(barred.value, rel=1e-5)
        assert found.sensitivity.sturdier.as_given == pytest.approx(
            barred.sensitivity.sturdier.as_given, rel=1e-5
        )


def test_an_uncertified_policy_is_refused(monkeypatch):
    for name in ("ExactLP", "Knapsack", "Pivoting"):
        monkeypatch.setattr(valuation, name, lambda: mp.ProjectedGradient(steps=1, polish=False))
    with pytest.raises(ValueError, match="could not certify the best policy"):
        mp.design(JUDGE)


def test_the_markets_optimum_is_brittle_and_says_so():
    found = mp.design(PAYOFFS, MOVES, **FOUR_STEPS)
    figures = (found.value, found.receiver_value, found.full_information)
    assert figures == pytest.approx((48.309, 0.829, 23.977), abs=1e-3)
    assert exact_gain(PAYOFFS, found.scheme) == 0
    report = found.sensitivity
    assert (report.policy.payoffs_off, report.policy.prior_off) == (0, 0)
    sturdier = mp.design(PAYOFFS, MOVES, **FOUR_STEPS, **report.options)
    assert sturdier.sensitivity.sturdier is None
    assert sturdier.value == pytest.approx(report.sturdier.payoffs_off, abs=1e-3)
    for signs in itertools.product([0.99, 1.01], repeat=7):
        tilted = MARKET._replace(prior=MARKET.prior * signs)
        np.testing.assert_allclose(tilted.answered(sturdier.policy[0]), sturdier.policy[0])
    assert set(next(found.sections())[1].step) == {"1-4"}
    assert value_by_margin(found.task)[0.5][0] == pytest.approx(47.335, abs=1e-3)


def test_a_margin_keeps_the_value_when_buyers_care_less():
    found = mp.design(PAYOFFS, MOVES, **FOUR_STEPS, margin=0.5)
    cooler = MARKET._replace(receiver=MARKET.receiver - [0, 0.4, 0.4, 0.4])
    assert (found.value, cooler.value(found.policy)) == pytest.approx((47.335, 47.335), abs=1e-3)


def test_a_floor_agrees_with_one_program_over_occupancies():
    from scipy.optimize import linprog

    shape = (4, 3, 7, 4)
    basis = np.eye(np.prod(shape)).reshape(-1, *shape)
    arrivals = np.einsum("nhswa,swat->nht", basis[:, :-1], MARKET.moves)
    flows = basis.sum(4) - np.pad(arrivals, ((0, 0), (1, 0), (0, 0)))[..., None] * MARKET.prior
    starts = np.zeros(shape[:3])
    starts[0, 0] = MARKET.prior[0]
    regrets = np.einsum(
        "nhswa,swab->nhsab", basis, MARKET.receiver[..., None, :] - MARKET.receiver[..., None]
    )
    his, hers = (np.broadcast_to(x, shape).ravel() for x in (MARKET.receiver, MARKET.sender))
    limits = np.vstack([regrets.reshape(len(basis), -1).T, -his])
    for floor in (26.5, 45):
        ends = np.append(np.zeros(len(limits) - 1), -floor)
        best = linprog(-hers, limits, ends, flows.reshape(len(basis), -1).T, starts.ravel())
        found = mp.design(PAYOFFS, MOVES, **FOUR_STEPS, receiver_floor=floor)
        assert found.value == pytest.approx(-best.fun, abs=1e-3)
        assert floor <= found.receiver_value < floor + 0.01
        assert exact_gain(PAYOFFS, found.scheme) == 0
    with pytest.raises(ValueError, match=r"the most that was found for receivers is 49\.87"):
        mp.design(PAYOFFS, MOVES, **FOUR_STEPS, receiver_floor=60)


def test_two_types_of_judge():
    """One convicts at even odds and one at two to one. Both can be persuaded at once."""
    strict = JUDGE.assign(type="strict", share="75%", receiver=[2, 0, 0, 1], sender=None)
    table = pd.concat([JUDGE.assign(type="lax", share="25%"), strict])
    found = mp.design(table)
    assert found.value == pytest.approx(0.45, abs=1e-5)
    both = found.scheme.query("action == 'lax: convict / strict: convict'").probability
    assert [Fraction(str(x)) for x in both] == [Fraction("0.214285"), 1]
    assert mp.audit(table, found.scheme).shortfall == pytest.approx(0, abs=1e-9)
    plain = mp.audit(table, mp.design(JUDGE).scheme.rename(columns={"action": "signal"}))
    assert plain.value == pytest.approx(0.25 * 0.6, abs=1e-5)
    assert plain.signals.response.tolist() == ["acquit", "acquit", "convict", "acquit"]
    with pytest.raises(ValueError, match="row 6: sender is '5', but row 2"):
        mp.design(
            pd.concat([table[:4], strict.assign(sender=[0, 5, 0, 1])])
            .astype(str)
            .replace("5.0", "5")
        )


def test_the_badges_over_four_steps_and_for_ever():
    found = mp.audit(PAYOFFS, BADGES, MOVES, **FOUR_STEPS)
    assert (found.value, found.receiver_value) == pytest.approx((20.393, 26.50), abs=5e-3)
    assert found.signals.outcomes[2].startswith("2% of worn, 10% of fair")
    for_ever = mp.audit(PAYOFFS, BADGES, MOVES, start="new", discount=0.9)
    assert for_ever.value == pytest.approx(MARKET.value([BADGE_SCHEME] * 300, 0.9))


def test_an_audit_that_is_too_large_is_refused():
    table = one_shot([0.01] * 100, np.eye(100, 2), np.eye(100, 2))
    policy = {"outcome": [f"w{i // 10}" for i in range(1000)], "signal": range(1000)}
    with pytest.raises(ValueError, match="the limit is 16,777,216"):
        mp.audit(table, pd.DataFrame(policy).assign(probability=0.1), horizon=10_000)


def test_labels_stay_text_on_the_page(tmp_path):
    table = JUDGE.replace({"guilty": "<script>alert(1)</script>", "acquit": "a & b"})
    found = mp.design(table)
    for findings in (found, mp.audit(table, found.scheme)):
        findings.report(tmp_path / "page.html")
        page = (tmp_path / "page.html").read_text()
        assert "<script" not in page
        assert re.search("<td>a &amp; b</td>.*&lt;script&gt;.*data:image/png", page, re.DOTALL)


def test_a_sequential_table_in_any_order_works_with_design_plan_and_audit():
    table, transitions = (
        x.sample(frac=1, random_state=0) for x in sequential_tables(cases.judge_with_reputation())
    )
    found = mp.design(table, transitions.query("step == 1"), start="State 0")
    assert found.value == pytest.approx(1.5, abs=1e-5)
    assert mp.plan(found.env).value[0] @ found.env.initial == pytest.approx(1.5, abs=1e-4)
    audited = mp.audit(table, found.scheme, transitions, start="state 0")
    assert (audited.value, audited.shortfall) == pytest.approx((1.5, 0), abs=1e-5)
    assert not audited.signals.deviates.any()
    assert mp.design(
        table.query("step == 2 or state == 'state 0'"), transitions
    ).value == pytest.approx(1.5, abs=1e-5)
    assert mp.design(
        table.assign(initial=1.0 * (table.state == "state 0")), transitions
    ).value == pytest.approx(1.5, abs=1e-5)

    faults = [
        (transitions, None, "Name the first with start"),
        (None, "state 0", "transitions is needed"),
        (transitions.replace("state 1", "stale"), "state 0", "row .*'stale' is unknown"),
        (
            transitions.query("action == 'ction 0'"),
            "state 0",
            "transition probabilities for .* are missing",
        ),
    ]
    for moves, start, message in faults:
        with pytest.raises(ValueError, match=message):
            mp.design(table, moves, start=start)


def test_a_table_without_steps_repeats_for_a_horizon_or_for_ever():
    judge = JUDGE
    assert mp.design(judge, horizon=3).value == pytest.approx(1.8, abs=1e-5)
    env = mp.make("random_tabular", horizon=1, states=3, prior_by_state=True)
    tables = [x.drop(columns="step") for x in sequential_tables(env)]
    for foresight in (0, 0.9):
        found = mp.design(*tables, start="state 1", discount=0.9, receiver_discount=foresight)
        assert found.value == pytest.approx(
            float(mp.plan_discounted(env, 0.9, foresight).value[1]), abs=1e-3
        )
        assert found.value > max(found.full_information, found.no_information)


def test_an_audit_of_badges_and_of_a_policy_that_overreaches():
    judge = JUDGE
    rows = [("innocent", "plain", 0.8), ("innocent", "gold", 0.2), ("guilty", "gold", 1)]
    badges = mp.audit(judge, pd.DataFrame(rows, columns=["outcome", "signal", "probability"]))
    assert (badges.value, badges.receiver_value, badges.shortfall) == pytest.approx(
        (0.44, 0.86, 0.16), abs=1e-6
    )
    assert badges.signals.response.tolist() == ["acquit", "convict"]
    np.testing.assert_allclose(badges.posteriors.probability, [1, 0, 0.14 / 0.44, 0.3 / 0.44])

    rows = [
        ("innocent", "plain", 0.57, None),
        ("innocent", "gold", 0.43, "convict"),
        ("guilty", "gold", 1, None),
    ]
    greedy = mp.audit(
        judge, pd.DataFrame(rows, columns=["outcome", "signal", "probability", "action"])
    )
    assert (greedy.value, greedy.signals.deviates.tolist()) == (0, [False, True])
    assert greedy.signals.gain[1] == pytest.approx(0.001 / 0.601)
