"""A series is the runs of one learner, with its settings, on one environment: a run for each seed.

It is known by what it computes, which is its traced program and the numbers that the program reads.
Names, comments and settings that have no effect are no part of it.
"""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmpp.core import checks
from jaxmpp.core.digests import array_digest, digest
from jaxmpp.core.pytree import fields_of
from jaxmpp.learners.interface import (
    Learner,
    assembled,
    replan_growth,
    require_learner,
    require_suited,
)
from jaxmpp.runs.recording import Recorded
from jaxmpp.runs.reference import refined_for
from jaxmpp.sweeps.grid import GridPoint
from jaxmpp.sweeps.programs import TracedLoop, leaves_of, program_for
from jaxmpp.sweeps.sources import Source


class Job(NamedTuple):
    """What the series of one batch share. They share a schedule, so that they keep in step."""

    program: TracedLoop
    source: Source
    growth: float


class Series(NamedTuple):
    job: Job
    learner: Learner  # as it was asked for
    settings: list[np.ndarray]  # the leaves of the learner that runs
    inputs: str  # a digest of the numbers that the program reads
    places: list[tuple[int, ...]]

    @property
    def computes(self) -> str:
        return digest([self.job.program.facts.digest, self.inputs])

    @property
    def declared(self) -> list:
        """How it was asked for. With a user's word, this stands in for a trace."""
        program, source, _ = self.job
        recorded = program.parts[2]
        names = [[name for name, _ in recorded.metrics], recorded.diagnostics]
        numbers = [*source.digests, *map(array_digest, self.settings)]
        return [readable(self.learner), readable(source.env), source.recipe, names, numbers]


def series_of(points: list[GridPoint], recorded: Recorded, episodes: int) -> list[Series]:
    """Points that compute the same are one series."""
    programs: dict[tuple, TracedLoop] = {}
    by_structure: dict[tuple, TracedLoop] = {}
    by_trace: dict[str, TracedLoop] = {}
    found: dict[tuple, Series] = {}
    for source, learner, places in points:
        require_learner(learner, episodes)
        running = assembled(learner)
        settings = _numbers_of(running)
        structure = _structure(running, settings)
        if (source, structure) not in programs:
            require_suited(learner, source.env, episodes)
            env = refined_for(running, source.env)
            if (both := (_structure(env, source.tables), structure)) not in by_structure:
                program = program_for((env, running, recorded))
                known_as = program.token if program.facts.calls_python else program.facts.digest
                by_structure[both] = by_trace.setdefault(known_as, program)
            programs[source, structure] = by_structure[both]
        program = programs[source, structure]
        tables = itertools.compress(source.digests, program.facts.uses_env)
        used = itertools.compress(settings, program.facts.uses_learner)
        inputs = digest([source.recipe, *tables, *map(array_digest, used)])
        growth = float(checks.shaped("replan_growth", replan_growth(running) or 0))
        series = Series(Job(program, source, growth), learner, settings, inputs, [])
        who = (program, inputs, source if source.recipe == "tags" else None)
        found.setdefault(who, series).places.extend(places)
    return list(found.values())


def _structure(tree: Any, leaves: list[np.ndarray]) -> tuple:
    return jax.tree.structure(tree), tuple((x.shape, x.dtype) for x in leaves)


def _numbers_of(learner: Learner) -> list[np.ndarray]:
    name = type(learner).__name__
    for path, leaf in jax.tree.leaves_with_path(learner):
        if not isinstance(leaf, int | float | np.ndarray | np.generic | jax.Array):
            field = name + jax.tree_util.keystr(path)
            raise TypeError(f"{field} is not a number, so declare it with jaxmpp.static().")
    return leaves_of(learner)


def readable(x: Any) -> Any:
    """Settings as plain data, for people to read."""
    if x is None or isinstance(x, bool | int | float | str):
        return x
    if isinstance(x, np.ndarray | np.generic | jax.Array):
        is_number = x.ndim == 0 and jax.dtypes.issubdtype(x.dtype, np.number)
        return x.item() if is_number else f"{x.dtype}{list(x.shape)}"
    if isinstance(x, Mapping):
        return {str(name): readable(value) for name, value in x.items()}
    if isinstance(x, list | tuple):
        return [readable(value) for value in x]
    if isinstance(x, functools.partial):
        return readable([getattr(x.func, "fun", x.func), *x.args, *x.keywords.items()])
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return {"type": type(x).__name__, **readable(fields_of(x))}
    return getattr(x, "__qualname__", type(x).__name__)
