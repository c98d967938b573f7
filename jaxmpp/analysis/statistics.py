"""Intervals over seeds. Whole seeds are resampled, the same ones for every learner.

A run that is missing or failed is left out of a figure, and `summary` counts it.
"""

import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from jaxmpp.core import checks
from jaxmpp.runs.diagnostics import TERMS

_RESAMPLES = 1000
_BUILT_IN = ("regret", "reward", "violations", "gap", "failures", "uncovered", *TERMS)
_MOST_READABLE = 8  # figures with intervals, beyond which a table is too wide to read
Generator = np.random.Generator | int


def _bootstrap(
    values: xr.DataArray,
    statistic: Callable[[np.ndarray], np.ndarray],
    confidence: float,
    rng: Generator,
) -> list[np.ndarray]:
    """A statistic of the means over seeds, and its percentile interval. One seed gives none."""
    checks.require_between("confidence", confidence, 0, 1)
    data = values.transpose("seed", ...).to_numpy().astype(float)
    seeds, *shape = data.shape
    is_known = np.isfinite(data).reshape(seeds, -1)
    columns = np.concatenate([np.where(is_known, data.reshape(seeds, -1), 0), is_known], 1)

    def of_weights(weights: np.ndarray) -> np.ndarray:
        sums, counts = np.split(weights @ columns, 2, 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return statistic((sums / counts).reshape(-1, *shape))

    generator, at_once = np.random.default_rng(rng), 20
    resampled = []
    for _ in range(_RESAMPLES // at_once):
        picks = (
            generator.integers(seeds, size=(at_once, seeds)) + seeds * np.arange(at_once)[:, None]
        )
        resampled.append(
            of_weights(np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape))
        )
    samples = np.concatenate(resampled)
    tails = [(1 - confidence) / 2, (1 + confidence) / 2]
    ends = pd.DataFrame(samples.reshape(len(samples), -1)).quantile(tails).to_numpy()
    counts = is_known.sum(0).reshape(shape)
    has_spread = (counts if counts.ndim < samples.ndim else counts.min(-1)) > 1
    low, high = np.where(has_spread, ends.reshape(2, *samples.shape[1:]), np.nan)
    return [of_weights(np.ones((1, seeds)))[0], low, high]


def _labelled(like: xr.DataArray, figures: list) -> xr.Dataset:
    names = ("estimate", "low", "high")
    return xr.Dataset(
        {name: (like.dims, x) for name, x in zip(names, figures, strict=True)}, like.coords
    )


def mean_interval(values: xr.DataArray, confidence: float = 0.95, rng: Generator = 0) -> xr.Dataset:
    """The mean over seeds as `estimate`, with a bootstrap interval from `low` to `high`."""
    return _labelled(
        values.isel(seed=0, drop=True), _bootstrap(values, lambda means: means, confidence, rng)
    )


def paired_difference(
    results: xr.Dataset, learner: str, baseline: str, confidence: float = 0.95, rng: Generator = 0
) -> xr.Dataset:
    """The regret of one learner less another's, seed by seed, as a `mean_interval`."""
    for name in (learner, baseline):
        checks.require_one_of("learner", name, list(results.learner.values))
    regret = without_failures(results).regret
    difference = regret.sel(learner=learner, drop=True) - regret.sel(learner=baseline, drop=True)
    return mean_interval(difference, confidence, rng)


def regret_exponent(
    results: xr.Dataset, start: int | None = None, confidence: float = 0.95, rng: Generator = 0
) -> xr.Dataset:
    """The log-log slope of mean regret from episode `start` on, by default over the last decade.

    It is NaN where the regret is not positive.
    """
    regret = without_failures(results).regret.transpose(..., "episode")
    regret = regret.sel(episode=slice(start or int(regret.episode[-1]) / 10, None))
    regret = regret.where(regret.notnull().all("episode"))
    offsets = np.log(regret.episode.to_numpy())
    offsets -= offsets.mean()

    def slope(means: np.ndarray) -> np.ndarray:
        return np.log(np.where(means > 0, means, np.nan)) @ offsets / (offsets @ offsets)

    return _labelled(
        regret.isel(seed=0, episode=0, drop=True), _bootstrap(regret, slope, confidence, rng)
    )


def violation_rate(results: xr.Dataset, confidence: float = 0.95) -> xr.Dataset:
    """The share of seeds that have ever violated, with Clopper and Pearson's interval."""
    violations = without_failures(results).violations
    count, seeds = (violations > 0).sum("seed"), violations.notnull().sum("seed")
    k, n, tail = count.to_numpy(), seeds.where(seeds > 0).to_numpy(), (1 - confidence) / 2
    low = np.where(k == 0, 0 * n, special.betaincinv(k, n - k + 1, tail))
    high = np.where(k == n, 1, special.betaincinv(k + 1, n - k, 1 - tail))
    return _labelled(count, [k / n, low, high])


def without_failures(results: xr.Dataset) -> xr.Dataset:
    """The metrics, with NaN throughout each run that failed numerically."""
    return results.drop_vars("completed", errors="ignore").where(
        ~(results.failures > 0).any("episode")
    )


def summary(results: xr.Dataset, confidence: float = 0.95, rng: Generator = 0) -> pd.DataFrame:
    """A row for each learner and grid point, at the last episode that all of them have reached.

    A user's metrics have their means and intervals too. `note` marks any environment that is not
    regular.
    """
    reached = (results.failures.notnull().any("seed")).stack(row=_rows(results)).all("row")
    if reached.any():
        results = results.sel(episode=reached)
    last = without_failures(results).isel(episode=-1)
    columns = {"seeds": last.regret.notnull().sum("seed")}
    intervals = {
        "regret": mean_interval(last.regret, confidence, rng),
        "exponent": regret_exponent(results, None, confidence, rng),
        "violating": violation_rate(results.isel(episode=[-1]), confidence).isel(episode=0),
    }
    for name, values in scalars(last, own_metrics(results)).items():
        is_taken = name in (*intervals, "seeds", "failed", "missing", "note")
        intervals[name + "_metric" * is_taken] = mean_interval(values, confidence, rng)
    for name, interval in intervals.items():
        columns |= {
            name: interval.estimate,
            f"{name}_low": interval.low,
            f"{name}_high": interval.high,
        }
    columns["failed"] = (results.failures > 0).any("episode").sum("seed")
    columns["missing"] = results.sizes["seed"] - columns["seeds"] - columns["failed"]
    if "irregular" in results.coords and results.irregular.any():
        columns["note"] = xr.where(results.irregular, "not regular: regret can be linear", "")
    table = xr.Dataset(columns).to_dataframe(dim_order=_rows(results))
    return table[["episode", *columns]]


def own_metrics(results: xr.Dataset) -> list[str]:
    return [str(name) for name in results if name not in (*_BUILT_IN, "completed")]


def scalars(results: xr.Dataset, names: list[str]) -> dict[str, xr.DataArray]:
    """The metrics, with each entry of an array as a metric of its own, such as `visits[court]`."""
    found = {}
    for name, values in results[names].items():
        own = [dim for dim in values.dims if dim not in results.regret.dims]
        for labels in itertools.product(*(values[dim].values for dim in own)):
            title = f"{name}[{', '.join(map(str, labels))}]" if own else str(name)
            found[title] = values.sel(dict(zip(own, labels, strict=True)), drop=True)
    return found


def _rows(results: xr.Dataset) -> list[str]:
    return [str(axis) for axis in results.regret.dims if axis not in ("seed", "episode")]


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A `summary` as text, with each interval beside its figure."""
    shown = table[["episode", "seeds"]].map("{:,}".format)
    names = [name for name in table if f"{name}_low" in table and f"{name}_high" in table]
    for name in names[:_MOST_READABLE]:
        form = {"exponent": "z.2f", "violating": ".1%"}.get(name) or _with_three_digits(table[name])
        shown["seeds violating" if name == "violating" else name] = [
            "n/a"
            if np.isnan(x)
            else f"{x:{form}}" + ("" if np.isnan(low) else f" [{low:{form}}, {high:{form}}]")
            for x, low, high in table[[name, f"{name}_low", f"{name}_high"]].to_numpy(float)
        ]
    notes = [name for name in ("failed", "missing", "note") if name in table and table[name].any()]
    return shown.join(table[notes]).reset_index()


def _with_three_digits(values: pd.Series) -> str:
    """A format that shows three significant digits of the largest value, whatever its units."""
    top = values.abs().max()
    return f"z,.{max(1, 2 - int(np.floor(np.log10(top)))) if 1e-15 < top < np.inf else 1}f"
