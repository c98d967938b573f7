"""Advancing one block of runs for a while. This is all that a worker does.

A block's state stays on its device from one slice of time to the next, and comes to the host only
to be saved.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmpp.core.recent import Recent
from jaxmpp.runs.checkpoints import MOST_CHECKPOINTS, checkpoints
from jaxmpp.sweeps.devices import placed
from jaxmpp.sweeps.programs import Inputs, Leaves
from jaxmpp.sweeps.series import Job

# A finished block keeps its state only if redoing it, to extend it, would take longer than this.
_WORTH_KEEPING = 5.0


class Progress(NamedTuple):
    """How far some runs have come. Arrays have a first axis of runs."""

    episodes: np.ndarray = np.zeros(0, np.int32)  # the checkpoints that they have recorded
    records: dict[str, np.ndarray] | None = None
    clock: int = 0  # the episode that `state` stands at: the end of the last whole period
    state: list[np.ndarray] | None = None
    seconds: float = 0.0

    @property
    def reached(self) -> int:
        return max(self.clock, int(self.episodes.max(initial=0)))

    def of_runs(self, rows: Any) -> "Progress":
        records, state = jax.tree.map(lambda x: x[rows], (self.records, self.state))
        return self._replace(records=records, state=state)


class BlockTask(NamedTuple):
    """Runs of one job, padded to `size` so that a short block compiles nothing."""

    seeds: np.ndarray
    settings: Leaves  # of each run's learner
    size: int
    episodes: int
    x64: bool
    start: Progress


class Runner:
    """A job as one process holds it."""

    def __init__(self, job: Job) -> None:
        self.job, self.pace = job, 0.0  # episodes a second
        self._shared_world = Recent(1)

    def world(self, seeds: np.ndarray) -> tuple[Leaves, Leaves]:
        """The environment and its reference: one for all, or stacked with one for each seed."""
        program, source, _ = self.job
        if source.maker:
            instances = {seed: source.instance(seed) for seed in set(seeds.tolist())}
            tables = _stacked([instances[seed] for seed in seeds.tolist()])
            return tables, program.references(tables, True)
        return self._shared_world.get(
            0, lambda: (source.tables, program.references(source.tables, False))
        )


def _stacked(rows: list[Leaves]) -> Leaves:
    return [np.stack(leaves) for leaves in zip(*rows, strict=True)]


class Block:
    """A task that is under way."""

    def __init__(self, runner: Runner, task: BlockTask) -> None:
        self._runner, self._task = runner, task._replace(start=Progress())
        program, devices, start = runner.job.program, jax.local_device_count(), task.start
        rows = np.minimum(np.arange(-(-task.size // devices) * devices), len(task.seeds) - 1)
        seeds, settings = task.seeds[rows].astype(np.uint32), [x[rows] for x in task.settings]
        slots = np.full(MOST_CHECKPOINTS, np.iinfo(np.int32).max, np.int32)
        slots[: len(checkpoints(task.episodes))] = checkpoints(task.episodes)

        state = [np.zeros((len(rows), *shape), dtype) for shape, dtype in program.facts.state]
        # A state of another layout, as another version of JAX may leave, is simply made again.
        if _layout(start.state or []) == _layout(state):
            state = start.of_runs(rows).state or []
        else:
            start = Progress()
        with jax.enable_x64(task.x64):
            world = dict(zip(("env", "reference"), runner.world(seeds), strict=True))
            schedule = [x[0] for x in task.settings]
            shared = Inputs(schedule=schedule, checkpoints=slots)
            own = Inputs(learner=settings, seed=seeds, state=state)
            if runner.job.source.maker:
                shared, own = placed(shared, own._replace(**world))
            else:
                shared, own = placed(shared._replace(**world), own)
            shared = shared._replace(limits=self._limits(1, 0))  # with nothing to do
            self._step: Callable = program.stepper(shared, own)
        self._shared, self._own = shared, own._replace(state=None)
        # One value, so that another thread can save it at any moment.
        self._now = (start.clock, own.state, start.clock, own.state, start.seconds)

    @property
    def reached(self) -> int:
        return self._now[2]

    def advance(self, seconds: float) -> None:
        """Work for about this long, or to the end. Where it stops has no effect on the results."""
        runner, last = self._runner, self._task.episodes
        began, elapsed = time.perf_counter(), 0.0
        while self.reached < last and elapsed < 0.8 * seconds:
            clock, state, _, _, spent = self._now
            reached, state = self._run(
                clock, state, clock + max(1, runner.pace * (seconds - elapsed))
            )
            took = time.perf_counter() - began - elapsed
            if reached > clock:
                runner.pace = min((reached - clock) / took, 30 * max(runner.pace, 1 / seconds))
                self._now = (reached, state, reached, state, spent + took)
            else:  # A period that the end cuts short is recorded, but a longer run redoes it whole.
                self._now = (clock, state, *self._run(clock, state, last, True), spent + took)
            elapsed += took

    def progress(self) -> Progress:
        """A copy on the host."""
        clock, state, reached, final, seconds = self._now
        runs, recorded = len(self._task.seeds), checkpoints(self._task.episodes)
        recorded = recorded[recorded <= reached]
        records = {
            name: np.asarray(final[place])[:runs, : len(recorded)].copy()
            for name, place in self._runner.job.program.facts.records.items()
        }
        if reached == self._task.episodes and seconds <= _WORTH_KEEPING:
            return Progress(recorded, records, clock, None, seconds)
        return Progress(
            recorded, records, clock, [x[:runs] for x in jax.device_get(state)], seconds
        )

    def _limits(self, clock: int, until: float, may_cut: bool = False) -> tuple:
        last = self._task.episodes
        return np.int32(clock), np.int32(min(until, last)), np.int32(last), np.bool_(may_cut)

    def _run(
        self, clock: int, state: Leaves, until: float, may_cut: bool = False
    ) -> tuple[int, Leaves]:
        shared = self._shared._replace(limits=self._limits(clock, until, may_cut))
        with jax.enable_x64(self._task.x64):
            reached, state = self._step(tuple(shared), tuple(self._own._replace(state=state)))
        return int(reached), state


def _layout(arrays: list[np.ndarray]) -> list[tuple]:
    return [(x.shape[1:], x.dtype) for x in arrays]
