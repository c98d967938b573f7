"""Does OP4's regret grow like √T in the tabular, contextual and linear settings?"""

import pandas as pd

import jaxmpp as mp
from experiments.common import SCHEDULE, finish
from jaxmpp.analysis.figures import panels

SEEDS, EPISODES = 32, 10**5
LINKS = ("identity", "logistic")
every, scheduled = mp.OP4(), mp.OP4(**SCHEDULE)
SETTINGS = {  # a name for each run, with its environment and learner
    "Tabular": {
        family: (mp.make("random_tabular", family=family, rewards="bernoulli"), every)
        for family in ("small", "medium", "irregular")
    },
    "Contextual": {link: (mp.make("contextual", link=link), scheduled) for link in LINKS}
    | {
        f"{link}, fresh": (mp.make("contextual", link=link, contexts="fresh"), every)
        for link in LINKS
    },
    "Linear": {
        f"{name}, {link}": (mp.make(name, link=link), scheduled)
        for name in ("linear", "continuous_state")
        for link in LINKS
    },
}

figure, (grid,) = panels(1, 3, (4.2, 3.6))
rows = {}
for axes, (setting, runs) in zip(grid, SETTINGS.items(), strict=True):
    for name, (env, learner) in runs.items():
        results = mp.sweep(env, learner, seeds=SEEDS, episodes=EPISODES)
        curve = results.regret.mean("seed").squeeze()
        axes.loglog(curve.episode, curve, label=name)
        revealing = mp.sweep(env, mp.FullRevelation(), seeds=2, episodes=200).regret[..., -1].mean()
        row = mp.summary(results).iloc[0][["seeds", "regret", "exponent", "violating"]]
        rows[setting, name] = {
            **row,
            "of full revelation's": row.regret / float(revealing) * 200 / EPISODES,
        }
    axes.loglog([1e3, 1e5], [30, 300], "k:", label="slope 1/2")
    axes.set(
        title=setting,
        xlabel="episode",
        ylabel="cumulative regret",
        xlim=(10, EPISODES),
        ylim=(1, 1e4),
    )
    axes.legend(frameon=False, fontsize="small")
finish(__file__, figure, pd.DataFrame(rows).T)
