"""Figures that need no display, follow the user's style, and show labels as they were typed."""

import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib import rcParams, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.figure import Figure as _Figure

from jaxmpp.analysis.latex import escaped
from jaxmpp.core import checks

GivenAxes = Axes | Sequence[Axes] | np.ndarray | None  # what a plot's `ax` may be


class Figure(_Figure):
    """A figure outside pyplot's global state. It shows in a notebook, and has `savefig`."""

    def savefig(self, fname: Any, **options: Any) -> None:
        if isinstance(fname, str | Path) and Path(fname).suffix and "format" not in options:
            known = self.canvas.get_supported_filetypes()
            checks.require_one_of("kind of picture", Path(fname).suffix[1:].lower(), known)
        super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=90)
        return buffer.getvalue()


def _is_size_chosen() -> bool:
    return rcParams["figure.figsize"] != rcParamsDefault["figure.figsize"]


def panels(
    rows: int, columns: int, size: tuple[float, float] = (4.8, 3.5), **options: Any
) -> tuple[Figure, np.ndarray]:
    """Each panel has this size, unless the user has set one for whole figures."""
    whole = None if _is_size_chosen() else (size[0] * columns, size[1] * rows)
    figure = Figure(figsize=whole, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def given_panels(ax: GivenAxes, *counts: int) -> list[Axes]:
    """The user's axes as a list, which must have one of these lengths."""
    axes = list(np.ravel(np.asarray(ax, object)))
    if not all(isinstance(one, Axes) for one in axes):
        raise TypeError(f"ax is {ax!r}, but it must be Matplotlib axes, or an array of them.")
    if len(axes) not in counts:
        wanted = " or ".join(map(str, sorted(set(counts))))
        raise ValueError(f"ax holds {len(axes)} axes, but this plot takes {wanted}.")
    return axes


def line_styles(count: int) -> Iterator[dict[str, Any]]:
    """The user's cycle, with dashes added once it repeats."""
    cycle = list(rcParams["axes.prop_cycle"])
    dashes = [{}, *({"linestyle": dash} for dash in ("--", ":", "-."))]
    return itertools.islice((x | dash for dash in itertools.cycle(dashes) for x in cycle), count)


def with_legend(axes: Axes, entries: dict[str, Any], is_ours: bool) -> Figure:
    """The figure of these axes. The legend goes below a figure of ours, and else within them."""
    figure = cast(Figure, axes.figure)
    if is_ours:
        legend_below(figure, entries)
    else:
        axes.legend(list(entries.values()), [plain(label) for label in entries])
    return figure


def legend_below(figure: Figure, entries: dict[str, Any]) -> None:
    longest = max(map(len, entries), default=1)
    letters = figure.get_figwidth() * 110 / rcParams["font.size"]
    columns = int(np.clip(letters // (longest + 7), 1, max(len(entries), 1)))
    if not _is_size_chosen():
        figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(entries) // columns))
    labels = [plain(label) for label in entries]
    figure.legend(
        list(entries.values()), labels, loc="outside lower center", ncols=columns, frameon=False
    )


def plain(label: object) -> str:
    """Matplotlib reads text between dollar signs as mathematics, and cannot draw control codes."""
    text = "".join(filter(str.isprintable, str(label)))
    return escaped(text) if rcParams["text.usetex"] else text.replace("$", r"\$")
