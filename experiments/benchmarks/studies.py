"""Regret studies through `sweep`, against the NumPy and highspy loops."""

import functools
from typing import Any

import numpy as np

import jaxmpp as mp
from experiments.benchmarks import baseline, linear_baseline
from experiments.benchmarks.jobs import environment
from experiments.benchmarks.timing import (
    duration,
    forget_programs,
    race,
    row,
    seconds,
    table,
    times,
)
from jaxmpp.runs.reference import references

JOBS = {  # for each environment, growth and count of episodes: the seeds and solvers to try
    ("small", 0.0, 10_000): [(64, "default"), (64, "exact"), (1, "default")],
    ("medium", 0.0, 3000): [(64, "default"), (64, "exact")],
    ("large", 0.0, 3000): [(8, "default"), (8, "exact")],
    ("small", 0.02, 10**6): [(64, "default")],
    ("contextual", 0.0, 3000): [(64, "default")],
    ("linear", 0.0, 3000): [(4, "default"), (4, "exact")],
}
SOLVERS = {"default": mp.ProjectedGradient(), "exact": mp.Pivoting()}


def study(env: Any, learner: Any, seeds: int, episodes: int) -> np.ndarray:
    return mp.sweep(env, learner, seeds=seeds, episodes=episodes, progress=False).regret.values


def compare(name: str, growth: float, episodes: int, entrants: list[tuple[int, str]]) -> None:
    env, regrets = environment(name), {}
    optimum = np.asarray(references(env).value)

    def theirs() -> None:
        if env.has_tables:
            regrets["theirs"] = baseline.regret(env, episodes, growth)
        else:
            regrets["theirs"] = linear_baseline.regret(env, optimum, episodes)

    def ours(seeds: int, solver: str, episodes: int = episodes) -> None:
        learner = mp.OP4(replan_growth=growth, solver=SOLVERS[solver])
        regrets[seeds, solver] = study(env, learner, seeds, episodes)[..., -1].mean()

    calls, compiling = [functools.partial(ours, *entrant) for entrant in entrants], []
    for call in calls:
        forget_programs()
        compiling.append(seconds(functools.partial(call, 1)))
    for call in calls:
        call(1)
    slow, *fast = race(theirs, *calls, rounds=2)
    for (seeds, solver), time, wait in zip(entrants, fast, compiling, strict=True):
        job = [name + ", on a schedule" * bool(growth), f"{seeds} × {episodes:,}", solver]
        each = [duration(slow / episodes), duration(time / seeds / episodes)]
        ratios = [times(slow * seeds / time), duration(wait), times(slow * seeds / (time + wait))]
        row([*job, *each, *ratios, f"{regrets['theirs']:,.0f}, {regrets[seeds, solver]:,.0f}"])


def main() -> None:
    job, ratios = (
        ("Environment", "Seeds × episodes", "Solver"),
        ("Ratio", "Compile", "With compile"),
    )
    title = "OP4, for each episode of each seed"
    table(title, *job, "Baseline", "jaxmpp", *ratios, "Regret: baseline, jaxmpp")
    for job, entrants in JOBS.items():
        compare(*job, entrants)


if __name__ == "__main__":
    main()
