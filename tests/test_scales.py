"""Payoffs of very different sizes in one problem, against exact fractions."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import jaxmpp as mp
from experiments.benchmarks.families import mixed, robust_sets, solve_all, uneven
from jaxmpp.persuasion import responses
from jaxmpp.persuasion.payoffs import centred, ruled_out
from jaxmpp.persuasion.problem import Problem
from jaxmpp.persuasion.program import repair
from jaxmpp.solvers.optimise import cold_start, optimise
from tests.cases import JUDGE
from tests.reference import exact, lp

TOLERANCE = 4e-6


def require_right(found, verdicts):
    assert found.converged.all()
    for verdict, gap in zip(verdicts, found.gap, strict=True):
        assert verdict.disobedience <= 0.75 * TOLERANCE
        assert abs(verdict.loss) <= 1e-3 * verdict.stakes
        assert verdict.loss <= gap + 1e-6 * verdict.stakes


def test_the_exact_lp_agrees_with_highs_on_even_scales():
    problems = mixed(8, 3, 3)
    for kind in ("plain", "intervals", "3 priors", "L1 ball"):
        sets = robust_sets(kind, problems[0])
        for i, tables in enumerate(zip(*problems, strict=True)):
            own = jax.tree.map(lambda x, i=i: x[i], sets)
            assert exact.optimum(*tables, **own) == pytest.approx(lp.optimum(*tables, **own)[0])
    assert exact.disobedience(*JUDGE[:2], [[0.5, 0.5], [0, 1]]) == pytest.approx(1 / 13)


@pytest.mark.parametrize(
    ("count", "solver"),
    [(200, mp.ProjectedGradient()), (1400, mp.ProjectedGradient()), (64, mp.ExactLP())],
    ids=["float64", "drafted in float32", "HiGHS"],
)
def test_a_huge_entry_or_a_rare_outcome_spoils_nothing(count, solver):
    problems = uneven(count, 4, 3)
    found = jax.device_get(solve_all(problems, {}, solver))
    require_right(found, exact.verdicts(problems, found.scheme))


@pytest.mark.parametrize("kind", ["intervals", "3 priors", "L1 ball"])
def test_nor_with_a_robust_set(kind):
    problems = uneven(48, 3, 3)
    sets = jax.tree.map(lambda x: x.astype(np.float32), robust_sets(kind, problems[0]))
    found = jax.device_get(solve_all(problems, sets, mp.ProjectedGradient()))
    require_right(found, exact.verdicts(problems, found.scheme, sets))


def test_a_warm_float32_solve_is_persuasive_and_its_gap_is_true():
    problems = uneven(200, 4, 3)

    @jax.jit
    @jax.vmap
    def twice(prior, receiver, sender):
        def again(start, thorough):
            found = optimise(problem, mp.ProjectedGradient(), start, thorough)
            return found.iterate, found

        problem = Problem(prior, receiver, sender)
        return jax.lax.scan(again, cold_start(problem), jnp.array([False, True]))[1]

    found = jax.device_get(twice(*problems))
    for turn in range(2):
        schemes, gaps = found.iterate.scheme[:, turn], found.gap[:, turn]
        for verdict, gap in zip(exact.verdicts(problems, schemes), gaps, strict=True):
            assert verdict.disobedience <= 0.75 * TOLERANCE
            assert verdict.loss <= gap + 1e-6 * verdict.stakes
    assert found.converged[:, 0].mean() < 0.9 < 0.97 < found.converged[:, 1].mean()


def test_repair_makes_any_array_a_persuasive_scheme(is_x64):
    priors, receivers, _ = uneven(400, 4, 3)
    rng = np.random.default_rng(0)
    arrays = rng.normal(0.5, 1, receivers.shape) * 10.0 ** rng.integers(-25, 3, receivers.shape)
    arrays[::2] = rng.random(arrays[::2].shape)
    arrays[::7, 0, 1], arrays[::5, 1, 1], arrays[::3, 2] = np.nan, np.inf, 0

    @jax.jit
    @jax.vmap
    def repaired(prior, receiver, array):
        scheme = repair(Problem(prior, receiver, receiver).program(), array)
        return scheme, responses.obeys(prior[:, None] * scheme, receiver, receiver)

    schemes, obeyed = jax.device_get(repaired(priors, receivers, arrays))
    assert obeyed.all()
    assert schemes.min() >= 0
    np.testing.assert_allclose(schemes.sum(-1), 1, atol=3e-7)
    worst = max(map(exact.disobedience, priors, receivers, schemes))
    assert worst <= 0.75 * responses.obedience_tolerance(schemes.dtype)
    assert ((schemes > 0.01) & (schemes < 0.99)).any((1, 2)).mean() > 0.3  # not mere revelation


CONVICTS = [[0, 1, 0]] * 3


@pytest.mark.parametrize(
    ("prior", "receiver", "sender", "value"),
    [
        ([0.6, 0.3, 0.1], [[1, 0, -1], [0, 1, -1], [0, -1e6, -2e6]], CONVICTS, 0.6 + 3e-8),
        ([0.7, 0.3, 0], [[1, 0, -1], [0, 1, -1], [0, 1, -1]], [[0, 1, -1e5]] * 3, 0.6),
        ([0.7, 0.3, 0], [[1, 0, -1], [0, 1, -1], [0, 1, -1]], [*CONVICTS[:2], [0, -1e5, 0]], 0.6),
        ([0.7, 0.3, 0], [[1, 0, -1], [0, 1, -1], [0, 1, -1]], [[0, 1, 1e10]] * 3, 0.6),
        ([0.333] * 3, [[1, 0, -1], [0, 1, -1], [1, 0, -1]], [[1000, 1001, 0]] * 3, 1000 + 2 / 3),
        (
            [0.5, 0.3, 0.2],
            [[5, 5, 0], [3, 4, 5], [5, 1, 3]],
            [[1, 2, 2], [2, 1, 1], [-1e7, 3, 2]],
            26 / 15,
        ),
        # The middle action is best at one belief only, which rounding to float32 would remove.
        ([0.5, 0.5, 0], [[0.7, 0.8, 0.9], [0.9, 0.8, 0.7], [0, 0, 0]], CONVICTS, 1),
    ],
)
def test_known_values(prior, receiver, sender, value):
    found = mp.solve(prior, receiver, sender)
    told = mp.explain(prior, receiver, sender, found.scheme)
    assert found.converged
    assert told.obeyed.all()
    assert exact.disobedience(prior, receiver, found.scheme) <= TOLERANCE
    np.testing.assert_allclose([found.value, told.sender_value], value, rtol=2e-6)


def test_a_traced_prior_is_rescaled_too():
    problems = [np.repeat([x], 200, 0) for x in ([0.333] * 3 + [0], np.eye(4, 3), [[1e3] * 3] * 4)]
    np.testing.assert_allclose(solve_all(problems, {}, mp.ProjectedGradient()).value, 1e3, 1e-6)


def test_a_rare_catastrophe_is_not_forgiven_and_a_margin_holds_beside_it():
    prior, receiver = [0.699, 0.3, 1e-3], [[1, 0, -1], [0, 1, -1], [0, -1e6, -2e6]]
    lying = mp.explain(prior, receiver, CONVICTS, [[0, 1, 0], [0, 1, 0], [1, 0, 0]])
    assert not lying.obeyed[1]
    found = mp.solve(prior, receiver, CONVICTS, margin=0.1)
    assert exact.disobedience(prior, receiver, found.scheme, margin=0.1) <= TOLERANCE
    assert found.value == pytest.approx(0.3 + 0.27 / 1.1, abs=1e-6)


def test_close_payoffs_are_obeyed_as_typed_and_as_rounded():
    rng = np.random.default_rng(0)
    for prior, receiver, sender in zip(*mixed(40, 3, 3), strict=True):
        receiver = 1 + 0.02 * receiver + [0, 0, -rng.integers(2)]
        scheme = mp.solve(prior, receiver, sender).scheme
        assert exact.disobedience(prior, receiver, scheme) <= TOLERANCE
        assert mp.explain(prior, receiver, sender, scheme).obeyed.all()


def test_centring_keeps_small_differences_beside_penalties_and_prizes():
    table = np.array([[1e6, 1e6 + 0.02, -1e10], [1e10, 0.3, 0.5], [0.3, -1e10, -1e10]])
    kept = centred(table).astype(np.float32)
    np.testing.assert_allclose(
        [kept[0, 1] - kept[0, 0], kept[1, 2] - kept[1, 1]], [0.02, 0.2], 1e-6
    )
    assert kept[2, 0] == np.float32(0.3)
    assert np.array_equal(centred(JUDGE[1]), JUDGE[1])
    ranked = ruled_out(kept, np.array([True, False, True]), 0.5)
    assert np.all(ranked[:, 1] < ranked[:, ::2].min(1) - 0.5)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([1e-8, 1e-3, 1e3, 1e7, 1e10]), st.integers(0, 5))
def test_changes_that_should_change_nothing(seed, size, change):
    """Every version has four outcomes and four actions, of which one each is spare at first."""
    rng = np.random.default_rng(seed)
    prior = np.append(rng.dirichlet(np.ones(3)), 0)
    receiver, sender = rng.random((2, 4, 4))
    receiver[:, 3] = receiver[:, 0] - 0.1
    best = float(exact.optimum(prior[:3], receiver[:3, :3], sender[:3, :3]))
    before = mp.solve(prior, receiver, sender)
    baseline = mp.explain(prior, receiver, sender, before.scheme)

    unit, shift = 1, 0
    if change == 0:
        receiver += size * rng.normal(size=(4, 1))
    elif change == 1:
        receiver *= size
    elif change == 2:
        sender, shift = sender + size, size
    elif change == 3:
        sender, unit = sender * size, size
    elif change == 4:
        receiver[:, 3] -= size
        sender[:, 3] = size * rng.normal(size=4)
    else:
        receiver[3], sender[3] = size * rng.normal(size=(2, 4))
    after = mp.solve(prior, receiver, sender)
    told = mp.explain(prior, receiver, sender, after.scheme)
    assert after.converged
    assert told.obeyed.all()
    np.testing.assert_allclose(after.scheme[:3], before.scheme[:3], atol=1e-3)
    found = np.array([after.value, told.sender_value, told.full_information, told.no_information])
    expected = unit * np.array([best, best, *baseline[-2:]], float) + shift
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-5 * unit)


def test_a_dominated_action_gives_what_available_gives_unless_there_is_a_margin():
    prior, receiver = [0.7, 0.3, 0], np.array([[1, 0, -0.01], [0, 1, 0.99], [0, 0, -1]])
    sender, mask = [[0, 1, 1e10]] * 3, [True, True, False]
    beaten, absent = (mp.solve(prior, receiver, sender, available=x) for x in (None, mask))
    for field in ("scheme", "value", "prices"):
        np.testing.assert_allclose(getattr(beaten, field), getattr(absent, field), atol=1e-6)
    assert beaten.gap < 1e-7
    assert mp.solve(prior, receiver, sender, margin=0.1).value == pytest.approx(0.3, abs=1e-6)


def test_pandas_inputs_are_matched_by_label():
    outcomes, actions = ["innocent", "guilty"], ["acquit", "convict"]
    prior = pd.Series({"guilty": 0.3, "innocent": 0.7})
    receiver = pd.DataFrame(JUDGE[1], outcomes, actions)
    sender = pd.DataFrame(JUDGE[2] * [[1], [2]], outcomes, actions).iloc[::-1, ::-1]
    found = mp.solve(prior, receiver, sender)
    np.testing.assert_allclose(found.scheme, [[4 / 7, 3 / 7], [0, 1]], atol=1e-6)
    assert found.value == pytest.approx(0.9)
    scheme = pd.DataFrame(np.asarray(found.scheme), outcomes, actions).iloc[::-1, ::-1]
    assert mp.explain(prior, receiver, sender, scheme).sender_value == pytest.approx(0.9)
    assert mp.solve(prior, receiver, sender, robust=mp.Intervals(prior, prior)).value == (
        pytest.approx(0.9)
    )
    with pytest.raises(ValueError, match=r"outcomes of prior are 'Guilty'.*receiver are 'guilty'"):
        mp.solve(prior.rename({"guilty": "Guilty"}), receiver, sender)
    with pytest.raises(ValueError, match="'guilty' twice"):
        mp.solve(prior.rename({"innocent": "guilty"}), receiver, sender)


@pytest.mark.parametrize("horizon", [1, 4])
def test_warm_steps_keep_up_with_exact_solves_beside_a_rare_ruinous_outcome(horizon):
    """A lender hears "no", "yes" or "a little" of borrowers, a few of whom are frauds."""
    his = [[0] * 5, [-2e5, -300, -40, 60, 250], [-3e4, -60, -5, 40, 90]]
    hers = [[0, 0, 0, 0, 40], [5, 30, 30, 32, 35], [2, 12, 12, 14, 15]]
    tables = np.transpose([his, hers], (0, 2, 1))[:, None]
    prior = [1e-4, 0.1999, 0.3, 0.3, 0.2]
    env = mp.tabular(prior, *tables, np.ones((1, 5, 3, 1)), [1], horizon=horizon)
    default, exact = (
        mp.run(env, mp.OP4(solver=solver), jax.random.key(0), 60_000 // horizon)
        for solver in (mp.ProjectedGradient(), mp.Pivoting())
    )
    assert default.regret[-1] <= 1.1 * exact.regret[-1]
    assert default.violations[-1] == 0
