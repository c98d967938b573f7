"""How time grows with a job, and pairs of nearby jobs between which it could jump."""

import functools
from collections.abc import Callable

import jax
import numpy as np
import pandas as pd

import jaxmpp as mp
from experiments.benchmarks.studies import study
from experiments.benchmarks.timing import (
    duration,
    forget_programs,
    race,
    row,
    seconds,
    table,
    times,
)


def sweeping(name: str, seeds: int = 64, episodes: int = 300, **sizes: int) -> Callable:
    return functools.partial(study, mp.make(name, **sizes), mp.OP4(), seeds, episodes)


def payoff_table(outcomes: int, actions: int) -> pd.DataFrame:
    rng, (outcome, action) = np.random.default_rng(0), np.indices((outcomes, actions))
    columns = {
        "outcome": outcome,
        "action": action,
        "prior": rng.dirichlet(np.ones(outcomes))[outcome],
        "receiver": rng.random(outcome.shape).round(3),
        "sender": rng.random(outcome.shape).round(3),
    }
    return pd.DataFrame({name: x.ravel() for name, x in columns.items()})


def cold(function: Callable) -> float:
    forget_programs()
    return seconds(function)


def ten_times() -> None:
    table("Ten times the work, from 300 episodes", "Environment", "Ten times the", "From", "Time")
    for name, seeds, sizes in (
        ("random_tabular", 64, {"horizon": 4, "states": 5}),
        ("linear", 4, {"horizon": 3, "states": 30}),
    ):
        first = {"seeds": seeds, "episodes": 300} | sizes
        for size, count in first.items():
            less, more = race(sweeping(name, **first), sweeping(name, **first | {size: 10 * count}))
            row([f"`{name}`", size.replace("horizon", "steps"), count, times(more / less)])


def neighbours() -> None:
    table("Nearby jobs", "Job", "First", "Second")
    counts, key = (400_000, 600_000), jax.random.key(0)
    runs = (functools.partial(mp.run, mp.make("judge"), mp.OP4(), key, n) for n in counts)
    each = (duration(time / n) for time, n in zip(race(*runs, rounds=2), counts, strict=True))
    row(["An episode of `run` on the judge, of 400,000 and of 600,000", *each])

    long = payoff_table(1000, 10)
    designs = (cold(lambda h=h: mp.design(long, horizon=h).value) for h in (300, 301))
    row(["`design` of 1,000 × 10, cold, at horizons 300 and 301", *map(duration, designs)])
    first, second = cold(sweeping("random_tabular", 32)), seconds(sweeping("random_tabular", 40))
    row(["A cold sweep of 32 seeds, then one of 40", duration(first), duration(second)])

    wide = payoff_table(100, 100)
    prior, *payoffs = (
        wide[x].to_numpy().reshape(100, 100) for x in ("prior", "receiver", "sender")
    )
    solved = cold(lambda: mp.solve(prior[:, 0], *payoffs).value)
    designed = cold(lambda: mp.design(wide).value)
    row(["100 × 100, cold, by `solve` and by `design`", duration(solved), duration(designed)])


if __name__ == "__main__":
    ten_times()
    neighbours()
