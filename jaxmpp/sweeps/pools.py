"""Workers that hold blocks between slices of time: this machine's threads, or a Dask cluster."""

import functools
from collections.abc import Callable
from concurrent import futures
from typing import Any, NamedTuple, Protocol

from jaxmpp.core.recent import Recent
from jaxmpp.sweeps.blocks import Block, BlockTask, Progress, Runner
from jaxmpp.sweeps.devices import Machine
from jaxmpp.sweeps.series import Job


class Slice(NamedTuple):
    """An order to advance a block. The first one brings the task."""

    block: int
    seconds: float
    wants_progress: bool
    task: BlockTask | None


class Report(NamedTuple):
    reached: int
    progress: Progress | None  # if it was wanted, or the block has finished


class Bench:
    """What one process holds for one sweep."""

    def __init__(self) -> None:
        self.blocks: dict[int, tuple[Block, int]] = {}  # each with its last episode
        self.runners = Recent(32)

    def work(self, order: Slice, runner: Callable[[], Runner]) -> Report | None:
        """None if the block is not here, since the worker that held it was lost."""
        if order.task:
            self.blocks[order.block] = Block(runner(), order.task), order.task.episodes
        if order.block not in self.blocks:
            return None
        block, last = self.blocks[order.block]
        block.advance(order.seconds)
        if block.reached == last:
            self.blocks.pop(order.block, None)
        is_sent = order.wants_progress or block.reached == last
        return Report(block.reached, block.progress() if is_sent else None)

    def unfinished(self) -> dict[int, Progress]:
        return {number: block.progress() for number, (block, _) in self.blocks.copy().items()}


class Pool(Protocol):
    machine: Machine
    slice_seconds: float  # of work between reports
    spare: int  # blocks under way beyond the workers

    def workers(self) -> int:
        """How many blocks can advance at once. A cluster may gain or lose some."""

    def submit(self, job: Job, order: Slice) -> futures.Future[Report | None]: ...

    def unfinished(self) -> dict[int, Progress]: ...

    def close(self) -> None: ...


class Threads:
    spare = 1  # it keeps the device busy while the host saves

    def __init__(self, workers: int | None, require_gpu: bool) -> None:
        self.machine = Machine.here()
        if require_gpu:
            self.machine.require_gpu()
        self.slice_seconds = 0.5 if self.machine.platform == "cpu" else 5.0
        self._threads = workers or self.machine.threads
        self._executor, self._bench = futures.ThreadPoolExecutor(self._threads), Bench()

    def workers(self) -> int:
        return self._threads

    def submit(self, job: Job, order: Slice) -> futures.Future[Any]:
        runner = functools.partial(self._bench.runners.get, job, lambda: Runner(job))
        return self._executor.submit(self._bench.work, order, runner)

    def unfinished(self) -> dict[int, Progress]:
        return self._bench.unfinished()

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
