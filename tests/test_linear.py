import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxmpp as mp
from jaxmpp.kit.ellipsoid import Regression

KEY = jax.random.key(0)


def _one(context):
    return context


def _accepts(state, outcome, action):
    return jnp.array([action], float)


def _threshold(level, step, state, outcome, action):
    return action * (outcome - level)


def threshold_env(noise, mean, level, **changes):
    settings = {
        "phi": _one,
        "theta": [[mean]],
        "theta_bound": 1,
        "contexts": [[[1.0]]],
        "noise": noise,
        "psi": _accepts,
        "gamma": [[1.0]],
    }
    return mp.linear(
        **settings | {"receiver": jax.tree_util.Partial(_threshold, level), "actions": 2} | changes
    )


def worst_gain(env, policy, step, state, mean):
    """By the midpoint rule on 400,000 raw outcomes, which knows nothing of the bins."""
    low, high = np.asarray(env.public.noise.support, float)
    noise = low + (high - low) * (np.arange(400_000) + 0.5) / 400_000
    weights = np.asarray(env.public.noise.density(noise), float)
    advice = np.asarray(jax.vmap(policy, (None, None, 0))(step, state, mean + noise), float)
    receiver = np.transpose(
        [env.public.receiver(step, state, mean + noise, a) for a in range(env.public.actions)]
    ).astype(float)
    payoffs = (weights[:, None] / weights.sum() * advice).T @ receiver
    return (payoffs.max(1) - payoffs.diagonal()).max() / np.ptp(receiver)


def test_the_planner_converges_to_closed_forms():
    cutoff = optimize.brentq(lambda x: stats.norm.pdf(x) / stats.norm.sf(x) - 1, -3, 3)
    known = [
        (threshold_env(mp.Noise.uniform(0.5), 0.5, 0.75), 0.5),
        (threshold_env(mp.Noise.gaussian(1), 0.0, 1.0), stats.norm.sf(cutoff)),
    ]
    for env, value in known:
        coarse, fine = (mp.plan(env, resolution=bins) for bins in (7, 64))
        assert (
            0 <= value - fine.value[0, 0] + 1e-5 < 5e-4 < value - coarse.value[0, 0] <= coarse.error
        )
        for found in (coarse, fine):
            assert worst_gain(env, found.policy, 0, 0, float(env.theta[0, 0])) <= 1e-6
    always = mp.evaluate(env, lambda step, state, outcome: jnp.array([0.0, 1]))
    assert (always.value, always.persuasive) == (0, False)


def test_a_margin_and_one_step_with_a_continuous_outcome():
    env = threshold_env(mp.Noise.uniform(0.5), 0.5, 0.75)
    assert mp.plan(env, margin=0.05).value[0, 0] == pytest.approx(0.2 + 0.0425**0.5, abs=5e-4)
    above = lambda outcome: jax.nn.one_hot(1 * (outcome > 0.6), 2)  # noqa: E731
    keys = jax.random.split(KEY, 100)
    position, seen = jax.vmap(lambda key: mp.step(env, above, mp.reset(env, key), key))(keys)
    assert position.done.all()
    np.testing.assert_array_equal(seen.reward, seen.outcome > 0.6)


def _three_peaks(step, state, outcome, action):
    return -jnp.abs(outcome - (action - 1) * 0.37)


def test_a_users_own_noise_and_a_kinked_utility():
    noise = mp.Noise.of(
        lambda z: 1 - jnp.abs(z),
        lambda p: jnp.sign(p - 0.5) * (1 - jnp.sqrt(1 - jnp.abs(2 * p - 1))),
        (-1, 1),
    )
    env = threshold_env(noise, -0.1, 0, receiver=_three_peaks, actions=3, gamma=[[0.5]])
    found = mp.plan(env, resolution=16)
    assert found.value[0, 0] > 0.5
    assert worst_gain(env, found.policy, 0, 0, -0.1) <= 1e-6


@pytest.mark.parametrize(
    ("name", "settings"),
    [("linear", {"link": "logistic", "noise": "uniform"}), ("continuous_state", {})],
)
def test_named_instances_conform(name, settings):
    mp.check_env(mp.make(name, resolution=16, **settings))


@pytest.mark.parametrize("settings", [{}, {"link": "logistic", "noise": "uniform"}])
def test_op4_is_persuasive_for_every_mean_in_its_region(settings):
    env, learner = mp.make("contextual", **settings), mp.OP4()
    seen = jax.vmap(lambda key: mp.rollout(env, lambda *_: jnp.array([0.5, 0.5]), key))(
        jax.random.split(KEY, 3000)
    )
    context = mp.reset(env, KEY).context
    found = learner.plan(
        env.public, learner.update(env.public, learner.init(env.public), seen), KEY, context
    )[1]
    low, high = found.region.lower[0], found.region.upper[0]
    assert low < env.mean(0, context) < high
    assert (
        max(worst_gain(env, found.policy, 0, 0, mean) for mean in np.linspace(low, high, 5)) <= 1e-6
    )
    revealed = mp.evaluate(env, mp.FullRevelation().plan(env.public, (), KEY)[1].policy, context)
    assert mp.evaluate(env, found.policy, context).value > revealed.value + 0.1


def _hostile(key, episode, past):
    """Long runs of one direction, then a turn against the last outcome."""
    return None, jnp.where(
        episode % 97 == 0,
        -jnp.sign(past.outcome[0]) * jnp.ones((1, 3)),
        jnp.array([[1.0, 0.02, 0]]),
    )


@pytest.mark.parametrize(
    ("name", "settings", "learner", "seeds"),
    [
        ("contextual", {}, mp.OP4(replan_growth=0.02), 8),
        (
            "linear",
            {"link": "logistic", "states": 10, "contexts": 2},
            mp.OP4(replan_growth=0.02),
            2,
        ),
    ],
)
def test_regret_is_sublinear_and_far_below_full_revelations(name, settings, learner, seeds):
    env = mp.make(name, **settings)
    ours = mp.summary(mp.sweep(env, learner, seeds=seeds, episodes=10**5)).iloc[0]
    revealing = mp.run(env, mp.FullRevelation(), KEY, 200).regret[-1] * 500
    assert ours.exponent <= 0.7
    assert 0 < ours.regret < revealing / 2
    assert ours.violating == 0


def test_regions_hold_under_a_hostile_sequence_of_fresh_contexts():
    env = mp.make("contextual", link="logistic", contexts="fresh", starts=mp.Adversary(_hostile))
    results = mp.sweep(
        env, mp.OP4(), grid={"radius_scale": [1.0, 0.0]}, seeds=20, episodes=500, diagnostics=True
    ).squeeze()
    for metric in (results.violations, results.uncovered):
        careful, careless = (metric[..., -1] > 0).mean("seed")
        assert careful <= 0.05 < 0.5 < careless


def test_the_exact_history_and_the_anchors_agree_on_infinitely_many_states():
    env = mp.make("continuous_state", anchors=128, resolution=8)
    seen = jax.vmap(lambda key: mp.rollout(env, lambda *_: jnp.array([0.5, 0.5]), key))(
        jax.random.split(KEY, 300)
    )
    context, plans = mp.reset(env, KEY).context, []
    for learner in (mp.OP4(history=300, bonus_scale=0), mp.OP4(bonus_scale=0)):
        plans.append(
            learner.plan(
                env.public, learner.update(env.public, learner.init(env.public), seen), KEY, context
            )[1]
        )
    exact, anchored = plans
    np.testing.assert_allclose(anchored.q.weights, exact.q.weights, atol=0.02)

    psi = np.asarray(
        jax.vmap(env.public.psi)(seen.state[:, 0], seen.outcome[:, 0], seen.action[:, 0]), float
    )
    returns = seen.reward[:, 0] + jax.vmap(exact.policy.value, (None, 0))(1, seen.next_state[:, 0])
    np.testing.assert_allclose(
        exact.q.weights[0],
        np.linalg.solve(psi.T @ psi + 0.01 * np.eye(6), psi.T @ returns),
        atol=1e-3,
    )
    with pytest.raises(ValueError, match="at most 300"):
        mp.run(env, mp.OP4(history=300), KEY, 301)


def _one_hot(state, outcome, action):
    return jax.nn.one_hot((state * 2 + (outcome > 0)) * 2 + action, 8)


@mp.pytree
class _Flat:
    def factor(self, evidence):
        return 0.7 * evidence.spread


def test_one_hot_features_reproduce_the_tabular_estimates():
    table = mp.make(
        "random_tabular", horizon=2, states=2, outcomes=2, actions=2, receivers="obedient"
    )
    changes = {
        "psi": _one_hot,
        "gamma": table.sender.reshape(2, 8),
        "transition": table.transition.reshape(2, 8, 2),
    }
    env = threshold_env(
        mp.Noise.gaussian(1),
        0,
        0,
        theta=[[0.0]] * 2,
        contexts=[[[1.0]] * 2],
        receivers="obedient",
        **changes,
    )
    seen = jax.vmap(lambda key: mp.rollout(env, lambda *_: jnp.array([0.5, 0.5]), key))(
        jax.random.split(KEY, 4000)
    )
    learner, next_value = mp.kit.Optimism(bonus=_Flat()), jnp.array([0.2, 0.7])

    def first_q(view, seen):
        sums = jax.tree.map(lambda x: x[0], mp.kit.value_estimator(view).updated(view, seen))
        return sums.q(view, learner, jnp.int32(0), next_value, KEY)

    tabular = first_q(table.public, seen._replace(outcome=(seen.outcome > 0).astype(int)))
    np.testing.assert_allclose(first_q(env.public, seen)(jnp.eye(8)), tabular.ravel(), atol=1e-4)


def test_the_estimate_is_least_squares_within_the_ball():
    view, learner = mp.make("contextual").public, mp.kit.Pessimism()
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(40, 3)) * [1, 1, 0.3]
    outcomes = contexts @ [1.5, -1, 2]
    seen = mp.Trajectory(
        *[None] * 6, jnp.ones((40, 1), bool), jnp.asarray(contexts[:, None])
    )._replace(outcome=jnp.asarray(outcomes[:, None]))
    fitted, _ = (
        Regression.empty(view, learner)
        .updated(view, seen)
        .beliefs(view, learner, mp.Context(0, jnp.ones((1, 3))))
    )
    inside = {"type": "ineq", "fun": lambda theta: 1 - theta @ theta}
    best = optimize.minimize(
        lambda theta: ((contexts @ theta - outcomes) ** 2).sum() + theta @ theta,
        np.zeros(3),
        constraints=inside,
    )
    np.testing.assert_allclose(fitted.fit.estimate[0], best.x, atol=1e-3)


def test_gram_matrices_stay_accurate_over_a_million_collinear_updates():
    view, learner = mp.make("contextual").public, mp.OP4()
    context, zeros = jnp.array([[0.1, 0.3, 0.7]]), jnp.zeros((1, 1), int)
    seen = mp.Trajectory(
        zeros,
        jnp.full((1, 1), 0.4),
        zeros,
        zeros + 1,
        jnp.full((1, 1), 0.9),
        zeros,
        zeros == 0,
        context[None],
    )
    state = jax.lax.fori_loop(
        0, 10**6, lambda _, state: learner.update(view, state, seen), learner.init(view)
    )
    psi = view.psi(0, 0.4, 1)
    np.testing.assert_allclose(
        state.values.samples.value[0, :, :-1], 1e6 * np.outer(psi, psi), rtol=1e-6
    )
    np.testing.assert_allclose(
        state.priors.samples.value[0, :-1, :-1], 1e6 * context.T @ context, rtol=1e-6
    )
    found = learner.plan(view, state, KEY, mp.Context(jnp.int32(0), context))[1]
    assert 0.39 < found.region.lower[0] < 0.4 < found.region.upper[0] < 0.41
    assert jax.tree.map(lambda x: x[0], found.q)(psi) == pytest.approx(0.9, abs=2e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gamma": [[1.5]]}, "psi·gamma .* outside sender_range"),
        ({"theta": [[2.0]]}, "exceeds theta_bound"),
        ({"link": "probit"}, "identity, logistic"),
        (
            {
                "theta": [[0.0]] * 2,
                "gamma": [[1.0]] * 2,
                "contexts": [[[1.0]] * 2],
                "transition": np.ones((2, 1, 1)),
            },
            r"sum of psi·transition\[0\] .* must be 1",
        ),
    ],
)
def test_an_invalid_model_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        threshold_env(mp.Noise.gaussian(1), 0.0, 1.0, **changes)
