"""Every other interface that users call, with start-up and compile time."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxmpp as mp
from experiments.benchmarks.baseline import Simulator
from experiments.benchmarks.studies import study
from experiments.benchmarks.timing import (
    duration,
    first_and_best,
    race,
    row,
    seconds,
    table,
    times,
)

EXAMPLES = Path(__file__).parents[2] / "examples"


def planning() -> None:
    table(
        "Planning and simulation: repeated call, and first call",
        "Environment",
        "`plan`",
        "`evaluate`",
        "`rollout`, each of 16,384",
        "Over NumPy",
    )
    keys = jax.random.split(jax.random.key(0), 16_384)
    envs = {
        family: mp.make("random_tabular", family=family, seed=5) for family in ("small", "large")
    }
    envs["7×50×6×5"] = mp.make("random_tabular", horizon=7, states=50, outcomes=6, actions=5)
    envs |= {name: mp.make(name) for name in ("linear", "continuous_state")}
    for name, env in envs.items():
        taken = [first_and_best(functools.partial(mp.plan, env))]
        policy, start = (
            mp.plan(env, **{"resolution": 16} if name == "continuous_state" else {}).policy,
            mp.reset(env, keys[0]),
        )
        rollouts = functools.partial(
            jax.jit(jax.vmap(mp.rollout, (None, None, 0, None))), env, policy, keys, start
        )
        taken.append(first_and_best(functools.partial(mp.evaluate, env, policy)))
        first, best = first_and_best(rollouts)
        cells = [
            f"{duration(best)}, {duration(first)}"
            for first, best in (*taken, (first, best / len(keys)))
        ]
        ratio = ""
        if isinstance(env, mp.TabularEnv):
            world, policy = Simulator(env), np.asarray(policy, float)
            theirs, ours = race(
                functools.partial(world.episodes, policy, world.responses(policy), len(keys)),
                rollouts,
                rounds=9,
            )
            ratio = times(theirs / ours)
        row([name, *cells, ratio])


def learners() -> None:
    table(
        "`sweep`: an episode of one seed, and the first call",
        "Environment",
        "Learner",
        "Episodes",
        "1 seed",
        "16 seeds",
        "1,024 seeds",
    )
    tabular = {
        "OP4": mp.OP4(),
        "textbook": mp.OP4.textbook(1000),
        "RandomizedOP4": mp.RandomizedOP4(),
        "Rai": mp.Rai(1000),
        "Oracle": mp.Oracle(),
    }
    jobs = [
        ("ride_sharing", {}, name, learner, 200, (1, 16, 1024) if name == "OP4" else (16,))
        for name, learner in tabular.items()
    ]
    jobs += [
        ("ride_sharing", {}, "PolicyGradient", mp.PolicyGradient(), 2000, (16,)),
        ("ride_sharing", {"receivers": "no_regret"}, "OP4", mp.OP4(), 200, (16,)),
        ("judge", {"feedback": "partial"}, "OPPS", mp.OPPS(), 2000, (16,)),
        ("tiers", {}, "OP4", mp.OP4(), 200, (16,)),
        ("contextual", {}, "OP4", mp.OP4(), 200, (1, 16, 1024)),
        ("contextual", {}, "OP4, growth 0.02", mp.OP4(replan_growth=0.02), 100_000, (16,)),
        ("contextual", {"contexts": "fresh", "link": "logistic"}, "OP4", mp.OP4(), 200, (16,)),
        ("linear", {}, "OP4", mp.OP4(), 200, (1, 16)),
        ("continuous_state", {}, "OP4", mp.OP4(), 200, (1,)),
        ("continuous_state", {}, "OP4, exact history", mp.OP4(history=200), 200, (1,)),
    ]
    for name, settings, title, learner, episodes, counts in jobs:
        env, cells = mp.make(name, **settings), dict.fromkeys((1, 16, 1024), "")
        for seeds in counts:
            first, again = (
                seconds(functools.partial(study, env, learner, seeds, n)) for n in (1, episodes)
            )
            cells[seeds] = f"{duration(again / seeds / episodes)}, {duration(first)}"
        row([", ".join([name, *settings.values()]), title, f"{episodes:,}", *cells.values()])


def own_loops() -> None:
    table("Your own `jit(vmap(run))`, on small", "Seeds", "An episode", "Over `sweep`'s time")
    env, learner, episodes = mp.make("random_tabular"), mp.OP4(), 2000
    runs = jax.jit(jax.vmap(lambda key: mp.run(env, learner, key, episodes).regret))
    for seeds in (4, 64):
        keys = jax.random.split(jax.random.key(0), seeds)
        own, swept = race(
            functools.partial(runs, keys), functools.partial(study, env, learner, seeds, episodes)
        )
        row([seeds, duration(own / seeds / episodes), times(own / swept)])


def tables() -> None:
    table("Tables and live learning: repeated call, and first call", "Job", "Time")
    payoffs, moves, badges = (
        EXAMPLES / "market" / f"{name}.csv" for name in ("payoffs", "transitions", "badges")
    )
    market = {"transitions": moves, "start": "new", "horizon": 4}
    shop, log = EXAMPLES / "shop.csv", EXAMPLES / "shop_log.csv"
    simple = {"signals": 3, "deterministic": True, "monotone": True}
    jobs = {
        "`design` of the market": lambda: mp.design(payoffs, **market).value,
        "The same, with three monotone badges": lambda: (
            mp.design(payoffs, **market, **simple).value
        ),
        "`audit` of the market's badges": lambda: mp.audit(payoffs, badges, **market).value,
        "`design` of the shop, from its log": lambda: mp.design(shop, logs=log, horizon=4).value,
    }
    for name, job in jobs.items():
        first, best = first_and_best(job)
        row([name, f"{duration(best)}, {duration(first)}"])


def commands(folder: Path) -> None:
    table("Analysis and commands", "Job", "Time")
    results = mp.sweep(
        mp.make("judge"),
        {"a": mp.OP4(), "b": mp.FullRevelation()},
        seeds=1024,
        episodes=1000,
        out=folder / "run",
        progress=False,
    )
    row(["`summary` of 2 × 1,024 seeds", duration(race(lambda: mp.summary(results))[0])])
    row(
        [
            "`report` of the same",
            duration(race(lambda: mp.report(results, folder / "report.html"))[0]),
        ]
    )
    lines = {
        "--help": ["--help"],
        "envs": ["envs"],
        "report": ["report", folder / "run"],
        "design judge.csv": ["design", EXAMPLES / "judge.csv"],
    }
    for name, arguments in lines.items():
        command = functools.partial(
            subprocess.run,
            [sys.executable, "-m", "jaxmpp", *arguments],
            check=True,
            capture_output=True,
        )
        row([f"`jaxmpp {name}`", duration(race(command)[0])])

    env = mp.make("random_tabular")
    seen = jax.vmap(mp.rollout, (None, None, 0))(
        env, np.full(env.sender.shape, 1 / 3), jax.random.split(jax.random.key(0), 250_000)
    )
    episode, step = np.indices(seen.state.shape)
    columns = {"episode": episode, "step": step} | {
        name: getattr(seen, name) for name in ("state", "outcome", "action", "reward", "next_state")
    }
    pd.DataFrame({name: np.ravel(x) for name, x in columns.items()}).to_csv(
        folder / "log.csv", index=False
    )
    payoffs = pd.DataFrame(
        np.indices(env.sender.shape).reshape(4, -1).T,
        columns=["step", "state", "outcome", "action"],
    )
    payoffs["receiver"] = np.ravel(env.receiver)
    theirs, ours = race(
        lambda: pd.read_csv(folder / "log.csv"),
        lambda: mp.design(payoffs, logs=folder / "log.csv").value,
    )
    row(
        [
            "`design` from a log of a million rows, over `pandas.read_csv`",
            f"{duration(ours)}, {times(ours / theirs)}",
        ]
    )


if __name__ == "__main__":
    planning()
    learners()
    own_loops()
    tables()
    with tempfile.TemporaryDirectory() as temporary:
        commands(Path(temporary))
