import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.stats import norm

import jaxmpp as mp
from tests import cases

KEYS = jax.random.split(jax.random.key(0), 4)


def late_regret(metrics):
    """For each episode of the run's second half."""
    episodes, regret = np.asarray(metrics.episode), np.asarray(metrics.regret)
    half = np.searchsorted(episodes, episodes[-1] // 2)
    return (regret[-1] - regret[half]) / (episodes[-1] - episodes[half])


def judge(receiver_scale=1.0, sender_scale=1.0, offset=0.0):
    prior, receiver, sender = cases.JUDGE
    tables = [receiver_scale * receiver], [sender_scale * sender + offset], np.ones((1, 2, 2, 1))
    return mp.tabular(prior, *tables, [1], horizon=1)


@pytest.mark.slow
def test_it_reaches_nine_tenths_of_the_judges_gain_in_any_units():
    learner = mp.PolicyGradient(optimizer=optax.adam(1e-2))
    for units in [(1, 1, 0), (1e-10, 1e8, 0), (1e8, 1e-10, 0), (1, 1, 1e6)]:
        for key in KEYS:
            assert late_regret(mp.run(judge(*units), learner, key, 20_000)) < 0.1 * 0.3 * units[1]


def test_it_beats_full_revelation_on_ride_sharing_and_each_setting_matters():
    env = mp.make("ride_sharing")
    revealing = mp.plan(env).value - mp.evaluate(env, env.public.revelation()).value
    settings = ({}, {"step_scale": 0.0}, {"penalty": 0.0}, {"caution": 20.0})
    usual, *others = (
        late_regret(mp.run(env, mp.PolicyGradient(**own), KEYS[0], 10_000)) for own in settings
    )
    assert usual < 0.3 * revealing[0] @ env.initial
    assert min(others) > 1.2 * usual


def test_it_beats_full_revelation_with_a_continuous_outcome():
    env = mp.make("contextual", contexts=1, resolution=16)
    revealing = mp.plan(env).value - mp.evaluate(env, env.public.revelation()).value
    assert late_regret(mp.run(env, mp.PolicyGradient(), KEYS[0], 5000)) < 0.5 * revealing[0, 0]


class Logits:
    def __init__(self, outputs):
        self.outputs = outputs

    def init(self, key, observation):
        return {"logits": jnp.zeros(self.outputs)}

    def apply(self, parameters, observation):
        return parameters["logits"]


def test_a_users_own_policy_learns_to_persuade_two_types():
    prior, receiver, sender = cases.JUDGE
    types = mp.Types([0.5, 0.5], [[receiver], [receiver * [[2], [1]]]])
    env = mp.tabular(prior, types, [sender], np.ones((1, 2, 2, 1)), [1], horizon=1)
    gain = mp.solve(prior, mp.Types([0.5, 0.5], np.array(types.payoffs)[:, 0]), sender).value - 0.3
    learner = mp.PolicyGradient(policy=Logits, optimizer=optax.adamw(1e-2))
    assert late_regret(mp.run(env, learner, KEYS[0], 30_000)) < 0.3 * gain


def test_it_never_recommends_a_useless_action_and_ignores_padding():
    env, learner = mp.make("ad_keywords", horizon=2), mp.PolicyGradient()
    state = learner.init(env.public)
    policy = learner.plan(env.public, state, KEYS[0])[1].policy
    assert not policy[:, 0, :, 1].any()  # to bid with no slot left
    seen = jax.vmap(mp.rollout, (None, None, 0))(env, policy, KEYS)
    same = learner.update(env.public, state, seen._replace(observed=~seen.observed))
    jax.tree.map(np.testing.assert_array_equal, state, same)


def test_bad_settings_are_named():
    with pytest.raises(TypeError, match="optimizer is"):
        mp.PolicyGradient(optimizer=optax.adam)
    with pytest.raises(ValueError, match="penalty is -1"):
        mp.PolicyGradient(penalty=-1)
    with pytest.raises(ValueError, match=r"gives 3 logits.*must give 4"):
        mp.run(judge(), mp.PolicyGradient(policy=Logits(3)), KEYS[0], 10)


def test_the_slack_and_its_derivative_on_the_judge():
    def slack(lies):
        policy = jnp.array([[1 - lies, lies], [0, 1]])[None, None]
        return mp.obedience_slack(judge(receiver_scale=5), policy)[0, 0]

    np.testing.assert_allclose(slack(0.2), 5 * np.array([[0, 0.56], [0.16, 0]]), atol=1e-6)
    np.testing.assert_allclose(jax.jacobian(slack)(0.2), [[0, -3.5], [-3.5, 0]], atol=1e-6)


def test_the_slack_of_a_threshold_on_a_gaussian_outcome():
    env = mp.make("contextual", contexts=1, resolution=16)
    mean = float(env.mean(0, env.checked_context(0)))

    def accepts_above_the_mean(step, state, outcome):
        return jax.nn.one_hot((outcome > mean).astype(int), 2)

    found = mp.obedience_slack(env, accepts_above_the_mean)[0, 0, 1, 0]
    np.testing.assert_allclose(found, (mean - 0.7) / 2 + norm.pdf(0), atol=1e-4)
