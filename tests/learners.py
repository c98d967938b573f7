"""Learners that compile quickly, for tests of the loop and of sweeps."""

import jax.numpy as jnp

import jaxmpp as mp
from jaxmpp.sweeps import blocks, pools


def watch_starts(monkeypatch):
    """Of each run that a sweep computes from now on, the seed and the episode it starts from."""
    runs = []

    def block(runner, task):
        runs.extend((seed, task.start.clock) for seed in task.seeds.tolist())
        return blocks.Block(runner, task)

    monkeypatch.setattr(pools, "Block", block)
    return runs


@mp.pytree
class Counter:
    """Reveals everything, and reports as its gap how many episodes it had seen when it planned."""

    replan_growth: float = mp.static(0.0, only_if_zero=True)

    def init(self, view):
        return jnp.int32(0)

    def plan(self, view, state, key, context):
        return state, mp.FullRevelation().plan(view, (), key)[1]._replace(gap=state)

    def update(self, view, state, episodes):
        return state + episodes.observed[:, 0].sum(dtype=jnp.int32)


@mp.pytree
class Gambler:
    """Pools the innocent in proportion to its past rewards, so its whole history matters."""

    boldness: float = 0.4
    replan_growth: float = mp.static(0.0, only_if_zero=True)

    def init(self, view):
        return jnp.zeros(())

    def plan(self, view, state, key, context):
        pooled = self.boldness * (state % 7) / 7
        scheme = jnp.array([[1 - pooled, pooled], [0, 1]])
        return state, mp.Plan(jnp.broadcast_to(scheme, view.receiver.shape))

    def update(self, view, state, episodes):
        return state + (episodes.reward * episodes.observed).sum()
