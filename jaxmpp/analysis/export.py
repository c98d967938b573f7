"""Tables for spreadsheets and terminals, in which users' labels stay text."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxmpp.analysis.latex import tabular
from jaxmpp.core.disk import atomic

if TYPE_CHECKING:  # `design` writes tables too, and need not wait for xarray
    import xarray as xr

FORMULA_START = r"[=+\-@\t\r]"


def _as_text(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads."""
    return f"'{value}" if isinstance(value, str) and re.match(FORMULA_START, value) else value


def write_csv(table: pd.DataFrame, path: str | os.PathLike, **options: Any) -> None:
    """UTF-8 with a byte-order mark, without which Excel garbles accents."""
    labels = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    table = table.assign(**{name: table[name].astype("category").map(_as_text) for name in labels})
    encoding = (
        "utf-8"
        if all(str(x).isascii() for name in labels for x in table[name].unique())
        else "utf-8-sig"
    )
    with atomic(Path(path)) as file:
        table.to_csv(file, index=False, encoding=encoding, **options)


def to_csv(results: "xr.Dataset", path: str | os.PathLike) -> None:
    """A tidy table: a row for each run and checkpoint, and a column for each axis and metric."""
    from jaxmpp.analysis.statistics import scalars

    axes, metrics = (
        results.regret.dims,
        scalars(results, [str(x) for x in results if x != "completed"]),
    )
    table = results.regret.to_dataset().assign(metrics).to_dataframe(dim_order=axes)
    write_csv(table.drop(columns="irregular", errors="ignore").reset_index(), path)


def to_latex(results: "xr.Dataset | pd.DataFrame", path: str | os.PathLike | None = None) -> str:
    """The `summary` of results, or rows of one, as a LaTeX `tabular`. It also goes to `path`."""
    from jaxmpp.analysis.statistics import readable, summary

    table = results if isinstance(results, pd.DataFrame) else summary(results)
    text = tabular(readable(table), labels=table.index.nlevels)
    if path is not None:
        with atomic(Path(path)) as file:
            file.write(text.encode())
    return text
