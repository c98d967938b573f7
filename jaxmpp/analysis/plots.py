"""Plots of a sweep's results. Learners are lines, and the other axes are panels."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import rcParams
from matplotlib.axes import Axes

from jaxmpp.analysis.figures import (
    Figure,
    GivenAxes,
    given_panels,
    line_styles,
    panels,
    plain,
    with_legend,
)
from jaxmpp.analysis.statistics import mean_interval, violation_rate, without_failures
from jaxmpp.core import checks
from jaxmpp.runs.diagnostics import TERMS

MOST_LINES = MOST_PANELS = 30
_WIDEST = 4
_VIOLATING = "share violating"


def plot_regret(
    results: xr.Dataset, log: bool = False, *, lines: str = "learner", ax: GivenAxes = None
) -> Figure:
    """Mean cumulative regret with bootstrap bands, beside the share of seeds that have violated.

    Args:
        results: Of a sweep.
        log: Use logarithmic axes.
        lines: The axis whose values share a panel.
        ax: Matplotlib axes to draw in: one for all the regrets, one for each panel of regret, or
            those followed by as many for the violations.
    """
    regret = mean_interval(without_failures(results).regret)
    rows = {"cumulative regret": regret, _VIOLATING: violation_rate(results)}
    return _plot(results, rows, "episode", lines, ax, log)


def plot_metric(
    results: xr.Dataset,
    name: str,
    log: bool = False,
    *,
    lines: str = "learner",
    ax: GivenAxes = None,
) -> Figure:
    """Any cumulative metric, as `plot_regret` draws regret. An array's own axes are panels too."""
    rows = {f"cumulative {name}": mean_interval(_metric(results, name))}
    return _plot(results, rows, "episode", lines, ax, log)


def plot_ablation(
    results: xr.Dataset,
    setting: str,
    *,
    metric: str = "regret",
    lines: str = "learner",
    ax: GivenAxes = None,
) -> Figure:
    """A metric and the violations at the last episode, along one axis of the grid."""
    setting = setting.replace(".", "_")
    axes = [str(axis) for axis in results.regret.dims if axis not in ("seed", "episode")]
    checks.require_one_of("grid axis", setting, axes)
    if results[setting].dtype.kind in "if":
        results = results.sortby(setting)
    last = mean_interval(_metric(results, metric).isel(episode=-1))
    title = f"{metric} after {int(results.episode[-1]):,} episodes"
    rows = {title: last, _VIOLATING: violation_rate(results).isel(episode=-1)}
    return _plot(results, rows, setting, lines, ax, marker="o")


def plot_decomposition(results: xr.Dataset, *, ax: GivenAxes = None) -> Figure:
    """The four terms of the regret, in a panel for each learner and setting that has them."""
    if TERMS[0] not in results:
        raise ValueError(
            "These results lack the terms. Sweep a tabular environment with diagnostics=True."
        )
    means = without_failures(results)[[*TERMS, "regret"]].mean("seed")
    others = [str(axis) for axis in means.regret.dims if axis != "episode"]
    curves = [x for x in _slices(means, others, MOST_PANELS) if x[1].noise.notnull().any()]
    if ax is None:
        columns = int(np.clip(len(curves), 1, 3))
        grid = list(panels(max(1, -(-len(curves) // columns)), columns)[1].flat)
    else:
        grid = given_panels(ax, len(curves))
    drawn = {}
    for axes, (label, curve) in zip(grid, curves, strict=False):
        for term, style in zip(TERMS, line_styles(len(TERMS)), strict=True):
            (drawn[term.replace("_", " ")],) = axes.plot(curve.episode, curve[term], **style)
        ink = rcParams["text.color"]
        (drawn["regret"],) = axes.plot(curve.episode, curve.regret, "--", color=ink)
        axes.set(xlabel="episode", ylabel="cumulative", title=plain(label))
    for axes in grid[len(curves) :]:
        axes.set_visible(False)
    return with_legend(grid[0], drawn, ax is None)


def _metric(results: xr.Dataset, name: str) -> xr.DataArray:
    metrics = without_failures(results)
    checks.require_one_of("metric", name, list(map(str, metrics)))
    return metrics[name]


def _plot(
    results: xr.Dataset,
    rows: dict[str, xr.Dataset],
    along: str,
    lines: str,
    ax: GivenAxes,
    log: bool = False,
    **marks: Any,
) -> Figure:
    """Draw each entry of `rows` against the axis `along`. The first entry sets the layout."""
    first, lines = next(iter(rows.values())).estimate, lines.replace(".", "_")
    if lines != "learner":
        checks.require_one_of("axis for lines", lines, list(map(str, first.dims)))
    others = [str(axis) for axis in first.dims if axis != along]
    across = [axis for axis in others if axis != lines and first.sizes[axis] > 1]
    count = math.prod(first.sizes[axis] for axis in across)
    if ax is None:
        grid = _layout(len(rows), [first.sizes[axis] for axis in across])
        left_out = int(without_failures(results).regret.isel(episode=-1).isnull().sum())
        caption = f"{results.sizes['seed']:,} seeds, 95% bands"
        caption += f"; {left_out:,} runs failed or unfinished" if left_out else ""
        grid[0].figure.suptitle(plain(caption), fontsize="medium")
    elif len(grid := given_panels(ax, 1, count, len(rows) * count)) == 1:
        across, count = [], 1
    within = [x for x in others if x not in across and (x == lines or first.sizes[x] > 1)]

    drawn: dict[str, Any] = {}
    for row, (name, intervals) in enumerate(list(rows.items())[: len(grid) // count]):
        parts = _slices(intervals.estimate.broadcast_like(first), across, MOST_PANELS)
        for axes, (title, part) in zip(grid[row * count :], parts, strict=False):
            chosen = {axis: part[axis] for axis in across if axis in intervals.dims}
            drawn |= _bands(axes, intervals.sel(chosen), along, within, marks)
            axes.set(xlabel=plain(along), ylabel=plain(name))
            if title:
                axes.set_title(plain(title), fontsize="medium")
            if log:
                axes.set_xscale("log")
            if name == _VIOLATING:
                axes.set_ylim(-0.03, 1.03)
            elif log and (top := float(first.max())) > 0:
                axes.set(yscale="log", ylim=(top / int(results.episode[-1]) / 2, 2 * top))
    return with_legend(grid[0], drawn, ax is None)


def _layout(kinds: int, sizes: list[int]) -> list[Axes]:
    """The axes for each kind of plot in turn. Kinds are stacked, unless each has one panel."""
    if not sizes:
        return list(panels(1, kinds)[1].flat)
    _require_room(count := math.prod(sizes), MOST_PANELS)
    columns = sizes[-1] if sizes[-1] <= _WIDEST + 2 else _WIDEST
    bands, heights = -(-count // columns), [1, 0.6][:kinds]
    size = (3.4, 2.9 * sum(heights) / kinds)
    grid = panels(bands * kinds, columns, size, height_ratios=heights * bands)[1]
    by_kind = [list(grid[kind::kinds].flat) for kind in range(kinds)]
    for same in by_kind:
        for axes in same[1:count]:
            axes.sharey(same[0])
        for axes in same[count:]:
            axes.set_visible(False)
    return [axes for same in by_kind for axes in same[:count]]


def _require_room(count: int, most: int) -> None:
    if count > most:
        raise ValueError(f"That is {count} curves or panels, and a plot holds {most}. Use .sel().")


def _slices(data: Any, axes: Sequence[str], most: int) -> Iterator[tuple[str, Any]]:
    """A label and the data, for each point on these axes."""
    _require_room(math.prod(data.sizes[axis] for axis in axes), most)
    for point in itertools.product(*(data[axis].values for axis in axes)):
        chosen = dict(zip(axes, point, strict=True))
        parts = (
            str(x) if axis in ("learner", "env") else f"{axis}={x}" for axis, x in chosen.items()
        )
        yield ", ".join(parts), data.sel(chosen)


def _bands(
    axes: Axes, intervals: xr.Dataset, along: str, within: list[str], marks: dict[str, Any]
) -> dict[str, Any]:
    curves = list(_slices(intervals, [x for x in within if x in intervals.dims], MOST_LINES))
    drawn = {}
    for (label, curve), style in zip(curves, line_styles(len(curves)), strict=True):
        x: Any = curve[along].values
        x = [plain(value) for value in x] if x.dtype.kind in "UO" else x
        mean, low, high = (curve[name].values.ravel() for name in ("estimate", "low", "high"))
        (line,) = axes.plot(x, mean, label=plain(label or "mean"), **marks | style)
        axes.fill_between(x, low, high, color=line.get_color(), alpha=0.18, linewidth=0)
        drawn[label or "mean"] = line
    return drawn
