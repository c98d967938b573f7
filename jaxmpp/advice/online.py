"""A learner with no simulator: ask for a policy, use it, and record what happened."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, UInt64

from jaxmpp.advice import frames, saving
from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.files.cells import CELL
from jaxmpp.files.labelled import Model, Policy
from jaxmpp.files.logs import Log, checked_reward_range, read_log
from jaxmpp.files.model import read_model
from jaxmpp.files.policies import Rule
from jaxmpp.files.sheet import Reading, Source, listed, tidy
from jaxmpp.learners.interface import Learner, require_learner
from jaxmpp.learners.op4 import OP4
from jaxmpp.model.episode import Trajectory
from jaxmpp.model.tabular import TabularView

_BATCH = 256  # keeps each float32 sum short, and any number of episodes to one compilation


@functools.partial(jit, is_looped=True)
def _planned(learner: Learner, view: TabularView, state: Any, key: Array) -> tuple[Any, Array]:
    state, plan = learner.plan(view, state, key, None)
    return state, plan.policy


@functools.partial(jit, is_looped=True)
def _updated(learner: Learner, view: TabularView, state: Any, batch: Trajectory) -> Any:
    return learner.update(view, state, batch)


class Online:
    """Runs a learner on a real platform, with the code that sweeps use.

    Args:
        table: A payoff table, of which the prior and the sender's payoffs are not used.
        reward_range: Bounds on any reward.
        learner: By default `OP4()`. It plans whenever a policy is asked for.
        logs: What has happened so far.
        seed: For `recommend`, and for a learner that explores at random.

    The other keywords are as for `design`.
    """

    _memory: saving.Memory
    _cached_plan: tuple[Any, Policy] | None

    def __init__(
        self,
        table: Source,
        reward_range: tuple[float, float] = (0.0, 1.0),
        learner: Learner | None = None,
        *,
        logs: Source | None = None,
        horizon: int | None = None,
        margin: float | None = None,
        shared_prior: bool = False,
        columns: Mapping[str, str] | None = None,
        skip_incomplete: bool = False,
        encoding: str | None = None,
        seed: int = 0,
    ) -> None:
        self.learner = _checked_learner(OP4() if learner is None else learner, margin)
        self._encoding, self._columns, self._skips = encoding, columns, skip_incomplete
        model = read_model(table, None, Reading(encoding), None, horizon, None, ("prior", "sender"))
        seed, ends = checks.whole_number("seed", seed, 0), checked_reward_range(reward_range)
        self._setting = saving.Setting(model, ends, bool(shared_prior), seed)
        self._continue(saving.blank(self._setting, self.learner))
        if logs is not None:
            self.record(logs)

    @property
    def episodes(self) -> int:
        return self._memory.episodes

    @property
    def scheme(self) -> pd.DataFrame:
        """The next episode's policy, as in `Design.scheme`. It stays until more is recorded."""
        model = self._setting.model
        return frames.scheme_frame(model, Rule.recommending(model, self._plan()[1]))

    def recommend(self, state: object, outcome: object, step: int | None = None) -> str:
        """Draw from the policy, by default at the first step. With no states, `state` is None."""
        model, memory = self._setting.model, self._memory
        given = dict(zip(CELL, (step, state, outcome), strict=False))
        at = tuple(_place(model, axis, label) for axis, label in given.items())
        if not model.exists[at[:2]]:
            raise ValueError(f"The payoff table has no rows for state {state!r} at this step.")
        generator = np.random.default_rng([self._setting.seed, memory.draws])
        self._memory = memory._replace(draws=memory.draws + 1)
        return model.message_labels[generator.choice(len(model.messages), p=self._plan()[1][at])]

    def record(self, log: Source) -> None:
        """Learn from one or more episodes. A log with a fault in it changes nothing.

        A step that was recorded before, under the same episode, is counted once.
        """
        (model, ends, *_), reading, memory = self._setting, Reading(self._encoding), self._memory
        rows, names = read_log(log, model, reading, ends, self._columns, self._skips)
        fresh, has_begun = {}, np.zeros(len(rows.step), bool)
        if names is not None:
            keys, contents = _row_hashes(model, rows, names)
            is_old = self._is_recorded(keys, contents, rows, names)
            if is_old.any():
                old = rows.row[is_old].tolist()
                reading.note(
                    f"Left out {len(old):,} rows ({listed(old)}) that were recorded before."
                )
            fresh = dict(zip(keys[~is_old].tolist(), contents[~is_old].tolist(), strict=True))
            rows, has_begun = (
                rows.where(~is_old),
                np.isin(rows.episode, rows.episode[is_old])[~is_old],
            )
        if not len(rows.step):
            return
        episodes = memory.episodes + len(np.unique(rows.episode[~has_begun]))
        require_learner(self.learner, episodes)
        state, _ = self._plan()  # so that asking for the policy, or not, changes nothing
        for batch in _batches(rows, len(model.exists)):
            state = _updated(self.learner, self._view, state, batch)
        arrays = saving.arrays_of(self.learner, self._view, state)
        memory.recorded.update(fresh)
        self._continue(memory._replace(episodes=episodes, arrays=arrays), self._view)

    def save(self, path: str | os.PathLike) -> None:
        saving.save(Path(path), self._setting, self.learner, self._memory)

    def restore(self, path: str | os.PathLike) -> Self:
        """Carry on from a file that was saved for the same table, with its rows in any order."""
        self._setting, memory = saving.load(Path(path), self._setting, self.learner)
        self._continue(memory)
        return self

    def _continue(self, memory: saving.Memory, view: TabularView | None = None) -> None:
        """The state is always built from what would be saved, so that saving changes nothing."""
        self._view = view or self._setting.view()
        self._state = saving.state_from(self.learner, self._view, memory.arrays)
        self._memory, self._cached_plan = memory, None

    def _plan(self) -> tuple[Any, Policy]:
        """The learner's state after planning and its policy, kept until more is recorded."""
        if self._cached_plan is None:
            key = jax.random.fold_in(jax.random.key(self._setting.seed), self.episodes)
            state, planned = _planned(self.learner, self._view, self._state, key)
            policy = np.asarray(planned, float)
            self._cached_plan = state, policy / policy.sum(-1, keepdims=True)
        return self._cached_plan

    def _is_recorded(
        self, keys: np.ndarray, contents: np.ndarray, rows: Log, names: list[str]
    ) -> Bool[np.ndarray, " rows"]:
        before = np.array([self._memory.recorded.get(key, 0) for key in keys.tolist()], np.uint64)
        if (differs := (before != 0) & (before != contents)).any():
            place = differs.argmax()
            raise ValueError(
                f"The log, row {rows.row[place]}: this step of episode "
                f"{names[rows.episode[place]]!r} was recorded before, with other contents. Give "
                "each episode an identifier of its own."
            )
        return before != 0


def _checked_learner(learner: Any, margin: float | None) -> Learner:
    require_learner(learner, 0)
    name = type(learner).__name__
    if getattr(learner, "sees_truth", False):
        raise ValueError(f"{name} needs the true model, so it cannot run online.")
    if margin is not None and not hasattr(learner, "margin"):
        raise ValueError(f"{name} takes no margin. Drop it, or use OP4.")
    return learner if margin is None else dataclasses.replace(learner, margin=margin)


def _place(model: Model, axis: str, label: object) -> int:
    names = model.axes[axis]
    if label is None and (axis == "step" or len(names) == 1):
        return 0
    try:
        return [name.casefold() for name in names].index(tidy(label).casefold())
    except ValueError:
        choices = (
            f"one of {listed(names)}" if any(names) else "None, as the table has no such column"
        )
        raise ValueError(f"{axis} {label!r} is unknown. It must be {choices}.") from None


def _row_hashes(
    model: Model, log: Log, names: list[str]
) -> tuple[UInt64[np.ndarray, " rows"], ...]:
    """Hashes of each row's episode and step, and of its contents, by label and not by position."""

    def hashed(texts: Sequence[str]) -> np.ndarray:
        digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
        return np.frombuffer(b"".join(digests), "<u8")

    contents = (log.reward + 0.0).view(np.uint64).copy()
    for axis, places in zip(CELL[1:], (log.state, log.outcome, log.action), strict=True):
        contents += hashed([f"{axis} {x.casefold()}" for x in model.axes[axis]])[places]
    return hashed(names)[log.episode] + log.step.astype(np.uint64), contents


def _batches(log: Log, horizon: int) -> list[Trajectory]:
    episode = np.unique(log.episode, return_inverse=True)[1]
    count = -(-(episode.max() + 1) // _BATCH)

    def placed(values: np.ndarray | bool, dtype: type) -> np.ndarray:
        table = np.zeros((count * _BATCH, horizon), dtype)
        table[episode, log.step] = values
        return table.reshape(count, _BATCH, horizon)

    columns = {name: placed(getattr(log, name), np.int32) for name in (*CELL[1:], "next_state")}
    columns |= {"recommendation": columns["action"], "reward": placed(log.reward, float)}
    columns["observed"] = placed(True, bool)
    return [Trajectory(**{name: x[i] for name, x in columns.items()}) for i in range(count)]
