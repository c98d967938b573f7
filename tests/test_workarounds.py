"""A seed has the same draws alone and in a wide sweep, under each choice of workarounds."""

import functools

import jax
import numpy as np
import pytest

import jaxmpp as mp
from jaxmpp.cli.study_file import learner_kinds
from tests import cases
from tests.reference import lp

pytestmark = pytest.mark.slow
EPISODES, SEED = 40, 5


def alone(env, learner):
    return mp.run(env, learner, jax.random.key(SEED), EPISODES)


def in_a_wide_sweep(env, learner):
    results = mp.sweep(env, learner, seeds=16, episodes=EPISODES, workers=1, progress=False)
    return results.sel(seed=SEED).squeeze()


def assert_same_run(found, expected):
    np.testing.assert_allclose(found.reward, expected.reward, rtol=1e-5)
    np.testing.assert_allclose(found.regret, expected.regret, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("kind", learner_kinds())
def test_every_learner_with_the_workarounds_on_and_off(kind):
    needs_length = kind == "rai" or kind.endswith("textbook")
    learner = learner_kinds()[kind](*[EPISODES] * needs_length)
    hidden = {"feedback": "full", "receivers": "obedient"} if "opps" in kind else {}
    # The others plan as one of these does, and one step compiles sooner.
    has_steps = kind in ("op4", "opps", "posterior_sampling", "oracle", "myopic")
    court = cases.judge_with_reputation if has_steps else functools.partial(mp.make, "judge")
    env = court(rewards="bernoulli", **hidden)
    with mp.workarounds("off"):
        plain = alone(env, learner)
        assert_same_run(in_a_wide_sweep(env, learner), plain)
    assert_same_run(in_a_wide_sweep(env, learner), plain)
    assert np.ptp(np.diff(plain.reward[:10])) > 0 or kind == "no_information"  # it earns nothing


@pytest.mark.parametrize(
    ("name", "settings", "growth"),
    [
        ("random_tabular", {"horizon": 3, "rewards": "bernoulli"}, 0),
        ("random_tabular", {"horizon": 2, "states": 20}, 0.3),
        ("linear", {"horizon": 2, "states": 9}, 0),
    ],
)
def test_a_gpus_code_agrees_with_a_cpus(name, settings, growth):
    env, learner = mp.make(name, **settings), mp.OP4(replan_growth=growth)
    with mp.workarounds("gpu"):
        found = in_a_wide_sweep(env, learner)
    with mp.workarounds("cpu"):
        assert_same_run(found, alone(env, learner))


@pytest.mark.parametrize("solver", [mp.ProjectedGradient(), mp.ExactLP()])
@pytest.mark.parametrize("which", ["gpu", "off"])
def test_a_batch_of_solves_matches_highs(which, solver):
    rng = np.random.default_rng(0)
    tables = rng.dirichlet(np.ones(5), (3, 7)), *rng.random((2, 3, 7, 5, 3))
    with mp.workarounds(which):
        found = jax.vmap(jax.vmap(lambda *x: mp.solve(*x, solver=solver).value))(*tables)
    expected = [lp.optimum(*(x[i] for x in tables))[0] for i in np.ndindex(3, 7)]
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-5)


def test_off_leaves_nothing_but_plain_jax():
    def program():
        runs = jax.vmap(lambda key: mp.run(mp.make("random_tabular"), mp.OP4(), key, 9))
        return str(jax.make_jaxpr(runs)(jax.random.split(jax.random.key(0), 16)))

    ours = [" materialize ", " tiles[", " threefry[", " anywhere "]
    with mp.workarounds("cpu"):
        text = program()
    assert all(name in text for name in ours)
    with mp.workarounds("off"):
        text = program()
    assert not any(name in text for name in (*ours, "preferring_lanes", "optimization_barrier"))
    with pytest.raises(ValueError, match="Choose from: auto"), mp.workarounds("none"):
        pass
