"""Logs of what happened."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxmpp.core import checks
from jaxmpp.files import cells
from jaxmpp.files.cells import CELL
from jaxmpp.files.labelled import Model
from jaxmpp.files.numerals import NARROW
from jaxmpp.files.sheet import Reading, Sheet, Source, tidy

_COLUMNS = ("episode", *CELL, "reward", "next_state")
_MOST_STEPS = 50_000_000
_SKIP = "or leave such rows out with skip_incomplete=True (--skip-incomplete)"


class Log(NamedTuple):
    """An entry for each row. Steps count from 0, and a next state that is not known is -1."""

    row: Int[np.ndarray, " rows"]  # its number in the file
    episode: Int[np.ndarray, " rows"]
    step: Int[np.ndarray, " rows"]
    state: Int[np.ndarray, " rows"]
    outcome: Int[np.ndarray, " rows"]
    action: Int[np.ndarray, " rows"]
    reward: Float[np.ndarray, " rows"]
    next_state: Int[np.ndarray, " rows"]

    def where(self, keep: Bool[np.ndarray, " rows"]) -> "Log":
        return self if keep.all() else Log(*(column[keep] for column in self))

    def cell(self, model: Model) -> tuple[np.ndarray, ...]:
        """Each row's index into the model's tables."""
        return self.step * (model.discount is None), self.state, self.outcome, self.action


def checked_reward_range(reward_range: tuple[float, float]) -> tuple[float, float]:
    low, high = checks.shaped("reward_range", reward_range, ends=2).tolist()
    checks.require("The end of reward_range", high, high >= low, "it cannot be below the start")
    return low, high


def read_log(
    source: Source,
    model: Model,
    reading: Reading,
    reward_range: tuple[float, float] | None = None,
    columns: Mapping[str, str] | None = None,
    skip_incomplete: bool = False,
    known_payoffs: bool = False,
) -> tuple[Log, list[str] | None]:
    """The rows, which may come in any order, and the episodes' identifiers if there are any."""
    for ours in (columns or {}).values():
        checks.require_one_of("column, in columns={yours: ours},", ours, _COLUMNS)
    is_sequential = len(model.exists) > 1 or model.discount is not None
    required = ["outcome", "action"] + ["reward"] * (not known_payoffs)
    required += ["episode", "step"] * is_sequential
    optional = [name for name in _COLUMNS if name not in required]
    sheet = Sheet(source, "log", required, optional, reading, columns or {})

    def incomplete(is_empty: np.ndarray, what: str) -> None:
        if is_empty.any() and not skip_incomplete:
            others = f", in {sheet.rows(is_empty)}" * bool(is_empty.sum() > 1)
            sheet.fail(is_empty, f"{what} is empty{others}. Fill it in, {_SKIP}")
        sheet.leave_out(is_empty, f"where {what} is empty")

    for column in ("episode", "step") * is_sequential:
        incomplete(sheet.is_blank(column), column)
    episode, names = _episodes(sheet)
    step = _steps(sheet, model, episode)
    horizon = int(step.max(initial=0)) + 1 if model.discount is not None else len(model.exists)
    if (size := (episode.max(initial=0) + 1) * horizon) > _MOST_STEPS:
        cause = f"its episodes span {size:,} steps, and the limit is {_MOST_STEPS:,}"
        sheet.fail(None, f"{cause}. Use part of it")
    slots = episode * (horizon + 1) + step
    sheet.require_distinct(slots, "episode and step" if is_sequential else "episode")
    state, outcome, action = (cells.locate(sheet, model.axes, x, True) for x in CELL[1:])
    reward = sheet.numbers("reward", True) if "reward" in sheet else np.full(len(sheet), np.nan)
    next_state = (
        _next_states(sheet, model, slots, state) if is_sequential else np.full(len(sheet), -1)
    )
    log = Log(
        sheet.frame.index.to_numpy(), episode, step, state, outcome, action, reward, next_state
    )

    gaps = {"state": state < 0, "outcome": outcome < 0, "action": action < 0}
    gaps["reward"] = np.isnan(reward) & (not known_payoffs)
    if model.discount is None:  # with a discount, a log just stops
        gaps["next_state, with no row for the next step,"] = (next_state < 0) & (step < horizon - 1)
    keep = np.ones(len(sheet), bool)
    for what, is_empty in gaps.items():
        incomplete(is_empty[keep], what)
        keep &= ~is_empty
    if not keep.any():
        sheet.fail(None, "it has no complete row")
    log = log.where(keep)
    _require_possible(sheet, model, log, reward_range)
    if known_payoffs:
        log = log._replace(
            reward=np.where(np.isnan(log.reward), model.sender[log.cell(model)], log.reward)
        )
    return log, names


def _episodes(sheet: Sheet) -> tuple[np.ndarray, list[str] | None]:
    """Identifiers are opaque and many, so text is only stripped. Without one, a row is its own."""
    if "episode" not in sheet or (is_blank := sheet.is_blank("episode")).all():
        return np.arange(len(sheet)), None
    if is_blank.any():
        sheet.fail(is_blank, "episode is empty. Fill it in, or drop the column")
    codes, spellings = sheet.coded("episode")
    given = spellings.tolist()
    names = [
        x.strip() if type(x) is str and x.isascii() else tidy(x).translate(NARROW) for x in given
    ]
    if names == given:
        return codes, names
    merged, distinct = pd.factorize(np.array(names, object))
    return merged[codes], distinct.tolist()


def _steps(sheet: Sheet, model: Model, episode: np.ndarray) -> np.ndarray:
    """Steps count from the table's first, or from 0. Times are put in order within each episode."""
    if "step" not in sheet or (model.axes["step"] == [""] and model.discount is None):
        return cells.locate(sheet, model.axes, "step")
    first = int(model.axes["step"][0] or 1)
    count = len(model.exists) if model.discount is None else 10**6
    times = _times(sheet)
    if times is None and (steps := sheet.numbers("step")).min() >= max(first + count, 10**6):
        times = steps  # such as seconds since 1970
    if times is None:
        if first == 1 and steps.min() == 0 and steps.max() < count:
            sheet.note("its steps count from 0, so step 0 is taken as the first")
            first = 0
        return cells.step_places(sheet, steps, first, count)
    ranks = pd.Series(times).groupby(episode).rank(method="min").to_numpy(int) - 1
    if (is_late := ranks >= count).any():
        sheet.fail(is_late, f"its episode has more than {count} steps. Split it, or plan for more")
    sheet.note("its steps are times, so each episode's rows are taken as its steps, in that order")
    return ranks


def _times(sheet: Sheet) -> np.ndarray | None:
    codes, moments = sheet.coded("step")
    if not any(mark in str(moments[0])[1:] for mark in "-:/"):
        return None
    times = pd.to_datetime(moments, format="ISO8601", errors="coerce", utc=True)
    if (is_bad := times.isna()[codes]).any():
        mend = "Give a whole number, or a time written like 2024-01-31 09:30"
        sheet.fail(is_bad, f"step is {sheet.cell(is_bad, 'step')}. {mend}")
    return times.asi8[codes]


def _next_states(sheet: Sheet, model: Model, slots: np.ndarray, state: np.ndarray) -> np.ndarray:
    if len(model.axes["state"]) == 1:
        return np.zeros_like(state)
    states = np.full(slots.max() + 2, -1, np.int32)
    states[slots] = state
    following = states[slots + 1]
    if "next_state" not in sheet:
        return following
    given = cells.locate(sheet, model.axes, "next_state", may_be_blank=True)
    if (disagrees := (given >= 0) & (following >= 0) & (given != following)).any():
        later = sheet.row(slots == slots[disagrees.argmax()] + 1)
        cause = f"next_state is {sheet.cell(disagrees, 'next_state')}, but row {later} has "
        sheet.fail(disagrees, cause + "the episode's next step in another state")
    return np.maximum(given, following)


def _require_possible(
    sheet: Sheet, model: Model, log: Log, reward_range: tuple[float, float] | None
) -> None:
    step, state, _, action = log.cell(model)
    if (is_absent := ~model.exists[step, state]).any():
        sheet.fail(is_absent, "the payoff table has no rows for this state at this step")
    if (is_barred := ~model.available[step, state, action]).any():
        sheet.fail(is_barred, "the payoff table says that this action is not available here")
    low, high = reward_range or (-np.inf, np.inf)
    if (is_outside := (log.reward < low) | (log.reward > high)).any():
        cause = f"reward is {sheet.cell(is_outside, 'reward')}, outside {low:g} to {high:g}"
        sheet.fail(is_outside, f"{cause}. Widen the reward range")
