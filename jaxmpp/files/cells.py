"""Arrays from long tables, whose rows are matched by label and never by position."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxmpp.files.sheet import Sheet

CELL = ("step", "state", "outcome", "action")
Axes = dict[str, list[str]]
_UNSEEN_ERROR, _MOST_ERROR = 5e-7, 0.011  # in a sum: float32's rounding, and 0.33 for a third


def locate(
    sheet: Sheet, axes: Axes, column: str, may_be_blank: bool = False
) -> Int[np.ndarray, " rows"]:
    """Each row's index along an axis. A sheet may omit the column of an axis of length one."""
    labels = axes[column.removeprefix("next_")]
    if column not in sheet:
        if len(labels) > 1:
            sheet.fail(
                None, f"it lacks the column {column!r}, and there are {len(labels)} {column}s"
            )
        return np.zeros(len(sheet), int)
    if labels == [""]:  # the payoff table has no such column, so there can be only one
        codes, names = sheet.labels(column, may_be_blank=True)
        if len(names) > 1:
            cause = f"{column} is {names[-1]!r}, but the payoff table has no {column} column"
            sheet.fail(codes, cause + ". Give a horizon, or a discount" * (column == "step"))
        return np.zeros(len(sheet), int)
    if column != "step":
        return sheet.labels(column, labels, may_be_blank)[0]
    return step_places(sheet, sheet.numbers("step"), int(labels[0]), len(labels))


def step_places(sheet: Sheet, steps: np.ndarray, first: int, count: int) -> np.ndarray:
    if (is_unknown := (steps % 1 != 0) | (steps < first) | (steps >= first + count)).any():
        cause = f"step {sheet.cell(is_unknown, 'step')} is unknown"
        sheet.fail(is_unknown, f"{cause}. Steps run from {first} to {first + count - 1}")
    return (steps - first).astype(int)


def name_cell(axes: Axes, columns: Sequence[str], index: Sequence[int]) -> str:
    named = ((column, axes[column][i]) for column, i in zip(columns, index, strict=False))
    return ", ".join(f"{column} {label!r}" for column, label in named if label) or "the table"


def probabilities(sheet: Sheet, column: str, may_be_blank: bool = False) -> np.ndarray:
    values = sheet.numbers(column, may_be_blank)
    if (is_bad := (values < 0) | (values > 1 + 1e-9)).any():
        mend = "A probability lies between 0 and 1, and a percentage needs its % sign"
        sheet.fail(is_bad, f"{column} is {sheet.cell(is_bad, column)}. {mend}")
    return values


def agreed(
    sheet: Sheet, column: str, values: np.ndarray, index: Sequence[np.ndarray], shape: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The value at each index, on which its rows must agree, and a row that gives it, or -1."""
    keys, size = np.ravel_multi_index(tuple(index), tuple(shape)), math.prod(shape)
    given = np.flatnonzero(~np.isnan(values))[::-1]
    table, rows = np.full(size, np.nan), np.full(size, -1)
    table[keys[given]], rows[keys[given]] = values[given], given
    if (disagrees := abs(values - table[keys]) > 1e-9 * abs(values)).any():
        first = rows[keys[disagrees.argmax()]]
        found = f"{column} is {sheet.cell(disagrees, column)}, but row {sheet.row(first)} gives "
        found += sheet.cell(first, column)
        sheet.fail(disagrees, f"{found} for the same thing, so they disagree. Make them equal")
    return table.reshape(shape), rows.reshape(shape)


def normalised(
    sheet: Sheet,
    what: str,
    table: Float[np.ndarray, "*cells n"],
    rows: Int[np.ndarray, "*cells n"],
    needed: Bool[np.ndarray, "*cells"],
    axes: Axes,
    columns: Sequence[str] = CELL,
) -> Float[np.ndarray, "*cells n"]:
    """Distributions that sum to 1. `rows` has the row of the sheet that gave each entry, or -1.

    A sum may miss 1 only by what the rounding of its terms explains. Unneeded ones are uniform.
    """
    sums = table.sum(-1)
    is_off = needed & (abs(sums - 1) > _UNSEEN_ERROR)
    first = np.where(rows < 0, len(sheet), rows).min(-1)
    is_bad = np.array(is_off)
    is_bad[is_off] = ~_is_rounding(table[is_off], (rows[is_off] < 0).any(-1))
    if is_bad.any():
        index = tuple(np.argwhere(is_bad)[0])
        cell = name_cell(axes, columns, index)
        if first[index] == len(sheet):
            sheet.fail(None, f"the {what} for {cell} are missing. Add rows for them")
        mend = "They must sum to 1" + ", so a row may be missing" * bool(sums[index] < 1)
        sheet.fail(first[index], f"the {what} for {cell} sum to {sums[index]:.9g}. {mend}")
    if is_off.any():
        starts = sheet.rows(np.isin(np.arange(len(sheet)), first[is_off]))
        error = abs(sums - 1)[is_off].max()
        sheet.note(f"rescaled the {what} that start at {starts}, which miss 1 by up to {error:.2g}")
    return np.where(
        needed[..., None], table / np.where(needed, sums, 1)[..., None], 1 / rows.shape[-1]
    )


def _is_rounding(table: Float[np.ndarray, "sums n"], lacks_rows: np.ndarray) -> np.ndarray:
    unit = np.zeros(len(table))
    for decimals in range(7, 0, -1):
        unit[(abs(table - table.round(decimals)) < 1e-12).all(1)] = 10.0**-decimals
    shortfall, terms = 1 - table.sum(1), (table > 0).sum(1)
    are_equal = ((table == 0) | (table == table.max(1, keepdims=True))).all(1)
    may_lack_one = lacks_rows & (shortfall > 0.005) & ~are_equal
    return (abs(shortfall) < np.minimum(0.499 * terms * unit, _MOST_ERROR)) & ~may_lack_one


def distributions(
    sheet: Sheet,
    what: str,
    axes: Axes,
    given: Sequence[str],
    over: np.ndarray,
    size: int,
    needed: np.ndarray,
) -> np.ndarray:
    """The column `probability`, as distributions `over` an axis for each cell of the `given` ones.

    A column that the sheet omits applies to all of its values, and a row that it omits is zero.
    """
    omitted = tuple(place for place, column in enumerate(given) if column not in sheet)
    needed = np.asarray(needed.any(omitted, keepdims=True))
    index = [
        locate(sheet, axes, column) if column in sheet else np.zeros(len(sheet), int)
        for column in given
    ]
    shape = (*needed.shape, size)
    sheet.require_distinct(np.ravel_multi_index((*index, over), shape), "labels")
    table, rows = np.zeros(shape), np.full(shape, -1, np.int32)
    table[*index, over], rows[*index, over] = probabilities(sheet, "probability"), range(len(sheet))
    named = {column: axes[column] if column in sheet else [""] for column in given}
    return normalised(sheet, what, table, rows, needed, named, given)


def long_form(axes: Axes, keep: np.ndarray, **columns: np.ndarray) -> pd.DataFrame:
    """A row for each cell to `keep`, with its labels. An axis with no label has no column."""
    index = np.nonzero(keep)
    labels = {
        name: np.array(names, int if name == "step" else object)[i]
        for (name, names), i in zip(axes.items(), index, strict=False)
        if names != [""]
    }
    return pd.DataFrame(
        labels | {name: np.broadcast_to(x, keep.shape)[index] for name, x in columns.items()}
    )
