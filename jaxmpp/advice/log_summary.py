"""What a log says about a model: estimates, and regions that hold the truth with confidence."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxmpp.files.cells import CELL, name_cell
from jaxmpp.files.labelled import Model, Table
from jaxmpp.files.logs import Log


class Known(NamedTuple):
    """What the user says is known, and need not be estimated from the log."""

    payoffs: bool
    transitions: bool
    shared_prior: bool
    reward_range: tuple[float, float] | None


class Box(NamedTuple):
    """The distributions whose entries lie between two ends."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def around(cls, counts: Float[np.ndarray, "... n"], delta: float) -> "Box":
        """Clopper and Pearson's intervals, which all hold with probability `1 - delta`."""
        from scipy.special import betaincinv  # slow to import

        lower, upper = np.zeros(counts.shape), np.ones(counts.shape)
        has_data = counts.any(-1)
        hits = counts[has_data]
        misses = hits.sum(-1, keepdims=True) - hits
        # With two entries, one's lower end is the other's upper end.
        tail = delta / max(hits.size * min(counts.shape[-1] - 1, 2), 1)
        lower[has_data] = np.where(hits > 0, betaincinv(hits.clip(1), misses + 1, tail), 0)
        upper[has_data] = 1 - np.where(misses > 0, betaincinv(misses.clip(1), hits + 1, tail), 0)
        return cls(upper if counts.shape[-1] == 1 else lower, upper)

    def worst(self, values: Float[np.ndarray, "... n"]) -> Float[np.ndarray, "... n"]:
        """The distribution in the box with the least mean value. It fills the lowest first."""
        order, lower, room = np.broadcast_arrays(
            values.argsort(-1), self.lower, self.upper - self.lower
        )
        room = np.take_along_axis(room, order, -1)
        spare = 1 - lower.sum(-1, keepdims=True)
        added = np.empty(room.shape)
        np.put_along_axis(added, order, np.clip(spare - (room.cumsum(-1) - room), 0, room), -1)
        return lower + added


@dataclass(frozen=True)
class LogSummary:
    """A log's counts. An axis over which they are pooled has length one.

    Attributes:
        model: The estimates, with what is known. A reward with no data is the log's mean reward,
            and a distribution with none is uniform.
    """

    log: Log
    known: Known
    model: Model
    starts: Float[np.ndarray, " S"]
    outcomes: Float[np.ndarray, "#H #S W"]
    visits: Float[np.ndarray, "#H S W A"]
    means: Float[np.ndarray, "#H S W A"]
    variances: Float[np.ndarray, "#H S W A"]
    moves: Float[np.ndarray, "#H S W A S"]

    @classmethod
    def of(cls, log: Log, model: Model, known: Known) -> "LogSummary":
        steps, states, outcomes, actions = model.sender.shape
        cell, has_next = log.cell(model), log.next_state >= 0

        def steps_of(table: str) -> int:
            return 1 if table in model.stationary else steps

        shape = (steps_of("sender"), states, outcomes, actions)
        visits = _tally(cell, shape)
        means = _tally(cell, shape, log.reward - log.reward[0]) / visits.clip(1) + log.reward[0]
        squares = _tally(cell, shape, (log.reward - at(means, cell)) ** 2)
        seen = _tally(cell[:3], (steps_of("prior"), 1 if known.shared_prior else states, outcomes))
        index = (*cell, log.next_state.clip(0))
        moves = _tally(index, (steps_of("transition"), *shape[1:], states), has_next)
        starts = _tally((log.state,), (states,), log.step == 0)
        if not model.has_initial and not starts.any():
            raise ValueError("The log has no first step, so name the first state with start.")

        estimates = {
            "sender": None if known.payoffs else np.where(visits > 0, means, log.reward.mean()),
            "transition": None if known.transitions else _frequencies(moves, can_follow(model)),
            "initial": None if model.has_initial else _frequencies(starts),
        }
        tables = {
            name: np.broadcast_to(table, getattr(model, name).shape)
            for name, table in estimates.items()
            if table is not None
        }
        model = replace(model, **tables).with_prior(_frequencies(seen))  # type: ignore[arg-type]
        return cls(
            log, known, model, starts, seen, visits, means, squares / (visits - 1).clip(1), moves
        )

    @property
    def reward_range(self) -> tuple[float, float]:
        """The given range, or else the log's extremes, which cannot support a certified bound."""
        return self.known.reward_range or (self.log.reward.min(), self.log.reward.max())

    def least_rewards(self, delta: float) -> Table:
        """Lower bounds on the mean rewards, by Maurer and Pontil's empirical Bernstein bound."""
        if self.known.payoffs:
            return self.model.sender
        (low, high), count = self.reward_range, self.visits
        level = np.log(2 * max((count > 1).sum(), 1) / delta)
        error = np.sqrt(2 * self.variances * level / count.clip(1))
        error += 7 * (high - low) * level / (3 * (count - 1).clip(1))
        least = np.where(count > 1, np.maximum(self.means - error, low), low)
        return np.broadcast_to(least, self.model.sender.shape)

    def gaps(self) -> list[str]:
        """A note on the episodes that lack some steps, if there are any."""
        is_short = (np.bincount(self.log.episode) < len(self.model.exists))[self.log.episode]
        if not is_short.any():
            return []
        count, row = len(np.unique(self.log.episode[is_short])), self.log.row[is_short.argmax()]
        return [
            f"{count:,} of the log's episodes lack some steps, such as that of row {row}. Those "
            "steps are taken to have happened unseen, and not to have paid nothing."
        ]

    def contradictions(self) -> list[str]:
        """Notes on where the log contradicts what is known. One valid log in 1,000 gets one."""
        from scipy.special import stdtrit  # slow to import

        model, count, found = self.model, self.visits, []
        axes = model.axes | ({"step": [""]} if len(count) == 1 else {})
        if self.known.payoffs:
            table = model.sender[: len(count)]
            freedom = max(count.sum() - (count > 0).sum(), 1)
            pooled = (self.variances * (count - 1).clip(0)).sum() / freedom
            # Few samples may happen to agree, so no cell's variance is taken below the pool's.
            error = np.sqrt(np.maximum(self.variances, pooled) / count.clip(1))
            limit = -stdtrit(np.maximum(count - 1, 5), 5e-4 / (count > 0).sum()) * error
            is_off = (count > 0) & (
                abs(self.means - table) > limit + 1e-6 * abs(table) + 1e-12 * abs(table).max()
            )
            if is_off.any():
                worst = np.unravel_index((count * is_off).argmax(), count.shape)
                found.append(
                    f"The log contradicts the sender's payoffs in {is_off.sum():,} cells. For "
                    f"{name_cell(axes, CELL, worst)} the table has {table[worst]:.6g}, and "  # type: ignore[arg-type]
                    f"{count[worst]:,.0f} rows average {self.means[worst]:.6g}."
                )
        if self.known.transitions:
            table, (lower, upper) = (
                model.transition[: len(self.moves)],
                Box.around(self.moves, 1e-3),
            )
            is_off = ((table < lower) | (table > upper)) & self.moves.any(-1, keepdims=True)
            if len(table) > 1:
                is_off[-1] = False  # the last step leads nowhere
            if is_off.any():
                *cell, target = worst = tuple(np.argwhere(is_off)[0])
                seen = self.moves[*cell]
                found.append(
                    f"The log contradicts the transitions in {is_off.any(-1).sum():,} cells. For "
                    f"{name_cell(axes, CELL, cell)} the table gives next_state "
                    f"{model.axes['state'][target]!r} a probability of {table[worst]:.6g}, and the "
                    f"log has it in {seen[target]:,.0f} of {seen.sum():,.0f} rows."
                )
        return found


def can_follow(model: Model) -> np.ndarray:
    """The states that the table lists at each next step, in the shape of the transitions."""
    if model.exists.all():
        return np.ones(1, bool)
    return np.roll(model.exists, -1, 0)[:, None, None, None]


def at(table: np.ndarray, index: tuple) -> np.ndarray:
    """Each row's entry, in a table whose pooled axes have length one."""
    return table[
        tuple(i if size > 1 else 0 * i for i, size in zip(index, table.shape, strict=False))
    ]


def _tally(index: tuple, shape: tuple, amounts: np.ndarray | None = None) -> np.ndarray:
    cells = np.ravel_multi_index(index, shape, "clip")  # which pools an axis of length one
    return np.bincount(cells, amounts, np.prod(shape)).reshape(shape).astype(float)


def _frequencies(counts: np.ndarray, is_possible: np.ndarray | bool = True) -> np.ndarray:
    counts = np.where(counts.any(-1, keepdims=True), counts, is_possible)
    return counts / counts.sum(-1, keepdims=True)
