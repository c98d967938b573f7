"""From a sweep's arguments to its axes, and to the points that fill them."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmpp.learners.interface import Learner, require_learner
from jaxmpp.model.interface import Env
from jaxmpp.sweeps.sources import Source

EnvSource = Env | str | Callable[..., Env]
Axes = dict[str, dict[Any, Any]]  # the values along each, by their labels
_MOST_POINTS = 100_000


class GridPoint(NamedTuple):
    """A learner with the grid's settings, on one environment."""

    source: Source
    learner: Learner
    places: list[tuple[int, ...]]  # on the axes; several if it lacks a setting of the grid


def axes_of(
    env: EnvSource | Mapping[str, EnvSource],
    learners: Learner | Mapping[str, Learner],
    grid: Mapping[str, Sequence | Mapping] | None,
) -> Axes:
    """All the axes but seeds and episodes."""
    grid = {} if grid is None else grid
    if not isinstance(grid, Mapping) or not all(isinstance(path, str) for path in grid):
        example = '{"bonus_scale": [0.5, 1]}'
        raise TypeError(f"grid is {grid!r:.80}, but it must be a dict of lists, such as {example}.")
    if not isinstance(learners, Mapping) or hasattr(learners, "plan"):  # chex's are both
        learners = {type(learners).__name__: learners}  # type: ignore[dict-item]
    axes = {"env": _labelled("env", env)} if isinstance(env, Mapping) else {}
    axes["learner"] = _labelled("learners", learners)
    for learner in axes["learner"].values():
        require_learner(learner, 0)
    for path, values in grid.items():
        if not path.startswith("env.") and not any(_has(one, path) for one in learners.values()):
            mend = f'For a setting of the environment, write "env.{path}".'
            raise ValueError(f"grid names {path!r}, which none of the learners has. {mend}")
        if path in ("env", "learner", "seed", "episode"):
            raise ValueError(f"grid names {path!r}, which is already an axis. Rename that field.")
        axes[path] = _labelled(f"grid[{path!r}]", values)
    if (points := math.prod(map(len, axes.values()))) > _MOST_POINTS:
        raise ValueError(
            f"The grid has {points:,} points, and the limit is {_MOST_POINTS:,}. Thin it."
        )
    return axes


def points_of(axes: Axes, env: Any, fresh_instances: bool) -> list[GridPoint]:
    of_env = [path for path in axes if path == "env" or path.startswith("env.")]
    of_learner = [path for path in axes if path != "learner" and path not in of_env]
    sources: dict[tuple, Source] = {}
    points: dict[tuple, GridPoint] = {}
    for entries in itertools.product(*(enumerate(axis.values()) for axis in axes.values())):
        place = {path: index for path, (index, _) in zip(axes, entries, strict=True)}
        chosen = {path: value for path, (_, value) in zip(axes, entries, strict=True)}
        if (where := tuple(place[path] for path in of_env)) not in sources:
            settings = {path[4:]: chosen[path] for path in of_env if path != "env"}
            sources[where] = Source.of(chosen.get("env", env), settings, fresh_instances)
        learner = chosen["learner"]
        applied = [path for path in of_learner if _has(learner, path)]
        if (who := (where, place["learner"], *(place[path] for path in applied))) not in points:
            for path in applied:
                learner = _with(learner, path, chosen[path])
            points[who] = GridPoint(sources[where], learner, [])
        points[who].places.append(tuple(place.values()))
    return list(points.values())


def _labelled(name: str, values: Any) -> dict[Any, Any]:
    if isinstance(values, Mapping):
        labels, values = [str(label) for label in values], list(values.values())
    elif isinstance(values, str) or not np.iterable(values):
        raise ValueError(f"{name} is {values!r}, but it must be a list of values.")
    else:
        values = list(itertools.islice(values, _MOST_POINTS + 1))
        if len(values) > _MOST_POINTS:
            raise ValueError(f"{name} has more than the limit of {_MOST_POINTS:,} values. Thin it.")
        values = labels = [x.item() if getattr(x, "shape", None) == () else x for x in values]
        if not all(isinstance(value, int | float) for value in values):
            labels = [value if isinstance(value, str) else repr(value) for value in values]
        elif any(isinstance(value, float) for value in values):  # so that 1 and 0.5 compile once
            values = labels = np.array(values, float).tolist()
    if not values or len(set(labels)) < len(labels):
        raise ValueError(f"{name} must hold at least one value, and none twice.")
    return dict(zip(labels, values, strict=True))


def _has(owner: Any, path: str) -> bool:
    name, _, rest = path.partition(".")
    is_field = dataclasses.is_dataclass(owner) and name in {
        f.name for f in dataclasses.fields(owner)
    }
    return is_field and (not rest or _has(getattr(owner, name), rest))


def _with(owner: Any, path: str, value: Any) -> Any:
    name, _, rest = path.partition(".")
    return dataclasses.replace(
        owner, **{name: _with(getattr(owner, name), rest, value) if rest else value}
    )
