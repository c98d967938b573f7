"""From a study's parts to a labelled dataset, and from a folder to the same."""

import itertools
import json
import os
import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from jaxmpp.core.digests import digest
from jaxmpp.runs.checkpoints import checkpoints
from jaxmpp.sweeps import format_1
from jaxmpp.sweeps.storage import Folder, Part, Study


def load(folder: str | os.PathLike, study: int | None = None) -> xr.Dataset:
    """The results of a folder's latest study, or of the one with this number in its `history`.

    What has not been run yet is NaN. A warning and `attrs["missing"]` then say how much that is,
    and `completed` gives each run's last recorded episode.
    """
    store = Folder(folder)
    found = format_1.upgraded(store.study(study))
    if found["format"] == 1:
        return assemble(found, format_1.parts(store, found))
    return assemble(found, {one["key"]: store.parts(one["key"]) for one in found["series"]})


def history(folder: str | os.PathLike) -> pd.DataFrame:
    """A row for each study that a folder has held, by its number. The last is the latest."""
    store, rows = Folder(folder), {}
    store.study()
    for number, stored in store.studies().items():
        study = format_1.upgraded(stored)
        axes = dict(study["axes"])
        rows[number] = {
            "started": study.get("started"),
            "learners": ", ".join(axes.pop("learner")),
            "axes": ", ".join(f"{name} ({len(labels)})" for name, labels in axes.items()),
            "seeds": len(study["seeds"]),
            "episodes": study["episodes"],
            "changed": ", ".join(study.get("changed", ())),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("study")


class Index:
    """Finds a part's runs among a study's seeds."""

    def __init__(self, study: Study) -> None:
        self._series, self._seeds = study["series"], pd.Index(study["seeds"])
        environments = enumerate(study.get("environments", ()))
        self._own = {number: pd.Index(x["tags"]) for number, x in environments if "tags" in x}

    def tags(self, series: int) -> np.ndarray:
        return self._of(series).to_numpy()

    def find(self, series: int, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the part that the study asks for, and the numbers of their seeds."""
        numbers = self._of(series).get_indexer(part.tags)
        return np.flatnonzero(numbers >= 0), numbers[numbers >= 0]

    def _of(self, series: int) -> pd.Index:
        return self._own.get(self._series[series].get("environment"), self._seeds)


def assemble(study: Study, parts: Mapping[str, list[Part]]) -> xr.Dataset:
    episodes, axes = checkpoints(study["episodes"]), dict(study["axes"])
    of_runs = axes | {"seed": study["seeds"]}
    coordinates = of_runs | {"episode": episodes} | study["dims"]
    dims = {name: [*of_runs, "episode", *x["dims"]] for name, x in study["metrics"].items()}
    counts = [name for name, x in study["metrics"].items() if x["dtype"] == "int32"]
    # float64 holds every count exactly, and has a NaN for the ones that are missing.
    metrics = {
        name: np.full(
            [len(coordinates[dim]) for dim in dims[name]],
            np.nan,
            float if name in counts else x["dtype"],
        )
        for name, x in study["metrics"].items()
    }
    completed, index = np.zeros(list(map(len, of_runs.values())), np.int32), Index(study)
    for number, series in enumerate(study["series"]):
        # Of two parts with the same run, the one that reaches the study's end has the last word.
        for part in sorted(
            parts.get(series["key"], ()),
            key=lambda x: (episodes[-1] in x.progress.episodes, -x.progress.reached),
        ):
            rows, seeds = index.find(number, part)
            _, slots, columns = np.intersect1d(episodes, part.progress.episodes, True, True)
            for place in series["places"]:
                reached = completed[*place]
                reached[seeds] = np.maximum(reached[seeds], episodes[slots].max(initial=0))
                for name, values in (part.progress.records or {}).items():
                    cells = (seeds[:, None], slots, *map(slice, values.shape[2:]))
                    metrics[name][*place][cells] = values[rows[:, None], columns]

    for name in counts:
        if not np.isnan(metrics[name]).any():
            metrics[name] = metrics[name].astype(np.int32)
    variables = {name: (dims[name], values) for name, values in metrics.items()}
    results = xr.Dataset(
        variables | {"completed": (list(of_runs), completed)},
        coordinates | _irregularity(study),
        _provenance(study),
    )
    _note_problems(results)
    return results


def _irregularity(study: Study) -> dict[str, tuple]:
    """A coordinate, if any environment is known not to be regular."""
    axes = dict(study["axes"])
    flags = np.zeros(list(map(len, axes.values())), bool)
    for one in study["series"] if "environments" in study else ():
        flags[*np.transpose(one["places"])] = study["environments"][one["environment"]]["irregular"]
    varies = [(flags.any(axis) != flags.all(axis)).any() for axis in range(flags.ndim)]
    along = list(itertools.compress(axes, varies))
    first = tuple(slice(None) if is_kept else 0 for is_kept in varies)
    return {"irregular": (along, flags[first])} if flags.any() else {}


def _provenance(study: Study) -> dict[str, str]:
    def without(entries: list[dict], *keys: str) -> list[dict]:
        return [{key: x for key, x in entry.items() if key not in keys} for entry in entries]

    asked = study.get("study") or {
        "axes": study["axes"],
        "series": without(study["series"], "computes", "vouched", "likeness", "batch"),
        "environments": without(study["environments"], "tags", "sketch"),
    }
    machines = json.dumps(study["machines"])
    return {"study": json.dumps(asked), "hash": digest(asked), "machines": machines}


def _note_problems(results: xr.Dataset) -> None:
    completed, last = results.completed.to_numpy(), int(results.episode[-1])
    if unfinished := int((completed < last).sum()):
        results.attrs["missing"] = (
            f"{unfinished:,} of {completed.size:,} runs have not reached episode {last:,}; "
            f"all have reached {completed.min():,}. Run the same sweep again to finish them."
        )
        warnings.warn(results.attrs["missing"], stacklevel=4)
    if failed := np.argwhere((results.failures.to_numpy() > 0).any(-1)).tolist():
        places = zip(results.completed.dims, failed[0], strict=True)
        first = ", ".join(f"{axis} {results[axis].values[i]}" for axis, i in places)
        results.attrs["failed"] = (
            f"{len(failed):,} runs failed numerically, the first at {first}. See `failures`."
        )
        warnings.warn(results.attrs["failed"], RuntimeWarning, stacklevel=4)
