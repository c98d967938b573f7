"""The one reader of users' tables. Its errors name the file, the row and the cause."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

import numpy as np
import pandas as pd

from jaxmpp.analysis.export import FORMULA_START
from jaxmpp.files.formats import numbered, read_file
from jaxmpp.files.numerals import Numerals

Source: TypeAlias = str | os.PathLike | pd.DataFrame | Mapping[str, Any] | Sequence[Mapping]
_NUMERIC = ("prior", "receiver", "sender", "initial", "share", "probability", "reward")
_MOST_LISTED = 12
_ALIASES = {"action_taken": "action", "next": "next_state", "nextstate": "next_state"}
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    """How to decode a problem's files, and the notes on whatever was left out or adjusted."""

    encoding: str | None = None
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes.append(text)
        logging.getLogger("jaxmpp").warning(text)


def _header(name: object) -> str:
    name = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", str(name)).casefold()).strip("_")
    return _ALIASES.get(name, name)


def tidy(label: object) -> str:
    """A label without the differences that a reader cannot see."""
    if pd.isna(label):
        return ""
    if isinstance(label, float) and label.is_integer():  # pandas reads 1 as 1.0 beside a blank
        label = int(label)
    label = re.sub("[\u200b\u2060\ufeff]", "", unicodedata.normalize("NFC", str(label)))
    return re.sub(f"^'(?={FORMULA_START})", "", " ".join(label.split()))  # as our exports guard it


def listed(items: Sequence) -> str:
    return ", ".join(map(repr, items[:_MOST_LISTED])) + ", ..." * (len(items) > _MOST_LISTED)


class Sheet:
    """The wanted columns of a file or a DataFrame, with only its rows of data.

    `renames` maps the source's own column names to the wanted ones.
    """

    def __init__(
        self,
        source: Source,
        role: str,
        required: Sequence[str],
        optional: Sequence[str],
        reading: Reading,
        renames: Mapping[str, str] | None = None,
    ) -> None:
        self._reading, separator = reading, None
        self._coded: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        mapped = {_header(theirs): ours for theirs, ours in (renames or {}).items()}

        def named(header: Iterable) -> list[str]:
            names = (_header(name) if name != "" else "" for name in header)
            return [mapped.get(name, name * (name not in mapped.values())) for name in names]

        def lacking(header: Iterable) -> int:
            return len({*required, *mapped.values()} - set(named(header)))

        if isinstance(source, str | os.PathLike):
            self.name = str(source)
            try:
                frame, separator = read_file(self.name, lacking, reading.encoding)
            except ValueError as error:
                raise ValueError(f"{self.name}: {str(error).rstrip('.')}.") from None
        else:
            self.name, frame = f"The {role}", numbered(_as_frame(source, role))
        names, self.frame = named(frame.columns), frame
        self._require_columns(names, required, mapped, can_rename=renames is not None)
        wanted = [name for name in (*required, *optional) if name in names]
        if repeated := [name for name in wanted if names.count(name) > 1]:
            self.fail(None, f"it has two columns named {repeated[0]!r}. Remove one")
        if separator:
            self._require_fit(separator)
        places = [names.index(name) for name in wanted]
        self.frame = frame.iloc[:, places].set_axis(wanted, axis=1)
        self._keep_data([str(frame.columns[place]) for place in places], frame.iloc[:, 0])
        if self.frame.empty:
            self.fail(None, "it has no rows below its header")
        self._numerals = Numerals([self.frame[x] for x in _NUMERIC if x in self], separator)

    def __contains__(self, column: str) -> bool:
        return column in self.frame

    def __len__(self) -> int:
        return len(self.frame)

    def fail(self, position: int | np.ndarray | None, cause: str) -> NoReturn:
        """`position` may be a mask, of which the first row is named."""
        where = "" if position is None else f", row {self.row(position)}"
        raise ValueError(f"{self.name}{where}: {cause}.") from None

    def note(self, text: str) -> None:
        self._reading.note(f"{self.name}: {text}.")

    def row(self, position: int | np.ndarray) -> int:
        """The number that a spreadsheet shows beside a row, or a DataFrame's counted from 1."""
        return int(self.frame.index[_first(position)])

    def rows(self, mask: np.ndarray) -> str:
        numbers = self.frame.index[mask].tolist()
        many = f"{len(numbers):,} rows ({listed(numbers)})"
        return f"row {numbers[0]}" if len(numbers) == 1 else many

    def cell(self, position: int | np.ndarray, column: str) -> str:
        return repr(str(self.frame[column].iloc[_first(position)]).strip()[:60])

    def leave_out(self, mask: np.ndarray, reason: str) -> None:
        if mask.any():
            self.note(f"left out {self.rows(mask)}, {reason}")
            self._drop(mask)

    def coded(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place among the column's distinct cells, or -1 if missing, and those cells."""
        if column not in self._coded:
            codes, distinct = pd.factorize(self.frame[column])
            self._coded[column] = codes, np.asarray(distinct, object)
        return self._coded[column]

    def is_blank(self, column: str) -> np.ndarray:
        if pd.api.types.is_numeric_dtype(self.frame[column]):
            return self.frame[column].isna().to_numpy()
        codes, distinct = self.coded(column)
        texts = distinct.astype(np.dtypes.StringDType())
        return np.append((texts == "") | np.strings.isspace(texts), True)[codes]

    def labels(
        self, column: str, known: Sequence[str] | None = None, may_be_blank: bool = False
    ) -> tuple[np.ndarray, list[str]]:
        """Each row's place among the labels, or -1 if blank. Case and spacing do not matter."""
        codes, spellings = self.coded(column)
        names = list(known or ())
        places = {name.casefold(): place for place, name in enumerate(names)} | {"": -1}
        found = []
        for code, label in enumerate(map(tidy, spellings)):
            if label.casefold() not in places:
                if known is not None:
                    cause = f"{column} {label!r} is unknown. It must be one of {listed(names)}"
                    self.fail(codes == code, cause)
                places[label.casefold()] = len(names)
                names.append(label)
            found.append(places[label.casefold()])
        codes = np.array([*found, -1])[codes]
        if not may_be_blank and (codes < 0).any():
            self.fail(codes < 0, f"{column} is empty. Fill it in on every row")
        return codes, names

    def numbers(self, column: str, may_be_blank: bool | np.ndarray = False) -> np.ndarray:
        """A column of finite numbers, with NaN for blanks in the rows that allow them."""
        cells = self.frame[column]
        if pd.api.types.is_numeric_dtype(cells):
            values = cells.to_numpy(float, na_value=np.nan)
        else:
            codes, texts = self.coded(column)
            parsed, faults = self._numerals.parse(texts)
            for code, fault in faults.items():
                is_it = codes == code
                self.fail(is_it, f"{column} is {self.cell(is_it, column)}, which {fault}")
            values = np.append(parsed, np.nan)[codes]
        if np.isinf(values).any():
            mend = "Give a number"
            if column in ("receiver", "sender"):
                mend += ", or rule the action out: write no in a column 'available', as available="
                mend += " does for arrays"
            self.fail(np.isinf(values), f"{column} is infinite. {mend}")
        if (is_empty := np.isnan(values) & np.logical_not(may_be_blank)).any():
            self.fail(is_empty, f"{column} is empty. Give a number")
        return values

    def require_distinct(self, keys: np.ndarray, what: str) -> None:
        if (is_repeat := pd.Index(keys).duplicated()).any():
            first = self.row(keys == keys[is_repeat.argmax()])
            cause = f"it is a duplicate of row {first}, with the same {what}. Keep one of them"
            self.fail(is_repeat, cause)

    def require_sizes(self, sizes: Mapping[str, tuple[int, int]], mend: str) -> None:
        """`sizes` gives the number of each thing, and its limit."""
        for name, (size, limit) in sizes.items():
            if size > limit:
                self.fail(None, f"it has {size:,} {name}, and the limit is {limit:,}. {mend}")

    def _drop(self, mask: np.ndarray) -> None:
        if mask.any():
            self.frame, self._coded = self.frame[~mask], {}

    def _require_columns(
        self, names: list[str], required: Sequence[str], mapped: dict[str, str], can_rename: bool
    ) -> None:
        missing = [theirs for theirs, ours in mapped.items() if ours not in names]
        if missing := missing + [name for name in required if name not in names]:
            found = listed([str(name)[:30] for name in self.frame.columns if name != ""])
            mend = ". If it has another name, map that with columns= (--column)" * can_rename
            self.fail(
                None,
                f"it lacks the column {missing[0]!r}. It needs {', '.join(required)}, "
                f"and its header has {found or 'nothing'}{mend}",
            )

    def _require_fit(self, separator: str) -> None:
        """A cell beyond the header's last shows that a row's cells have shifted."""
        width = max(place for place, name in enumerate(self.frame.columns) if name.strip()) + 1
        extra = self.frame.iloc[:, width:].to_numpy()
        for position, place in np.argwhere(extra != ""):
            if extra[position, place].strip():
                mend = f"Put quotes around any cell that holds {separator!r}"
                self.fail(position, f"it has more cells than the header. {mend}")

    def _keep_data(self, header: Sequence[str], margin: pd.Series) -> None:
        """Leave out empty rows, and those that serve a reader: totals, units and footnotes."""
        is_blank = np.column_stack([self.is_blank(name) for name in self.frame])
        is_label = ~self.frame.columns.isin([*_NUMERIC, "available", "next_state"])
        is_odd = is_blank[:, is_label].any(1) | (self.frame.iloc[:, 0] == header[0]).to_numpy(bool)
        is_odd[:1] = True
        is_empty = np.asarray(is_blank.all(1))
        is_odd &= ~is_empty
        last_full = max(np.flatnonzero((~is_blank).sum(1) > 1)[-1:], default=len(is_blank))
        reasons = np.full(len(is_blank), "", object)
        for place, row in zip(np.flatnonzero(is_odd), self.frame[is_odd].to_numpy(), strict=True):
            cells = np.array([tidy(cell) for cell in row], object)
            labels, figures = cells[is_label], cells[self.frame.columns.isin(_NUMERIC)]
            if list(cells) == list(map(tidy, header)):
                reasons[place] = "where the header is repeated"
            elif "" in labels and any(map(_TOTAL.fullmatch, [*labels, tidy(margin.iloc[place])])):
                reasons[place] = "as a total"
            elif place == 0 and any(figures) and not re.search(r"\d", "".join(cells)):
                if all(re.fullmatch(r"([(\[].*|-)?", label) for label in labels):
                    reasons[place] = "as a row of units"
                elif all(figures) and len(figures) > 1:
                    mend = "Give its numbers, or delete it if it is a row of units"
                    self.fail(0, f"it holds {listed(figures.tolist())}, and no number. {mend}")
            elif place > last_full:
                reasons[place] = "as a footnote"
        self._drop(is_empty)
        reasons = reasons[~is_empty]
        for reason in dict.fromkeys(reasons[reasons.astype(bool)]):
            self.leave_out(reasons == reason, reason)
            reasons = reasons[reasons != reason]


def _as_frame(source: Source, role: str) -> pd.DataFrame:
    if isinstance(source, Mapping) and not any(map(pd.api.types.is_list_like, source.values())):
        source = [source]
    if isinstance(source, pd.DataFrame | Mapping) or (
        isinstance(source, Sequence) and all(isinstance(row, Mapping) for row in source)
    ):
        return pd.DataFrame(source)
    raise TypeError(
        f"The {role} is a {type(source).__name__}, but it must be a path, a DataFrame, "
        "a dict of one row or of columns, or a list of dicts."
    )


def _first(position: int | np.ndarray) -> int:
    return int(position.argmax() if isinstance(position, np.ndarray) else position)
