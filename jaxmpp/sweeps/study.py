"""The record of one sweep: what it asked for, and which stored series answer each part of that."""

import collections
import datetime
import platform
from typing import Any

import jax
import jaxlib
import numpy as np

from jaxmpp import __version__
from jaxmpp.core.describing import digest
from jaxmpp.sweeps.format_1 import upgraded
from jaxmpp.sweeps.pools import Pool
from jaxmpp.sweeps.series import Series, readable
from jaxmpp.sweeps.storage import FORMAT, Study

_ROUNDING = 3e-6  # by which another JAX may compute a table differently


def tracer() -> dict[str, str]:
    """What a trace depends on, besides the code."""
    python = ".".join(platform.python_version_tuple()[:2])
    return {"jax": jax.__version__, "python": python, "platform": jax.default_backend()}


def new_study(
    axes: dict[str, list], series: list[Series], seeds: np.ndarray, episodes: int, pool: Pool
) -> Study:
    numbers = {source: n for n, source in enumerate(dict.fromkeys(x.job.source for x in series))}
    versions = {"jaxmpp": __version__, "python": platform.python_version()}
    versions |= {library.__name__: library.__version__ for library in (jax, jaxlib, np)}
    machine = {
        "device": pool.machine.kind,
        "devices": pool.machine.devices,
        "workers": pool.workers(),
    }
    return {
        "format": FORMAT,
        "number": 1,
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "changed": [],
        "axes": [[name, labels] for name, labels in axes.items()],
        "seeds": seeds.tolist(),
        "episodes": episodes,
        **_metrics(series, taken=set(axes)),
        "series": [
            {
                "key": one.computes,
                "computes": one.computes,
                "learner": readable(one.learner),
                "environment": numbers[one.job.source],
                "places": [list(place) for place in one.places],
            }
            for one in series
        ],
        "environments": [
            {"env": readable(x.env), "maker": readable(x.maker), "irregular": x.is_irregular(seeds)}
            for x in numbers
        ],
        "tracer": tracer(),
        "machines": [machine | versions],
    }


def _metrics(series: list[Series], taken: set[str]) -> dict[str, Any]:
    """Each metric's dtype and own dimensions, and the labels along those."""
    metrics: dict[str, Any] = {}
    labels: dict[str, set[tuple]] = collections.defaultdict(set)
    for program, source in dict.fromkeys(one.job[:2] for one in series):
        names = getattr(source.env.public, "labels", None)
        for name, place in program.facts.records.items():
            (_, *shape), dtype = program.facts.state[place]
            dims = getattr(dict(program.parts[2].metrics).get(name), "dims", None)
            dims = list(dims or (f"{name}_{axis}" for axis in range(len(shape))))
            if len(dims) != len(shape) or metrics.get(name, {"dims": dims})["dims"] != dims:
                raise ValueError(
                    f"The metric {name!r} has shape {shape} here, but its dimensions are "
                    f"{metrics.get(name, {'dims': dims})['dims']}. Give it one name for each axis, "
                    "and as many axes in every environment."
                )
            metrics[name] = {"dtype": dtype, "dims": dims}
            for dim, size in zip(dims, shape, strict=True):
                known = getattr(names, f"{dim}s", ())
                labels[dim].add(tuple(known if len(known) == size else range(size)))
    dims = {
        dim: list(next(iter(found)) if len(found) == 1 else range(max(map(len, found))))
        for dim, found in labels.items()
    }
    names = [*taken, "seed", "episode", "irregular", *metrics, *dims]
    if twice := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f"{twice[0]!r} would name two things in the results. Rename the metric.")
    return {"metrics": metrics, "dims": dims}


def continued(study: Study, series: list[Series], history: dict[int, Study]) -> tuple[Study, str]:
    """The study as the next in a folder, and a line on how it treats the earlier ones' runs."""
    for one, entry in zip(series, study["series"], strict=True):
        entry["likeness"] = one.likeness
    for source, entry in zip(
        dict.fromkeys(one.job.source for one in series), study["environments"], strict=True
    ):
        entry["sketch"] = source.sketch
        if source.recipe == "tags":
            entry["tags"] = source.tags(np.array(study["seeds"])).tolist()
    if not history:
        return study, ""
    number, last = max(history), upgraded(history[max(history)])
    notes = _adopt_keys(study, [x for x in history.values() if x["format"] == FORMAT])
    if changed := _changed(last, study):
        cause = "have changed" if last["format"] == FORMAT else "come from an earlier release"
        notes.append(
            f"The runs of {', '.join(map(repr, changed))} {cause}, so they are computed again. "
            f"The earlier results stay in the folder as study {number}."
        )
    if {x["key"] for x in last["series"]} & {x["key"] for x in study["series"]}:
        others = [entry for entry in last["machines"] if entry not in study["machines"]]
        study["machines"] = others + study["machines"]
    if _asked(last) == _asked(study):
        if last["machines"][-1] == study["machines"][-1]:
            study["series"] = last["series"]
        return study | {key: last[key] for key in ("number", "started", "changed")}, ""
    return study | {"number": number + 1, "changed": changed}, " ".join(notes)


def _asked(study: Study) -> str:
    keys = ("axes", "seeds", "episodes", "metrics", "dims", "environments", "tracer")
    series = [(one["key"], one["places"], one.get("learner")) for one in study["series"]]
    return digest([series, *map(study.get, keys)])


def _adopt_keys(study: Study, earlier: list[Study]) -> list[str]:
    """Point each series at the runs that are stored for it, even if another JAX traced those."""
    now, stored = study["tracer"], [(old, one) for old in earlier for one in old["series"]]
    by_trace = {one["computes"]: one["key"] for _, one in stored}
    # Once this JAX has traced a series, only an equal trace will do.
    traced = {one["key"] for old, one in stored if old["tracer"] == now}
    by_likeness = collections.defaultdict(list)
    for old, one in stored:
        if one["key"] not in traced:
            by_likeness[one["likeness"][old["tracer"]["python"] != now["python"]]].append(
                (old, one)
            )
    notes = set()
    for one in study["series"]:
        if one["computes"] in by_trace:
            one["key"] = by_trace[one["computes"]]
            continue
        alike = [entry for likeness in set(one["likeness"]) for entry in by_likeness[likeness]]
        distances = [_distance(_sketch(*entry), _sketch(study, one)) for entry in alike]
        if alike and min(distances) <= _ROUNDING:
            old, match = alike[np.argmin(distances)]
            one["key"], then = match["key"], old["tracer"]
            notes.add(
                f"Runs traced by JAX {then['jax']} for the {then['platform'].upper()} are kept, as "
                "their code and numbers read the same. If you changed what they compute in "
                "another way, such as through a file, use a new folder."
            )
    return sorted(notes)


def _sketch(study: Study, series: dict[str, Any]) -> np.ndarray:
    return np.reshape(study["environments"][series["environment"]]["sketch"], (-1, 2))


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """The most that a table differs by, as a share of its norm."""
    return (abs(first - second) / np.maximum(first[:, 1:], 1e-30)).max(initial=0)


def _changed(before: Study, after: Study) -> list[str]:
    """The learners that stand somewhere in both studies, with none of the same runs there."""
    shared = [name for name, _ in after["axes"] if name in dict(before["axes"])]

    def keys_by_place(study: Study) -> dict[tuple, set[str]]:
        found = collections.defaultdict(set)
        for one in study["series"]:
            for place in one["places"]:
                at = {axis: x[i] for (axis, x), i in zip(study["axes"], place, strict=True)}
                found[tuple(at[axis] for axis in shared)].add(one["key"])
        return found

    old, column = keys_by_place(before), shared.index("learner")
    places = (at for at, keys in keys_by_place(after).items() if at in old and not keys & old[at])
    return list(dict.fromkeys(at[column] for at in places))
