"""Which runs of a study are done, and blocks for the rest. It keeps what the workers deliver."""

import collections
import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxmpp.core.digests import array_digest, digest
from jaxmpp.runs.checkpoints import checkpoints
from jaxmpp.sweeps.blocks import BlockTask, Progress
from jaxmpp.sweeps.results import Index
from jaxmpp.sweeps.series import Job, Series
from jaxmpp.sweeps.storage import Folder, Part, Study

# A run to do: its series and its seed by their numbers, and the part and row that hold its state.
_RUN = np.dtype([(name, np.int32) for name in ("series", "seed", "part", "row")])


class Assignment(NamedTuple):
    """The runs of one block, which all stand at the same episode."""

    job: Job
    runs: np.ndarray
    clock: int
    size: int = 0


class Ledger:
    def __init__(self, study: Study, series: list[Series], folder: Folder | None) -> None:
        self._study, self._series, self._folder = study, series, folder
        self._seeds, self._index = np.array(study["seeds"]), Index(study)
        self._keys = [one["key"] for one in study["series"]]
        self._stored = {key: folder.parts(key) if folder else [] for key in self._keys}
        self._parts = {key: {x.name: x for x in parts} for key, parts in self._stored.items()}
        self._x64 = jnp.result_type(float) == np.float64

    def parts(self) -> dict[str, list[Part]]:
        return {key: list(parts.values()) for key, parts in self._parts.items()}

    def missing(self) -> dict[Job, list[Assignment]]:
        """For each job, the runs that are left, grouped by the episode that they go on from."""
        last, groups = self._study["episodes"], collections.defaultdict(list)
        for number, series in enumerate(self._series):
            runs = np.zeros(len(self._seeds), _RUN)
            runs["series"], runs["seed"] = number, np.arange(len(runs))
            clocks, is_left = np.zeros(len(runs), int), np.ones(len(runs), bool)
            parts = enumerate(self._stored[self._keys[number]])
            for place, part in sorted(parts, key=lambda entry: entry[1].progress.clock):
                rows, seeds = self._index.find(number, part)
                if last in part.progress.episodes:
                    is_left[seeds] = False
                elif part.has_state and part.progress.clock < last:
                    clocks[seeds] = part.progress.clock
                    runs["part"][seeds], runs["row"][seeds] = place, rows
            for clock in np.unique(clocks[is_left]).tolist():
                groups[series.job, clock].append(runs[is_left & (clocks == clock)])
        found = collections.defaultdict(list)
        for (job, clock), pieces in groups.items():
            found[job].append(Assignment(job, np.concatenate(pieces), clock))
        return found

    def task(self, block: Assignment) -> BlockTask:
        rows = [self._series[number].settings for number in block.runs["series"]]
        settings = [np.stack(leaves) for leaves in zip(*rows, strict=True)]
        seeds, last = self._seeds[block.runs["seed"]], self._study["episodes"]
        return BlockTask(seeds, settings, block.size, last, self._x64, self._start(block))

    def _start(self, block: Assignment) -> Progress:
        if not (self._folder and block.clock):
            return Progress()
        states, seconds = [], 0.0
        for rows in _stretches(block.runs[["series", "part"]]):
            first = block.runs[rows.start]
            part = self._stored[self._keys[first["series"]]][first["part"]]
            states.append([x[block.runs["row"][rows]] for x in self._folder.state(part.name)])
            seconds = max(seconds, part.progress.seconds)
        state = [np.concatenate(leaves) for leaves in zip(*states, strict=True)]
        return Progress(clock=block.clock, state=state, seconds=seconds)

    def keep(self, block: Assignment, progress: Progress) -> None:
        """Each series in the block gets a part of its own."""
        for rows in _stretches(block.runs["series"]):
            number, seeds = block.runs["series"][rows.start], block.runs["seed"][rows]
            key, tags = self._keys[number], self._index.tags(number)[seeds]
            # The clock at the start keeps a part that others still start from apart from this one.
            name = f"{key}-{digest([array_digest(tags), self._study['episodes'], block.clock])}"
            own, before = progress.of_runs(rows), self._parts[key].get(name)
            if own.reached > (before.progress.reached if before else block.clock):
                part = Part(
                    name, self._seeds[seeds], tags, own._replace(state=None), bool(own.state)
                )
                if self._folder:
                    self._folder.write(part, own.state)
                self._parts[key][name] = part

    def tidy(self) -> None:
        """Once the study is finished, remove the parts that hold nothing more than it does."""
        recorded = checkpoints(self._study["episodes"])
        for number, key in enumerate(self._keys):
            for part in self._stored[key]:
                part = self._parts[key].get(part.name, part)
                episodes = part.progress.episodes
                is_behind = recorded[-1] not in episodes and np.isin(episodes, recorded).all()
                if is_behind and len(self._index.find(number, part)[0]) == len(part.tags):
                    self._parts[key].pop(part.name, None)
                    if self._folder:
                        self._folder.remove(part)


def _stretches(values: np.ndarray) -> list[slice]:
    """Where each stretch of equal values lies."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1), len(values)]
    return [slice(*ends) for ends in itertools.pairwise(edges)]
