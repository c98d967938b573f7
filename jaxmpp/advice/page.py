"""Findings on one HTML page, which needs no other file and runs no script."""

import base64
import contextlib
import html
import io
import os
from dataclasses import replace
from pathlib import Path

from jaxmpp.advice.demands import NoPolicyError
from jaxmpp.advice.sensitivity import payoff_error
from jaxmpp.advice.task import Task
from jaxmpp.advice.wording import Section
from jaxmpp.analysis.figures import panels
from jaxmpp.core.disk import atomic

Values = tuple[float, float]  # the sender's and the receivers'
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: auto; padding: 1rem }}
p {{ white-space: pre-line; margin: 1.5rem 0 .5rem }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ text-align: left; padding: .15rem 1.2rem .15rem 0; border-bottom: 1px solid #ddd }}
img {{ max-width: 100% }}
</style>
<h1>{title}</h1>"""


def write_page(
    path: str | os.PathLike, title: str, sections: list[Section], task: Task, values: Values
) -> None:
    """`values` are those of the policy in question, which the plot compares with the best."""
    parts = [_HEAD.format(title=title)]
    for text, table in sections:
        parts.append(f"<p>{html.escape(text)}</p>")
        if table is not None:
            rows = [_row("th", table.columns), *(_row("td", row) for row in table.to_numpy())]
            parts += ["<table>", *rows, "</table>"]
    caption = "The best policy's value against the margin"
    image = base64.b64encode(_margin_plot(task, values)).decode()
    parts.append(f'<p>{caption}:</p><img alt="{caption}" src="data:image/png;base64,{image}">')
    with atomic(Path(path)) as file:
        file.write("\n".join([*parts, "</html>\n"]).encode())


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def value_by_margin(task: Task) -> dict[float, Values]:
    """Both sides' values under the best policy, at each margin that some policy can meet."""
    unit, curve = payoff_error(task.evaluator), {}
    for margin in sorted({task.margin, *(unit * x for x in (0, 2, 5, 10, 20, 35, 50))}):
        with contextlib.suppress(NoPolicyError):
            curve[margin] = task.evaluator.play(replace(task, margin=margin).best[0])[:2]
    return curve


def _margin_plot(task: Task, values: Values) -> bytes:
    curve = value_by_margin(task)
    figure, (grid,) = panels(1, 2, (4.2, 3.2))
    for side, (axes, name) in enumerate(zip(grid, ("sender's", "receivers'"), strict=True)):
        axes.plot(list(curve), [pair[side] for pair in curve.values()], ".-", label="best policy")
        axes.axhline(values[side], color="C1", linestyle="--", label="this policy")
        axes.set(xlabel="margin, in the receiver's units", ylabel=f"{name} value")
    grid[0].legend(frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
