import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmpp as mp
from experiments.benchmarks import baseline
from jaxmpp.kit.bonuses import MixtureBonus
from jaxmpp.kit.regions import KLIntervals
from tests import cases
from tests.reference import op4 as reference

KEY = jax.random.key(0)


def recorded(env, count):
    policy = np.full(env.sender.shape, 1 / env.sender.shape[-1])
    return jax.vmap(mp.rollout, (None, None, 0))(env, policy, jax.random.split(KEY, count))


def plan_after(learner, view, seen):
    return learner.plan(view, learner.update(view, learner.init(view), seen), KEY, None)[1]


@pytest.mark.parametrize(
    ("by_state", "textbook_for"), [(False, None), (True, None), (False, 10**4)]
)
def test_estimates_regions_and_values_match_numpy(by_state, textbook_for):
    env = mp.make(
        "random_tabular",
        horizon=3,
        states=3,
        prior_by_state=by_state,
        receivers="obedient",
        rewards="bernoulli",
    )
    seen = recorded(env, 6000)
    ours = plan_after(mp.OP4.textbook(textbook_for) if textbook_for else mp.OP4(), env.public, seen)
    priors, regions, q, value = reference.plan(
        cases.tables(env)[1], jax.device_get(seen), by_state, textbook_for
    )
    region = (
        ours.region.radius
        if textbook_for
        else np.concatenate([ours.region.lower, ours.region.upper], -1)
    )
    for found, expected in ((ours.prior, priors), (region, regions)):
        np.testing.assert_allclose(
            np.broadcast_to(found.reshape(3, -1, expected.shape[2]), expected.shape),
            expected,
            atol=2e-5,
        )
    np.testing.assert_allclose(ours.q, q, atol=2e-4)
    np.testing.assert_allclose(ours.value, value, atol=2e-4)
    assert (q < 3 - np.arange(3)[:, None, None, None]).mean() > 0.3  # not all at the cap


def test_a_plan_looks_ahead_to_the_last_one_only_while_the_data_have_hardly_grown():
    env, learner = mp.make("random_tabular", horizon=3, states=3), mp.OP4()
    view, seen = env.public, recorded(env, 6000)
    state, last = learner.init(view), None

    def first_q(state, plan):
        counts = jax.tree.map(lambda x: x[0], state.values)
        return learner.q(view, counts, 0, plan.value[1], KEY)

    for part in (slice(3000), slice(3000, 5700), slice(5700, 6000)):
        state = learner.update(view, state, jax.tree.map(operator.itemgetter(part), seen))
        state, found = learner.plan(view, state, KEY, None)
        used, other = (last, found) if part.start == 5700 else (found, last)
        np.testing.assert_allclose(found.q[0], first_q(state, used), atol=2e-6)
        assert other is None or abs(found.q[0] - first_q(state, other)).max() > 1e-4
        last = found


def test_one_episode_at_a_time_sums_as_a_batch_does_whatever_the_unobserved_steps_hold():
    env, learner = mp.make("random_tabular", horizon=3, states=3), mp.OP4()
    view, seen = env.public, recorded(env, 40)
    seen = seen._replace(observed=seen.observed.at[:, 2].set(False))
    first = learner.init(view)
    whole = learner.update(view, first, seen)
    # Counted from step 2, these name the cells of step 1.
    seen = jax.tree.map(lambda x: x.at[:, 2].set(x[:, 1]), seen)._replace(observed=seen.observed)
    seen = seen._replace(state=seen.state.at[:, 2].add(-3))
    rows = jax.tree.map(lambda x: x[:, None], seen)
    apart, _ = jax.lax.scan(lambda state, row: (learner.update(view, state, row), 0), first, rows)
    assert whole.values.squares.value.sum() > 5
    for name in ("rewards", "squares"):
        found, expected = (getattr(state.values, name).value for state in (apart, whole))
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_kl_intervals_are_never_too_small_and_hardly_too_large():
    for n in (1, 3, 20, 1000, 10**6, 10**8):
        hits = np.unique(np.round(n * np.array([0, 1e-6, 1e-3, 0.1, 0.25, 0.5, 0.9, 0.999, 1])))
        counts = jnp.stack([hits, n - hits], 1)
        ours = KLIntervals().around(counts, None, 0.05, 1.0, 1)
        level = np.log(counts.size / 0.05) + np.log(n) / 2 + np.log(2)
        lower, upper = np.transpose([reference.kl_interval(k, n, level) for k in hits])
        slack = np.stack([lower - ours.lower[:, 0], ours.upper[:, 0] - upper])
        assert slack.min() >= -2e-7
        assert np.all(slack <= 0.01 * (upper - lower) + 2e-7)


def test_with_no_data_q_is_at_its_cap_and_everything_is_revealed():
    env = mp.make("random_tabular", horizon=3, states=3)
    found = mp.OP4().plan(env.public, mp.OP4().init(env.public), KEY)[1]
    np.testing.assert_array_equal(
        found.q, np.broadcast_to(np.array([3, 2, 1])[:, None, None, None], found.q.shape)
    )
    np.testing.assert_array_equal(found.policy, np.eye(3)[env.receiver.argmax(-1)])


def test_the_learner_cannot_see_the_truth():
    first, other = (mp.make("random_tabular", horizon=3, states=3, seed=seed) for seed in (0, 1))
    tables = (other.prior, first.receiver, other.sender, other.transition, other.initial)
    second = mp.tabular(*tables, sender_range=(0, 1))
    seen = recorded(first, 6000)
    np.testing.assert_array_equal(
        *(plan_after(mp.OP4(), env, seen).policy for env in (first, second))
    )


def test_each_setting_changes_the_plan():
    env = mp.make("random_tabular", horizon=3, states=3, receivers="obedient")
    seen = recorded(env, 6000)
    usual = plan_after(mp.OP4(), env.public, seen).value[0, 0]
    hopeful = [mp.OP4(bonus_scale=2), mp.OP4(radius_scale=0.5), mp.OP4(delta=0.5), mp.OP4.proved()]
    assert all(
        plan_after(learner, env.public, seen).value[0, 0] > usual + 1e-4 for learner in hopeful
    )


@pytest.mark.parametrize("family", ["small", "medium", "irregular"])
def test_regret_is_sublinear_and_only_pessimism_keeps_it_persuasive(family):
    env = mp.make("random_tabular", family=family, rewards="bernoulli")
    results = mp.sweep(
        env, mp.OP4(replan_growth=0.02), grid={"radius_scale": [1.0, 0.0]}, seeds=20, episodes=10**5
    ).squeeze()
    assert mp.regret_exponent(results).estimate[0] <= 0.7
    careful, careless = (results.violations[..., -1] > 0).mean("seed")
    assert careful <= 0.05 < 0.5 < careless
    if family == "small":  # the benchmark's NumPy twin is the same algorithm
        twin = np.mean([baseline.regret(env, 10**4, 0.02, seed) for seed in range(3)])
        assert abs(twin / results.regret[0].sel(episode=10**4).mean() - 1) < 0.07


def test_warm_steps_cost_little_regret_against_exact_solves():
    env = mp.make("random_tabular", family="irregular", rewards="bernoulli")
    learners = {"default": mp.OP4(), "exact": mp.OP4(solver=mp.Pivoting())}
    default, exact = mp.sweep(env, learners, seeds=16, episodes=10**4).regret[..., -1].mean("seed")
    assert abs(default / exact - 1) <= 0.1


@pytest.mark.slow
def test_the_learners_rank_as_their_knowledge_and_exploration_suggest():
    env, schedule = mp.make("random_tabular", rewards="bernoulli", seed=1), {"replan_growth": 0.02}
    learners = {
        "op4": mp.OP4(**schedule),
        "randomized": mp.RandomizedOP4(**schedule),
        "textbook": mp.OP4.textbook(10**5, **schedule),
        "known prior": mp.KnownPrior(**schedule),
        "greedy": mp.NoOptimism(**schedule),
        "commit": mp.ExploreThenCommit(**schedule),
    }
    table = mp.summary(mp.sweep(env, learners, seeds=8, episodes=10**5))
    regret = table.regret
    assert regret["known prior"] < regret["op4"] <= regret["textbook"] / 2
    assert regret["randomized"] <= regret["textbook"] / 3
    assert table.exponent[["greedy", "commit"]].min() > 0.9
    assert not table.violating.any()


@mp.pytree
class Rival:
    """The default bonus, or one that ignores the variance, in one compilation."""

    is_default: float

    def factor(self, evidence):
        by_spread = 0.25 * evidence.spread * jnp.sqrt(jnp.log(np.e + evidence.rounds))
        return jnp.where(self.is_default, mp.OP4().bonus.factor(evidence), by_spread)


@pytest.mark.parametrize(
    ("name", "settings", "share"),
    [("deep_sea", {"size": 5, "seed": 7}, 1 / 3), ("rare_prize", {}, 1 / 2)],
)
def test_following_the_variance_pays_on_hard_problems(name, settings, share):
    learners = {
        "default": mp.OP4(bonus=Rival(1.0), replan_growth=0.02),
        "spread": mp.OP4(bonus=Rival(0.0), replan_growth=0.02),
    }
    if name == "rare_prize":
        learners["randomized"] = mp.RandomizedOP4(replan_growth=0.02)
    results = mp.sweep(mp.make(name, **settings), learners, seeds=32, episodes=10**5)
    regret = results.regret[..., -1]
    ours, theirs = regret.drop_sel(learner="spread"), regret.sel(learner="spread")
    assert (ours.mean("seed") <= share * theirs.mean()).all()
    assert ours.max() <= 1.3 * theirs.max()
    assert not results.violations.any()


@pytest.mark.parametrize("chance", [0.002, 0.05, 0.5, 0.98])
def test_the_proved_bonus_covers_a_mean_at_all_times_and_follows_the_variance(chance):
    visits = np.arange(1.0, 5001)
    means = (np.random.default_rng(0).random((400, len(visits))) < chance).cumsum(1) / visits
    evidence = mp.Evidence(visits, means * (1 - means), 0, size=1, most=1.0, spread=1.0, delta=0.2)
    bonus = np.asarray(MixtureBonus().factor(evidence)) / visits**0.5
    assert (means + bonus < chance).any(1).mean() <= 0.1
    assert (means + bonus / 4 < chance).any(1).mean() > 0.1 or chance != 0.5
    hoeffding = np.sqrt(np.log(4 * len(visits) ** 0.5 / 0.2) / 2 / len(visits))
    assert bonus[:, -1].mean() < (0.35 if chance == 0.002 else 1.01) * hoeffding


def test_rai_learns_the_judges_prior_and_no_pessimism_is_disobeyed():
    learners = {
        "rai": mp.Rai(10**4),
        "careless": mp.NoPessimism(),
        "oracle": mp.Oracle(),
        "full": mp.FullRevelation(),
    }
    table = mp.summary(mp.sweep(mp.make("judge"), learners, seeds=16, episodes=10**4))
    assert (table.violating > 0.8).tolist() == (table.violating > 0).tolist() == [0, 1, 0, 0]
    assert table.exponent["rai"] < 0.7
    np.testing.assert_allclose(table.regret[["oracle", "full"]], [0, 3000], atol=0.05)


def test_bad_settings_are_named():
    for settings in (
        {"bonus_scale": -1},
        {"delta": 2},
        {"replan_growth": float("nan")},
        {"bins": 1.5},
    ):
        with pytest.raises(ValueError, match=next(iter(settings))):
            mp.OP4(**settings)
    with pytest.raises(ValueError, match="at most 100 episodes"):
        mp.run(mp.make("judge"), mp.OP4.textbook(100), KEY, 101)
