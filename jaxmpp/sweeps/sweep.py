"""`sweep`: many seeds, learners and settings, on every core or device, saved as it goes."""

import contextlib
import itertools
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from jaxmpp.core import checks
from jaxmpp.learners.interface import Learner
from jaxmpp.runs.checkpoints import checkpoints
from jaxmpp.runs.recording import Metric, Recorded
from jaxmpp.sweeps import sizing
from jaxmpp.sweeps.devices import on_the_host
from jaxmpp.sweeps.execution import execute
from jaxmpp.sweeps.grid import EnvSource, axes_of, points_of
from jaxmpp.sweeps.ledger import Assignment, Ledger
from jaxmpp.sweeps.pools import Pool, Threads
from jaxmpp.sweeps.progress import announce, progress_bar
from jaxmpp.sweeps.quotas import host_memory
from jaxmpp.sweeps.results import assemble
from jaxmpp.sweeps.series import Job, series_of
from jaxmpp.sweeps.storage import Folder, Study
from jaxmpp.sweeps.study import continued, new_study

_MOST_SEEDS = 10**7


def sweep(
    env: EnvSource | Mapping[str, EnvSource],
    learners: Learner | Mapping[str, Learner],
    *,
    episodes: int,
    seeds: int | Sequence[int] = 64,
    grid: Mapping[str, Sequence | Mapping] | None = None,
    fresh_instances: bool = False,
    metrics: Mapping[str, Metric] | None = None,
    diagnostics: bool = False,
    out: str | os.PathLike | None = None,
    version: str | None = None,
    save_every: float = 30.0,
    client: Any = None,
    workers: int | None = None,
    require_gpu: bool = False,
    progress: bool = True,
) -> xr.Dataset:
    """Cumulative `Metrics` with dimensions (env, learner, one for each grid axis, seed, episode).

    Args:
        env: An environment, a name for `make`, or a function that makes one from keywords; or a
            dict of those, which adds the dimension `env`.
        learners: A dict of learners by name. They all meet the same random numbers.
        episodes: The length of each run.
        seeds: A count, or the seeds. Seed `n` is `run(env, learner, jax.random.key(n), ...)`.
        grid: Values for settings, such as `{"bonus_scale": [0.5, 1], "env.states": [5, 10]}`.
        fresh_instances: Make each seed its own environment, by passing it as `seed=`.
        metrics: Functions of `(env, plan, episode)` by name, each summed over the episodes.
        diagnostics: Also record the regions' coverage and the terms of the regret.
        out: A folder to save in. Only the runs that it lacks are computed.
        version: Your word that code with no trace to compare is as it was in the folder's earlier
            sweeps of this version. Without it, runs that use a callback, or that another JAX or
            device traced, are computed again.
        save_every: The most seconds of a block's work that a crash can lose.
        client: A Dask client, whose workers then do the work.
        workers: How many blocks run at once. By default, enough to fill the machine or cluster.
        require_gpu: Refuse to fall back to the CPU.
        progress: Whether to state the size of the sweep, and show a bar.
    """
    episodes = checks.whole_number("episodes", episodes)
    if not isinstance(version, str | None):
        raise TypeError(f'version is {version!r}, but it must be text, such as "{version}".')
    checks.require_between("save_every", save_every, 0)
    workers = None if workers is None else checks.whole_number("workers", workers, 1, 4096)
    axes, recorded = axes_of(env, learners, grid), Recorded.of(metrics, diagnostics)
    seed_list = _checked_seeds(seeds)
    places = math.prod(map(len, axes.values())) * len(seed_list)
    _result_bytes(places, episodes, 5)

    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(contextlib.closing(_pool(client, workers, require_gpu)))
        with contextlib.nullcontext() if client is None else on_the_host():
            series = series_of(points_of(axes, env, fresh_instances), recorded, episodes)
            labels = {path.replace(".", "_"): list(axis) for path, axis in axes.items()}
            study = new_study(labels, series, seed_list, episodes, pool)
        result_bytes = _result_bytes(places, episodes, _numbers_per_checkpoint(study))

        folder = None if out is None else Folder(out)
        if folder:
            stack.enter_context(folder.locked())
            study, note = continued(study, series, folder.studies(), version)
        ledger = Ledger(study, series, folder)
        blocks, working = _blocks(ledger.missing(), study, pool)
        if folder:
            folder.begin(study)
            announce(note)

        runs = len(series) * len(seed_list)
        statement = _statement(blocks, runs, episodes, pool, working, result_bytes)
        done = runs * episodes - sum(len(x.runs) * (episodes - x.clock) for x in blocks)
        with progress_bar(statement, runs * episodes, done, progress) as report:
            execute(pool, blocks, ledger, save_every, report)
        ledger.tidy()
    return assemble(study, ledger.parts())


def _pool(client: Any, workers: int | None, require_gpu: bool) -> Pool:
    if client is None:
        return Threads(workers, require_gpu)
    from jaxmpp.sweeps.cluster import Cluster  # it needs Dask's packages

    return Cluster(client, workers, require_gpu)


def _blocks(
    missing: dict[Job, list[Assignment]], study: Study, pool: Pool
) -> tuple[list[Assignment], int]:
    """The runs cut into blocks, and the bytes that the largest block needs."""
    by_job, working, workers, seeds = [], 0, pool.workers(), len(study["seeds"])
    for job, groups in missing.items():
        each, runs = sizing.bytes_per_run(job), sum(len(group.runs) for group in groups)
        size = sizing.block_size(runs, seeds, study["episodes"], each, pool.machine, workers)
        # The size affects rounding, so a study that is resumed keeps the one that it began with.
        for number in np.unique(np.concatenate([group.runs["series"] for group in groups])):
            size = study["series"][number].setdefault("batch", size)
        working = max(working, size * each)
        by_job.append(
            [
                group._replace(runs=group.runs[first : first + size], size=size)
                for group in groups
                for first in range(0, len(group.runs), size)
            ]
        )
    # A few jobs at a time take turns, which lets them compile side by side.
    teams = (by_job[first : first + 8] for first in range(0, len(by_job), 8))
    turns = (turn for team in teams for turn in itertools.zip_longest(*team))
    return [block for turn in turns for block in turn if block], working


def _checked_seeds(seeds: Any) -> np.ndarray:
    if isinstance(seeds, numbers.Number):
        seeds = range(checks.whole_number("seeds", seeds))
    if (
        len(seeds[: _MOST_SEEDS + 1]) if isinstance(seeds, range) else np.size(seeds)
    ) > _MOST_SEEDS:
        raise ValueError(
            f"There are more seeds than the limit of {_MOST_SEEDS:,}. Use fewer seeds."
        )
    seeds = checks.shaped("seeds", seeds, seeds=None)
    is_valid = (seeds % 1 == 0) & (seeds >= 0) & (seeds < 2**32)
    checks.require("seeds", seeds, is_valid, "a seed is a whole number below 2**32")
    if len(np.unique(seeds)) < len(seeds):
        raise ValueError("seeds holds a seed twice, so drop the repeat.")
    return seeds.astype(np.int64)


def _numbers_per_checkpoint(study: Study) -> int:
    sizes = {dim: len(labels) for dim, labels in study["dims"].items()}
    return sum(math.prod(sizes[dim] for dim in x["dims"]) for x in study["metrics"].values())


def _result_bytes(runs: int, episodes: int, numbers: int) -> int:
    needed = runs * len(checkpoints(episodes)) * numbers * 12  # in parts, and assembled
    if needed > 0.8 * host_memory():
        raise ValueError(
            f"The results of {runs:,} runs need about {sizing.in_units(needed)}, and this machine "
            f"has {sizing.in_units(host_memory())}. Use fewer seeds, or split the grid."
        )
    return needed


def _statement(
    blocks: list[Assignment], runs: int, episodes: int, pool: Pool, working: int, results: int
) -> str:
    asked, machine = f"{runs:,} runs of {episodes:,} episodes", pool.machine
    if not blocks:
        return f"{asked}, all stored already."
    if stored := runs - sum(len(block.runs) for block in blocks):
        asked += f", of which {stored:,} are stored"
    compilations = len({(x.job.program, x.size, x.job.source.maker is None) for x in blocks})
    return (
        f"{asked}, with {compilations} compilation(s), on {pool.workers()} worker(s) with "
        f"{machine.devices} {machine.kind} device(s). Memory: about {sizing.in_units(working)} "
        f"a worker, and {sizing.in_units(results)} of results."
    )
