"""Tables for LaTeX, which need no package and in which users' labels stay text."""

import pandas as pd

_COMMANDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum"}
_COMMANDS |= {"<": "less", ">": "greater", "|": "bar"}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"\\text{name}{{}}" for character, name in _COMMANDS.items()}
    | {"`": "{`}"}
    | {code: " " for code in (*range(32), 127)}
)


def escaped(text: object) -> str:
    text = str(text).translate(_ESCAPES).replace("--", "-{}-{}")
    return "{}" * text.lstrip().startswith(("[", "*")) + text  # else an option of the `\\` before


def tabular(table: pd.DataFrame, labels: int) -> str:
    """The first `labels` columns are set on the left, and the rest, being figures, on the right."""

    def row(cells: tuple, labels: int) -> str:
        figures = (escaped(cell).replace("-", "$-$") for cell in cells[labels:])
        return " & ".join([*map(escaped, cells[:labels]), *figures]) + r" \\"

    columns = "l" * labels + "r" * (table.shape[1] - labels)
    header = row(tuple(table.columns), table.shape[1])
    body = (row(cells, labels) for cells in table.itertuples(index=False))
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])
