"""Keeping workers busy, and saving as they go."""

import collections
import dataclasses
import time
from collections.abc import Callable
from concurrent import futures

from jaxmpp.sweeps.blocks import BlockTask
from jaxmpp.sweeps.ledger import Assignment, Ledger
from jaxmpp.sweeps.pools import Pool, Slice


@dataclasses.dataclass
class _Running:
    number: int
    assignment: Assignment
    task: BlockTask  # from the last save
    reached: int
    saved_at: float


def execute(
    pool: Pool,
    assignments: list[Assignment],
    ledger: Ledger,
    save_every: float,
    report: Callable[[int], None],
) -> None:
    """Bring each block to its end, one slice of time after another."""
    waiting = collections.deque(enumerate(assignments))
    under_way: dict[int, _Running] = {}
    pending: dict[futures.Future, _Running] = {}
    seconds = min(pool.slice_seconds, max(save_every, 1e-3))

    def submit(block: _Running, is_first: bool, must_save: bool = False) -> None:
        is_due = must_save or time.monotonic() + seconds - block.saved_at >= save_every
        order = Slice(block.number, seconds, is_due, block.task if is_first else None)
        pending[pool.submit(block.assignment.job, order)] = block

    try:
        while waiting or pending:
            room = pool.workers() + pool.spare - len(pending)
            for _ in range(min(len(waiting), room)):
                number, assignment = waiting.popleft()
                task = ledger.task(assignment)
                block = _Running(number, assignment, task, task.start.clock, time.monotonic())
                submit(under_way.setdefault(number, block), True)
            for future in futures.wait(pending, 1.0, futures.FIRST_COMPLETED).done:
                block, found = pending.pop(future), future.result()
                if found is None:  # it saves at once, so that it gains even if it is lost again
                    submit(block, True, must_save=True)
                    continue
                if found.progress:
                    block.task = block.task._replace(start=found.progress)
                    block.saved_at = time.monotonic()
                if found.reached < block.task.episodes:
                    submit(block, False)
                else:
                    del under_way[block.number]
                if found.progress:
                    ledger.keep(block.assignment, found.progress)
                report(len(block.task.seeds) * (found.reached - block.reached))
                block.reached = found.reached
    except KeyboardInterrupt:
        for number, progress in pool.unfinished().items():
            ledger.keep(assignments[number], progress)
        raise
