"""How does regret grow with the horizon, the features and the states, beside the paper's bound?"""

import functools

import jax
import numpy as np
import pandas as pd
from scipy.stats import norm

import jaxmpp as mp
from experiments.common import finish
from jaxmpp.analysis.figures import panels

LEARNER, SEEDS, EPISODES = mp.OP4(replan_growth=0.05), 32, 10**4
linear = functools.partial(mp.make, "linear", states=10, contexts=1)
contextual = functools.partial(mp.make, "contextual", contexts=64)
AXES = {  # the environment, the sizes, and the power in the bound
    "horizon": (linear, [2, 4, 12], 2),
    "prior_features": (contextual, [2, 6, 18], 1),
    "value_features": (linear, [4, 10, 24], 1.5),
    "states": (linear, [10, 100, 1000], 0),
}


def as_table(states: int) -> mp.TabularEnv:
    """The same model with four equally likely outcomes, for a learner that has no features."""
    env = linear(states=states)
    context = mp.reset(env, jax.random.key(0)).context
    outcomes = [
        env.mean(step, context) + norm.ppf([1 / 8, 3 / 8, 5 / 8, 7 / 8]) for step in range(3)
    ]
    everywhere = np.arange(states)
    psi = np.stack([jax.vmap(env.public.features, (0, None))(everywhere, x) for x in outcomes])
    receiver = np.stack(
        [jax.vmap(env.public.payoffs, (None, 0, None))(0, everywhere, x) for x in outcomes]
    )
    sender, transition = (
        np.einsum("hsadw,hd->hswa", psi, env.gamma),
        np.einsum("hsadw,hdt->hswat", psi, env.transition),
    )
    return mp.tabular(
        np.full((3, 4), 1 / 4), receiver.swapaxes(2, 3), sender, transition, env.initial
    )


def regrets(make: functools.partial, axis: str, sizes: list[int], seeds: int = SEEDS) -> np.ndarray:
    results = mp.sweep(make, LEARNER, grid={f"env.{axis}": sizes}, seeds=seeds, episodes=EPISODES)
    return results.regret[..., -1].mean("seed").squeeze().values


figure, (grid,) = panels(1, 4, (3.2, 3.3))
rows = {}
for axes, (axis, (make, sizes, power)) in zip(grid, AXES.items(), strict=True):
    curves = {"OP4": regrets(make, axis, sizes)}
    if axis == "states":
        curves["OP4 without features"] = regrets(functools.partial(as_table), axis, sizes, 2)
    for name, curve in curves.items():
        axes.loglog(sizes, curve, "o-", label=name)
        slope = np.polyfit(np.log(sizes), np.log(curve), 1)[0]
        rows[axis, name] = {
            "sizes": sizes,
            "regrets": curve.astype(int),
            "power": slope,
            "bound": power,
        }
    axes.loglog(
        sizes,
        curves["OP4"][0] * (np.array(sizes) / sizes[0]) ** power,
        "k:",
        label="the bound's power",
    )
    axes.set(xlabel=axis, ylabel=f"regret after {EPISODES:,} episodes", ylim=(100, 3e4))
    axes.set_xticks(sizes, map(str, sizes))
    axes.set_xticks([], minor=True)
axes.legend(frameon=False, fontsize="small")
finish(__file__, figure, pd.DataFrame(rows).T)
