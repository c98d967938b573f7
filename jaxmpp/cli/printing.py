"""Plain output, in which users' labels stay text."""

import json
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # slow to import
    import pandas as pd

_MOST_ROWS = 200


def _printable(text: str, keep: str = "") -> str:
    """Control characters in a label could otherwise rewrite the terminal."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f]",
        lambda found: found[0] if found[0] in keep else repr(found[0])[1:-1],
        text,
    )


def say(text: str = "", **options: Any) -> None:
    print(_printable(text, "\n"), **options)


def show(table: "pd.DataFrame") -> None:
    """A DataFrame in aligned columns. Numbers have six significant digits."""

    def text(value: object) -> str:
        if value is None or value != value:
            return "-"
        return format(value, ",.6g") if isinstance(value, float) else _printable(str(value))

    columns = [[str(name), *map(text, table[name].head(_MOST_ROWS))] for name in table]
    widths = [max(map(len, column)) for column in columns]
    for row in zip(*columns, strict=True):
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    if len(table) > _MOST_ROWS:
        say(f"... and {len(table) - _MOST_ROWS:,} more rows, which an export holds.")


def show_json(facts: dict[str, Any]) -> None:
    print(json.dumps(facts, indent=1, allow_nan=False))
