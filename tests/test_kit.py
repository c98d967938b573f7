"""Learners that are built from `mp.kit`."""

import ast
import inspect

import jax
import numpy as np
import pytest
from scipy import stats

import jaxmpp as mp
from experiments.rebuilt_op4 import RebuiltOP4
from jaxmpp import kit
from tests.learners import Counter

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("random_tabular", {"horizon": 3, "rewards": "bernoulli"}),
        ("linear", {"horizon": 2, "states": 3}),
    ],
)
def test_op4_rebuilt_from_the_kit_gives_op4s_results(name, settings):
    env = mp.make(name, **settings)
    ours, theirs = (mp.run(env, learner, KEY, 300) for learner in (mp.OP4(), RebuiltOP4()))
    np.testing.assert_allclose(theirs.reward, ours.reward, rtol=1e-6)
    np.testing.assert_allclose(theirs.regret, ours.regret, rtol=1e-4)


@pytest.mark.parametrize("is_pooled", [False, True])
def test_cells_are_the_counts_by_meaning(is_pooled):
    rng = np.random.default_rng(0)
    steps = () if is_pooled else (2,)
    sender, moves = 50 + rng.random((*steps, 3, 2, 2)), rng.dirichlet([1] * 3, (*steps, 3, 2, 2))
    options = {"horizon": 2, "rewards": "bernoulli", "receivers": "obedient"}
    env = mp.tabular([0.4, 0.6], np.zeros((3, 2, 2)), sender, moves, [1, 0, 0], **options)
    policy = np.full(env.sender.shape, 0.5)
    seen = jax.vmap(mp.rollout, (None, None, 0))(env, policy, jax.random.split(KEY, 300))
    counts = kit.TransitionCounts.empty(env.public).updated(env.public, seen)
    cells, seen = counts.cells(env.public), jax.device_get(seen)

    rows = np.broadcast_to(np.arange(2) * (not is_pooled), seen.state.shape)
    for cell in np.ndindex(cells.visits.shape):
        where = zip((rows, seen.state, seen.outcome, seen.action), cell, strict=True)
        is_here = np.all([x == i for x, i in where], 0)
        rewards = seen.reward[is_here].astype(float) - float(counts.origin(env.public)[0])
        assert cells.visits[cell] == len(rewards)
        assert cells.moves[cell].tolist() == np.bincount(seen.next_state[is_here], None, 3).tolist()
        expected = [rewards.mean(), rewards.var()] if len(rewards) else [0, 0]
        found = [cells.mean_reward[cell], cells.reward_variance[cell]]
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert (counts.episodes, len(cells.visits)) == (300, 1 if is_pooled else 2)


@pytest.mark.parametrize("concentration", [[0.01, 0.01], [0.2, 1.2, 0.2], [1, 1], [3000, 40, 0.5]])
def test_dirichlet_draws_have_beta_marginals(concentration):
    draws = np.asarray(kit.dirichlet(KEY, np.tile(np.float32(concentration), (200_000, 1))))
    np.testing.assert_allclose(draws.sum(1), 1, atol=1e-6)
    for column, a in zip(draws.T, concentration, strict=True):
        law = stats.beta(a, sum(concentration) - a)
        points = law.ppf(np.linspace(0.02, 0.98, 49)).clip(1e-6, 1 - 1e-4)
        assert abs((column[:, None] <= points).mean(0) - law.cdf(points)).max() < 0.01


def test_posterior_sampling_is_short_and_uses_public_names_only():
    source = inspect.getsource(inspect.getmodule(mp.PosteriorSampling))
    assert len(source.splitlines()) < 80
    assert "from jaxmpp." not in source and "import jaxmpp." not in source
    used = (x for x in ast.walk(ast.parse(source)) if isinstance(x, ast.Attribute))
    for node in (x for x in used if isinstance(x.value, ast.Name)):
        assert node.attr in {"mp": mp.__all__, "kit": kit.__all__}.get(node.value.id, [node.attr])


@pytest.mark.parametrize("family", ["small", "medium", "irregular"])
@pytest.mark.slow
def test_posterior_sampling_learns_about_as_fast_as_op4_and_stays_persuasive(family):
    env = mp.make("random_tabular", family=family, rewards="bernoulli")
    learners = {x.__name__: x(replan_growth=0.02) for x in (mp.OP4, mp.PosteriorSampling)}
    results = mp.sweep(env, learners, seeds=20, episodes=30_000).isel(episode=-1)
    op4, sampling = results.regret.mean("seed")
    assert 0 < sampling <= 1.25 * op4
    assert (results.violations > 0).mean("seed").max() <= 0.05


def test_posterior_sampling_keeps_the_contract_and_names_what_it_cannot_take():
    mp.check_learner(mp.PosteriorSampling())
    with pytest.raises(TypeError, match="must be finitely many"):
        mp.run(mp.make("contextual"), mp.PosteriorSampling(), KEY, 10)
    with pytest.raises(ValueError, match="delta is 2"):
        mp.PosteriorSampling(delta=2)


def test_a_learner_may_keep_a_key_and_name_its_own_settings_freely():
    @mp.pytree
    class Keyed(Counter):
        alpha: float = 0.1

        def __post_init__(self):
            kit.check_settings(self)

        def init(self, view):
            return jax.random.key(0)

        def plan(self, view, state, key, context):
            return jax.random.split(state)[0], mp.Plan(view.revelation())

        def update(self, view, state, episodes):
            return state

    mp.check_learner(Keyed(), mp.make("judge"))
    with pytest.raises(ValueError, match="replan_growth is -1"):
        Keyed(replan_growth=-1)


def test_an_override_that_an_ablation_would_ignore_is_refused():
    with pytest.raises(TypeError, match=r"Mine\.q would never run"):
        type("Mine", (mp.NoPessimism,), {"q": lambda *_: 0})
