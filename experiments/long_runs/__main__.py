"""With features, does the exponent fall towards ½ in a long run, and what do the bins cost?"""

import numpy as np
import pandas as pd

import jaxmpp as mp
from experiments.common import SCHEDULE, finish
from jaxmpp.analysis.figures import panels

SEEDS, EPISODES, FINEST = 32, 10**7, 256
ENVS = {
    "contextual": mp.make("contextual", resolution=FINEST),
    "linear": mp.make("linear", states=10, resolution=FINEST),
}
LEARNERS = {
    "OP4": mp.OP4(**SCHEDULE),
    "OP4, 64 bins": mp.OP4(bins=64, **SCHEDULE),
    "KnownPrior": mp.KnownPrior(**SCHEDULE),
}
DECADES = 10 ** np.arange(2, 8)


def cost_of_bins(env: mp.LinearEnv, bins: int) -> float:
    """The regret in each episode of a sender who knows the whole model, but has these bins."""

    def earned(context: int, bins: int) -> float:
        policy = mp.plan(env, context, resolution=bins).policy
        return float(mp.evaluate(env, policy, context).value[0] @ env.initial)

    return np.mean([earned(c, FINEST) - earned(c, bins) for c in range(len(env.contexts))])


figure, (grid,) = panels(1, 2, (4.6, 3.6))
rows = {}
for axes, (name, env) in zip(grid, ENVS.items(), strict=True):
    costs = {bins: cost_of_bins(env, bins) for bins in (16, 64)}
    for label, learner in LEARNERS.items():
        results = mp.sweep(env, learner, seeds=SEEDS, episodes=EPISODES)
        whole = results.regret.mean("seed").squeeze()
        rest = whole - costs[learner.bins] * whole.episode
        for part, curve in ((label, whole), (f"{label}, less its bins", rest)):
            ends = curve.sel(episode=DECADES).values
            rows[name, part] = {"regret": ends[-1]}
            rows[name, part] |= zip(DECADES[1:], np.diff(np.log10(ends)), strict=True)
        rows[name, label]["violating"] = int((results.violations[..., -1] > 0).sum())
        rows[name, label]["bins, each 1,000"] = 1000 * costs[learner.bins]
        (line,) = axes.semilogx(whole.episode, whole / whole.episode**0.5, label=label)
        axes.semilogx(rest.episode, rest / rest.episode**0.5, "--", color=line.get_color())
    axes.set(title=name, xlabel="episode", ylabel="regret / √T; dashed, less the bins' cost")
    axes.legend(frameon=False, fontsize="small")
finish(__file__, figure, pd.DataFrame(rows).T)
