"""Cores, many seeds and saving. XLA sizes its threads once, so each count of cores is a process."""

import functools
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jaxmpp as mp
from experiments.benchmarks.timing import duration, race, row, seconds, table, times

CORES = sorted(os.sched_getaffinity(0))[:2]


def study(seeds: int, episodes: int, saves_in: str | None = None) -> None:
    out = saves_in and tempfile.mkdtemp(dir=saves_in)
    mp.sweep("random_tabular", mp.OP4(), seeds=seeds, episodes=episodes, out=out, progress=False)


def fifth_learner(folder: str) -> float:
    """The time to add it to a finished study of four, over its time alone."""
    learners = {f"bonus {scale}": mp.OP4(bonus_scale=scale) for scale in (0.5, 1, 2, 3, 4)}
    *four, fifth = learners.items()

    def sweep(chosen: dict, out: str | Path) -> None:
        mp.sweep("random_tabular", chosen, seeds=64, episodes=3000, out=out, progress=False)

    finished = tempfile.mkdtemp(dir=folder)
    sweep(dict(four), finished)
    added, alone = race(
        lambda: sweep(learners, shutil.copytree(finished, Path(tempfile.mkdtemp(dir=folder), "a"))),
        lambda: sweep(dict([fifth]), tempfile.mkdtemp(dir=folder)),
        rounds=3,
    )
    return added / alone


def command(cores: list[int], folder: str) -> None:
    file = Path(folder, "study.toml")
    file.write_text('episodes = 10000\nseeds = 768\nenv = "random_tabular"\n[learners.op4]\n')
    arguments = ["jaxmpp", "run", str(file), "--out", tempfile.mkdtemp(dir=folder)]
    os.sched_setaffinity(0, cores)
    subprocess.run(
        [sys.executable, "-m", *arguments],
        check=True,
        capture_output=True,
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": ""},
    )


def main(folder: str) -> None:
    table("Scale, on small", "Job", "Result")
    size = (128, 10_000)
    os.sched_setaffinity(0, CORES[:1])
    with multiprocessing.get_context("spawn").Pool(1) as one_core:
        os.sched_setaffinity(0, CORES)
        one, two, saved = race(
            lambda: one_core.apply(study, size),
            lambda: study(*size),
            lambda: study(*size, folder),
            rounds=8,
        )
    row(["Two cores over one, `sweep` of 128 × 10,000", times(one / two)])
    row(["With saving over without", times(saved / two)])
    row(["A fifth learner added to four, over that learner alone", f"{fifth_learner(folder):.2f}×"])
    one, two = race(lambda: command(CORES[:1], folder), lambda: command(CORES, folder), rounds=2)
    job = "`jaxmpp run` of 768 × 10,000, start-up and compiling included"
    row([f"Two cores over one, {job}", times(one / two)])
    fewer, more = (seconds(functools.partial(study, seeds, 100)) for seeds in (10_000, 100_000))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    row(["100,000 seeds × 100 episodes", f"{duration(more)}, in {memory:.2f} GB"])
    row(["Over 10,000 seeds", times(more / fewer)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
