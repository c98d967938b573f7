"""A user's payoff table."""

import numpy as np
from jaxtyping import Bool, Float

from jaxmpp.files import cells
from jaxmpp.files.cells import CELL, Axes
from jaxmpp.files.sheet import Sheet, listed
from jaxmpp.model.tabular import require_size
from jaxmpp.persuasion.population import messages

MOST_PROBLEMS, _MOST_SCHEME_CELLS, _MOST_ACTIONS = 10_000, 10_000, 100
_ANSWERS = {"yes": 1, "no": 0, "true": 1, "false": 0, "y": 1, "n": 0, "1": 1, "0": 0}


class PayoffTable:
    """Arrays by step, state, outcome and action. With no step column there is one step."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        labels = {x: sheet.labels(x)[1] if x in sheet else [""] for x in ("type", *CELL[1:])}
        self.types, self.axes = labels.pop("type"), {"step": _steps(sheet)} | labels
        self.require_size(self.axes)
        self.shape = tuple(map(len, self.axes.values()))
        self._kind = cells.locate(sheet, {"type": self.types}, "type")
        self._index = tuple(cells.locate(sheet, self.axes, column) for column in CELL)
        self.exists = np.zeros(self.shape[:2], bool)
        self.exists[self._index[:2]] = True
        self.available = self._available()
        self._can_occur = (self.exists[..., None] & self.available)[:, :, None]
        self._is_ruled_out = ~self.available[*self._index[:2], self._index[3]]
        self._require_each_row_once()

    def require_size(self, axes: Axes) -> None:
        steps, states, outcomes, actions = map(len, axes.values())
        name = "actions" if len(self.types) == 1 else "messages"
        columns = len(messages(len(self.types), actions))
        sizes = {
            "steps × states": (steps * states, MOST_PROBLEMS),
            f"outcomes × {name}": (outcomes * columns, _MOST_SCHEME_CELLS),
            "actions": (actions, _MOST_ACTIONS),
        }
        self.sheet.require_sizes(sizes, "Merge similar ones")
        require_size(steps, states, outcomes, columns)

    def receiver(self) -> Float[np.ndarray, "K H S W A"]:
        table = np.full((len(self.types), *self.shape), np.nan)
        table[self._kind, *self._index] = self.sheet.numbers("receiver", self._is_ruled_out)
        return np.stack([self._filled(own) for own in table])

    def sender(self) -> Float[np.ndarray, "H S W A"]:
        values = self.sheet.numbers("sender", self._is_ruled_out | (len(self.types) > 1))
        table, _ = cells.agreed(self.sheet, "sender", values, self._index, self.shape)
        if (is_empty := np.isnan(table[self._index]) & ~self._is_ruled_out).any():
            self.sheet.fail(is_empty, "sender is empty. Give it for at least one type")
        return self._filled(table)

    def shares(self) -> Float[np.ndarray, " K"]:
        if ("share" in self.sheet) != ("type" in self.sheet) and (
            len(self.types) > 1 or "type" not in self.sheet
        ):
            mend = "Give both for several types of receiver, or rename the one that it has"
            self.sheet.fail(None, f"the columns 'type' and 'share' go together. {mend}")
        if "share" not in self.sheet:
            return np.ones(1)
        return self._distribution("share", "type", [self._kind], (len(self.types),))[0]

    def prior(self) -> list[Float[np.ndarray, "H S W"]]:
        """The prior, rescaled and as typed. A state that a step lacks copies another's."""
        tables = self._distribution("prior", "outcome", self._index[:3], self.shape[:3])
        lender = np.arange(len(self.exists)), self.exists.argmax(1)
        return [np.where(self.exists[..., None], x, x[lender][:, None]) for x in tables]

    def initial(self, start: str | None) -> Float[np.ndarray, " S"] | None:
        """The distribution of the first state, or None if the table does not settle it."""
        sheet, names, can_start = self.sheet, self.axes["state"], self.exists[0]
        if start is not None:
            is_it = np.array([x.casefold() == str(start).strip().casefold() for x in names])
            if not (is_it & can_start).any():
                choices = listed([x for x, can in zip(names, can_start, strict=True) if can and x])
                cause = f"start is {start!r}, but the first step's states are: {choices or 'none'}"
                sheet.fail(None, cause)
            return is_it.astype(float)
        if "initial" not in sheet:
            return can_start.astype(float) if can_start.sum() == 1 else None
        values = cells.probabilities(sheet, "initial", may_be_blank=True)
        table, rows = cells.agreed(sheet, "initial", values, self._index[:2], self.shape[:2])
        what, table = "initial probabilities", np.nan_to_num(table[:1])
        return cells.normalised(sheet, what, table, rows[:1], np.ones(1, bool), {}, ())[0]

    def _distribution(
        self, column: str, over: str, index: list | tuple, shape: tuple
    ) -> tuple[np.ndarray, np.ndarray]:
        values = cells.probabilities(self.sheet, column, may_be_blank=True)
        table, rows = cells.agreed(self.sheet, column, values, index, shape)
        if (is_empty := np.isnan(table[*index])).any():
            cause = f"{column} is empty. Give it on at least one row of each {over}"
            self.sheet.fail(is_empty, cause)
        needed, table = self.exists if len(shape) > 1 else np.array(True), np.nan_to_num(table)
        return cells.normalised(self.sheet, f"{column}s", table, rows, needed, self.axes), table

    def _filled(self, table: np.ndarray) -> np.ndarray:
        """A cell that cannot occur copies one that can, so that it widens no range."""
        least = np.where(self._can_occur, table, np.inf).min(-1, keepdims=True)
        return np.where(self._can_occur, table, np.where(np.isfinite(least), least, least.min()))

    def _available(self) -> Bool[np.ndarray, "H S A"]:
        sheet, (step, state, _, action) = self.sheet, self._index
        shape = (*self.shape[:2], self.shape[3])
        if "available" not in sheet:
            return np.ones(shape, bool)
        codes, _ = sheet.labels("available", list(_ANSWERS), may_be_blank=True)
        answers = np.array([*_ANSWERS.values(), np.nan])[codes]
        available = cells.agreed(sheet, "available", answers, (step, state, action), shape)[0] != 0
        if (is_stuck := ~available.any(-1)[step, state]).any():
            sheet.fail(is_stuck, "no action is available in this state. One is needed")
        return available

    def _require_each_row_once(self) -> None:
        sheet, columns = self.sheet, ("type", *CELL)
        index, shape = (self._kind, *self._index), (len(self.types), *self.shape)
        what = " and ".join(column for column in columns if column in sheet)
        sheet.require_distinct(np.ravel_multi_index(index, shape), what)
        is_missing = np.broadcast_to(self._can_occur, shape).copy()
        is_missing[index] = False
        if is_missing.any():
            cell = np.argwhere(is_missing)[0]
            near = np.sum([along == i for along, i in zip(index[:4], cell, strict=False)], 0)
            name = cells.name_cell(self.axes | {"type": self.types}, columns, cell)
            mend = (
                "Add it, or check the spelling of these labels. To rule the action out, write no "
                "in a column 'available'"
            )
            sheet.fail(near, f"the row for {name} is missing. {mend}")


def _steps(sheet: Sheet) -> list[str]:
    if "step" not in sheet:
        return [""]
    steps = sheet.numbers("step")
    if (is_bad := steps % 1 != 0).any():
        sheet.fail(is_bad, "step must be a whole number")
    steps = np.unique(steps)
    if (is_jump := np.diff(steps) > 1).any():
        missing = steps[is_jump.argmax()] + 1
        sheet.fail(None, f"step {missing:.0f} is missing. Number the steps without gaps")
    return [f"{step:.0f}" for step in steps]
