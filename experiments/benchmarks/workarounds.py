"""What the compiler workarounds buy, and what an episode costs with a user's code in it."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jaxmpp as mp
from experiments.benchmarks.jobs import environment
from experiments.benchmarks.timing import duration, race, row, table, times
from experiments.rebuilt_op4 import RebuiltOP4

SIZES = {"small": (64, 3000), "medium": (64, 1000), "linear": (4, 300)}  # seeds and episodes
METRIC = {"first": lambda env, plan, episode: episode.reward[0]}


def study(name: str, learner: Any, which: str = "auto", **settings: Any) -> Callable[[int], Any]:
    def call(episodes: int) -> Any:
        with mp.workarounds(which):
            sizes = {"seeds": SIZES[name][0], "episodes": episodes, "progress": False}
            return mp.sweep(environment(name), learner, **sizes, **settings)

    call(1)
    return call


def main() -> None:
    table("An episode of each seed", "Environment", "Job", "Time", "Over OP4's", "Regret")
    for name, (seeds, episodes) in SIZES.items():
        jobs = {
            "`OP4()`": study(name, mp.OP4()),
            "With a metric of one's own": study(name, mp.OP4(), metrics=METRIC),
            "Rebuilt from the kit": study(name, RebuiltOP4()),
            "With the workarounds off": study(name, mp.OP4(), "off"),
        }
        with contextlib.suppress(TypeError):  # it takes no linear environment
            jobs["`PosteriorSampling()`"] = study(name, mp.PosteriorSampling())
        # A call of one episode stands for what a call costs besides, which is mostly tracing.
        calls = [functools.partial(job, n) for job in jobs.values() for n in (1, episodes + 1)]
        taken = race(*calls, rounds=2)
        each = [(b - a) / seeds / episodes for a, b in zip(taken[::2], taken[1::2], strict=True)]
        for (title, job), time in zip(jobs.items(), each, strict=True):
            regret = float(job(episodes).regret[..., -1].mean())
            row([name, title, duration(time), times(time / each[0]), f"{regret:.1f}"])


if __name__ == "__main__":
    main()
