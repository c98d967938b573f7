"""With features, does the exponent fall towards ½ in a long run, and what do the bins cost?"""

import functools
from dataclasses import replace

import jax
import numpy as np
import pandas as pd

import jaxmpp as mp
from experiments.common import SCHEDULE, finish
from jaxmpp.analysis.figures import panels
from jaxmpp.planning.backward import best_plan

SEEDS, EPISODES, FINEST = 32, 10**7, 256
ENVS = {  # with the learner's bins
    "contextual": (mp.make("contextual", resolution=FINEST), (16, 64)),
    "linear": (mp.make("linear", states=10, resolution=FINEST), (16,)),
}
DECADES = 10 ** np.arange(2, 8)


@functools.partial(jax.jit, static_argnums=2)
def loss_in_the_limit(env: mp.LinearEnv, context: mp.Context, bins: int) -> jax.Array:
    """An episode's regret, once OP4 knows `Q` and its region has shrunk to the true mean."""
    truth = env.beliefs(context, bins=bins)
    belief = replace(truth, region=mp.Intervals(truth.prior, truth.prior))
    plan, _ = best_plan(env.public, env.states, belief, lambda h, _, v: env.q(h, v), mp.Pivoting())
    earned = mp.evaluate(env, plan.policy, context).value[0]
    return (mp.plan(env, context).value[0] - earned) @ env.initial


def summed_widths(steps: int, features: int = 3, delta: float = 0.05) -> np.ndarray:
    """The sum of `β/√t`, with the docs' radius for contexts that spread evenly, and σ = L = 1."""
    t = np.arange(1, EPISODES + 1)
    ridge = 1 + 2 * np.finfo(np.float32).eps * t
    level = 2 * np.log(steps / delta) + features * np.log1p(t / features / ridge)
    return np.cumsum((level**0.5 + ridge**0.5) / t**0.5)[DECADES - 1]


def slopes(ends: np.ndarray) -> dict:
    return dict(zip(DECADES[1:], np.diff(np.log10(ends)), strict=True))


figure, (grid,) = panels(1, 2, (4.6, 3.6))
rows = {}
for axes, (name, (env, counts)) in zip(grid, ENVS.items(), strict=True):
    contexts = [env.context_from(number) for number in range(len(env.contexts))]
    for bins in counts:
        cost = np.mean([loss_in_the_limit(env, context, bins) for context in contexts])
        results = mp.sweep(env, mp.OP4(bins=bins, **SCHEDULE), seeds=SEEDS, episodes=EPISODES)
        whole = results.regret.mean("seed").squeeze()
        rest, label = whole - cost * whole.episode, f"{bins} bins"
        for part, curve in ((label, whole), (f"{label}, less their cost", rest)):
            ends = curve.sel(episode=DECADES).values
            rows[name, part] = {"regret": ends[-1]} | slopes(ends)
        violating = int((results.violations[..., -1] > 0).sum())
        rows[name, label] |= {"cost in 1,000 episodes": 1000 * cost, "violating": violating}
        (line,) = axes.semilogx(whole.episode, whole / whole.episode**0.5, label=label)
        axes.semilogx(rest.episode, rest / rest.episode**0.5, "--", color=line.get_color())
    rows[name, "the region's widths"] = slopes(summed_widths(env.public.horizon))
    axes.set(title=name, xlabel="episode", ylabel="regret / √T; dashed, less the bins' cost")
    axes.legend(frameon=False, fontsize="small")
finish(__file__, figure, pd.DataFrame(rows).T)
