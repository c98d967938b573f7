"""Checks that a user's own learner or environment keeps the contract that sweeps rely on."""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxmpp.envs.registry import make
from jaxmpp.learners.baselines import FullRevelation
from jaxmpp.learners.interface import Learner, require_learner, view_for
from jaxmpp.model.episode import Position, Trajectory
from jaxmpp.model.interface import Env, Policy, require_steady
from jaxmpp.planning.evaluate import evaluate
from jaxmpp.planning.optimal import optimal_plan
from jaxmpp.runs.episodes import reset, rollout
from jaxmpp.runs.run import run
from jaxmpp.solvers.methods import Pivoting

_WIDE = 16  # seeds


def _expect(holds: Any, fault: str) -> None:
    if not np.all(holds):
        raise AssertionError(fault)


def _alike(compare: Any, first: Any, second: Any, fault: str) -> None:
    try:
        chex.assert_trees_all_equal_structs(first, second)
        compare(first, second)
    except AssertionError as error:
        raise AssertionError(f"{fault}\n{error}") from None


def _without_keys(tree: Any) -> Any:
    def data(x: Any) -> Any:
        is_key = jax.dtypes.issubdtype(jax.typeof(x).dtype, jax.dtypes.prng_key)
        return jax.random.key_data(x) if is_key else x

    return jax.tree.map(data, tree)


def _episodes(env: Env, policy: Policy, start: Position, count: int, seed: int) -> Trajectory:
    return jax.vmap(lambda key: rollout(env, policy, key, start))(
        jax.random.split(jax.random.key(seed), count)
    )


def check_learner(learner: Learner, env: Env | None = None) -> None:
    """Raise an error that names the first rule that the learner breaks, on a small environment."""
    env = env or make("random_tabular", horizon=2, states=3, outcomes=2, actions=3)
    require_learner(learner, 8)
    is_numeric = [
        isinstance(x, int | float | np.ndarray | np.generic | jax.Array)
        for x in jax.tree.leaves(learner)
    ]
    _expect(
        is_numeric,
        "A learner must be a pytree of numbers. Use @pytree, and static for other fields.",
    )
    view, key = view_for(learner, env), jax.random.key(0)
    start = reset(env, key)

    def traced(method: str) -> Any:
        """Traced anew at each call, so that hidden Python state shows."""
        return lambda *arguments: jax.jit(lambda one, *rest: getattr(one, method)(*rest))(
            learner, view, *arguments
        )

    first = traced("init")()
    planned, plan = traced("plan")(first, key, start.context)
    _expect(hasattr(plan, "policy"), "plan must return the next state and a jaxmpp.Plan.")
    same_layout = chex.assert_trees_all_equal_shapes_and_dtypes
    _alike(same_layout, first, planned, "plan must keep the state's structure, shapes and dtypes.")
    seen = _episodes(env, plan.policy, start, 8, 0)
    state = traced("update")(planned, seen)
    _alike(same_layout, first, state, "update must keep the state's structure, shapes and dtypes.")

    def close(a: Any, b: Any) -> None:
        chex.assert_trees_all_close(*map(_without_keys, (a, b)), rtol=1e-4, atol=1e-5)

    padding = _episodes(env, plan.policy, start, 8, 1)._replace(observed=~seen.observed)
    padded = jax.tree.map(lambda *parts: jnp.concatenate(parts), seen, padding)
    _alike(
        close,
        state,
        traced("update")(planned, padded),
        "update must ignore steps that are not observed.",
    )
    once, again = (traced("plan")(state, key, start.context)[1].policy for _ in range(2))
    _alike(
        close,
        jax.tree.leaves(once),
        jax.tree.leaves(again),
        "plan must be pure: draw randomness from its key.",
    )
    env.checked_policy(once)
    _check_wide_batch(learner, env, start, plan.policy)

    metrics = run(env, learner, key, 8)
    _expect(metrics.failures == 0, "In a short run, a policy or its gap was not finite.")


def _check_wide_batch(learner: Learner, env: Env, start: Position, policy: Policy) -> None:
    """A sweep maps a learner over seeds. Each seed must plan there as it does alone."""
    view, keys = view_for(learner, env), jax.random.split(jax.random.key(1), (_WIDE, 2))
    seen = _episodes(env, policy, start, _WIDE * 8, 2)
    seen = jax.tree.map(lambda x: x.reshape(_WIDE, 8, *x.shape[1:]), seen)
    copies = jax.tree.map(lambda x: jnp.stack([x] * _WIDE), learner)

    def second_policy(learner: Learner, keys: PRNGKeyArray, seen: Trajectory) -> list:
        state, _ = learner.plan(view, learner.init(view), keys[0], start.context)
        _, plan = learner.plan(view, learner.update(view, state, seen), keys[1], start.context)
        return jax.tree.leaves(env.checked_policy(plan.policy))

    together = jax.jit(jax.vmap(second_policy))(copies, keys, seen)
    alone = jax.jit(lambda *runs: jax.lax.map(lambda run: second_policy(*run), runs))
    _alike(
        functools.partial(chex.assert_trees_all_close, rtol=1e-3, atol=1e-3),
        together,
        alone(copies, keys, seen),
        f"{type(learner).__name__} plans differently in a batch of {_WIDE} seeds than alone, so a "
        "sweep would depend on its batches. Look for a custom batching rule, a callback, or a "
        'generator such as "rbg".',
    )


def check_env(env: Env, episodes: int = 4000) -> None:
    """Raise an error if the environment's simulation, evaluation and plan disagree."""
    require_steady(env)
    start = reset(env, jax.random.key(0))
    best = optimal_plan(env, start.context, Pivoting())
    _expect(np.isfinite(best.value), "The optimal value is not finite. Look for NaN in the model.")
    _expect(
        evaluate(env, best.policy, start.context).persuasive,
        "The optimal policy is not persuasive.",
    )

    low, high = np.asarray(env.public.sender_range)
    revealing = FullRevelation().plan(env.public, (), jax.random.key(0), start.context)[1].policy
    likeliest = jnp.argmax(jnp.asarray(env.initial)).astype(jnp.int32)
    first = start._replace(state=env.start_state(likeliest))
    for name, policy in (("the optimal policy", best.policy), ("full revelation", revealing)):
        rewards = np.asarray(_episodes(env, policy, first, episodes, 0).reward, float)
        slack = 1e-5 * (high - low + abs(high))
        _expect(
            (rewards >= low - slack) & (rewards <= high + slack),
            "A reward lies outside sender_range.",
        )
        returns, exact = (
            rewards.sum(1),
            float(evaluate(env, policy, start.context).value[0, likeliest]),
        )
        allowed = 5 * returns.std() / episodes**0.5 + 0.01 * (high - low) + slack
        fault = f"Under {name}, simulated episodes earn {returns.mean():.4g}, not {exact:.4g}."
        _expect(abs(returns.mean() - exact) <= allowed, fault)
