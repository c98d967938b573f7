"""The record of one sweep: what it asked for, and which stored series answer each part of that."""

import collections
import datetime
import platform
import uuid
from typing import Any

import jax
import jaxlib
import numpy as np

from jaxmpp import __version__
from jaxmpp.core.digests import digest
from jaxmpp.core.workarounds.switch import choice, target
from jaxmpp.sweeps.format_1 import upgraded
from jaxmpp.sweeps.pools import Pool
from jaxmpp.sweeps.series import Series, readable
from jaxmpp.sweeps.storage import FORMAT, Study


def tracer() -> dict[str, str]:
    """What a trace depends on, besides the code."""
    return {"jax": jax.__version__, "platform": jax.default_backend(), "workarounds": target()}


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


def continued(
    study: Study, series: list[Series], history: dict[int, Study], version: str | None
) -> tuple[Study, str]:
    """The study as the next in a folder, and a line on how it treats the earlier ones' runs."""
    sources = dict.fromkeys(one.job.source for one in series)
    for source, entry in zip(sources, study["environments"], strict=True):
        if source.recipe == "tags":
            entry["tags"] = source.tags(np.array(study["seeds"])).tolist()
    notes = _identify(study, series, version)
    if not history:
        return study, " ".join(notes)
    number, last = max(history), upgraded(history[max(history)])
    notes += _adopt_keys(study, [x for x in history.values() if x["format"] == FORMAT])
    if changed := _changed(last, study):
        notes.append(
            f"The runs of {', '.join(map(repr, changed))} {_cause(last, series)}, so they are "
            f"computed again. The earlier results stay in the folder as study {number}."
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
    keys = ("axes", "seeds", "episodes", "metrics", "dims", "environments", "tracer", "version")
    series = [(one["key"], one["places"], one.get("learner")) for one in study["series"]]
    return digest([series, *map(study.get, keys)])


def _identify(study: Study, series: list[Series], version: str | None) -> list[str]:
    """Give each series what it is known by where it has no trace to compare."""
    study["version"] = version
    for one, entry in zip(series, study["series"], strict=True):
        if version is not None:
            labels = [axis[i] for (_, axis), i in zip(study["axes"], one.places[0], strict=True)]
            entry["vouched"] = digest([version, __version__, choice.value, labels, one.declared])
        if one.job.program.facts.calls_python:
            known_by = entry.get("vouched") or uuid.uuid4().hex
            entry["key"] = entry["computes"] = digest([one.computes, known_by])
    if version is not None or not _calls_python(series):
        return []
    return [
        "Some runs call back into Python, which leaves no trace to compare, so a later sweep "
        'cannot resume or reuse them. To let it, pass version="1", and change that when you edit '
        "the callback."
    ]


def _calls_python(series: list[Series]) -> bool:
    return any(one.job.program.facts.calls_python for one in series)


def _adopt_keys(study: Study, earlier: list[Study]) -> list[str]:
    """Point each series at its stored runs: those of an equal trace, or those vouched for."""
    stored = [(old["tracer"], one) for old in earlier for one in old["series"]]
    by_trace = {one["computes"]: one["key"] for _, one in stored}
    # Once this JAX has traced a series, only an equal trace will do.
    traced = {one["key"] for tracer, one in stored if tracer == study["tracer"]}
    by_word = {
        x["vouched"]: x["key"] for _, x in stored if "vouched" in x and x["key"] not in traced
    }
    notes = []
    for one in study["series"]:
        if one["computes"] in by_trace:
            one["key"] = by_trace[one["computes"]]
        elif one.get("vouched") in by_word:
            one["key"] = by_word[one["vouched"]]
            notes = [f"Runs from another JAX or device are kept, by version={study['version']!r}."]
    return notes


def _cause(last: Study, series: list[Series]) -> str:
    if "workarounds" not in last.get("tracer", {}):
        return "come from an earlier release"
    if last["tracer"] != tracer():
        return "come from another JAX, device or choice of workarounds"
    return "have changed or have no trace" if _calls_python(series) else "have changed"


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
