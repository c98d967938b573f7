"""One problem through one solver: the routine under `solve`, the planners and the learners."""

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxmpp.core.numerics import total
from jaxmpp.core.sharding import on_each_device
from jaxmpp.core.user_code import is_ours
from jaxmpp.core.workarounds.tiles import tiled
from jaxmpp.persuasion.problem import Problem
from jaxmpp.persuasion.program import PerConstraint, Program, Scheme
from jaxmpp.persuasion.responses import obedience_tolerance
from jaxmpp.persuasion.robust import Cuts
from jaxmpp.solvers import cutting, derivatives
from jaxmpp.solvers.incumbent import Incumbent, Point, target_gap
from jaxmpp.solvers.methods import Effort, Solver, is_exact, smoothing_of
from jaxmpp.solvers.primal_dual import Smoothed
from jaxmpp.solvers.tableau import tableau_shape

_MOST_COEFFICIENTS = 2**25


class Iterate(NamedTuple):
    """Where a solve ended, and so where a similar one can start. Prices are in sender's units."""

    scheme: Scheme
    prices: PerConstraint
    cuts: Cuts | None


class Optimum(NamedTuple):
    iterate: Iterate
    value: Float[Array, "..."]
    gap: Float[Array, "..."]
    converged: Bool[Array, "..."]
    steps: Int[Array, "..."]
    pivots: Int[Array, "..."]


def cold_start(problem: Problem | Program) -> Iterate:
    """An empty scheme, which the solvers repair to full revelation."""
    obedience = jax.eval_shape(lambda problem: problem.program().obedience, problem)
    shape, dtype = obedience.shape, obedience.dtype
    cuts = cutting.empty_pool(shape, dtype) if problem.has_cuts else None
    prices = jnp.zeros(shape[1:] if cuts is None else cuts.rival.shape, dtype)
    return Iterate(jnp.zeros((*shape[:2], *shape[3:]), dtype), prices, cuts)


def optimise(
    problem: Problem | Program,
    solver: Solver,
    warm: Iterate | None = None,
    thorough: ArrayLike = True,
    *,
    drafts: bool = False,
) -> Optimum:
    """Solve one problem, differentiably. Whatever the budget, the scheme is persuasive.

    A cold `Problem` is pivoted in float64. A warm solve and a ready `Program` keep their
    precision, which suits a GPU: a learner records its gap, and goes on next time. With
    `drafts`, a large batch is tried in float32 first, so that results depend on it within the gap.
    """
    return _optimum(drafts, problem, solver, warm, thorough)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(
    drafts: bool, problem: Problem | Program, solver: Solver, warm: Iterate | None, thorough: Array
) -> Optimum:
    start = jax.eval_shape(cold_start, problem) if warm is None else warm
    shape, dtype = (start.scheme.shape[0], *start.prices.shape), start.scheme.dtype
    if math.prod(shape) > _MOST_COEFFICIENTS:
        raise ValueError(
            f"A problem of {shape[0]:,} outcomes, {shape[1]:,} actions and {start.prices.size:,} "
            f"constraints has {math.prod(shape):,} coefficients, and the limit is "
            f"{_MOST_COEFFICIENTS:,}. Merge similar outcomes or actions."
        )
    is_doubled = warm is None and isinstance(problem, Problem) and is_exact(solver)
    kinds = (dtype, dtype, bool, np.int32, np.int32)
    has_draft = drafts and is_doubled and dtype != np.float64 and not problem.has_cuts
    on_tiles = functools.partial(
        tiled,
        _in_float64 if is_doubled else _on_tile,
        bytes_each=math.prod(tableau_shape(*shape)) * (8 if is_doubled else dtype.itemsize),
        like=Optimum._make([start, *(jax.ShapeDtypeStruct((), kind) for kind in kinds)]),
        draft=_draft if has_draft else None,
    )
    return on_each_device(on_tiles, (*_cast((problem, solver), dtype), warm, thorough))


@_optimum.defjvp
def _from_optimality(drafts: bool, primals: tuple, tangents: tuple) -> tuple[Optimum, Optimum]:
    found = derivatives.keeping_rule(functools.partial(_optimum, drafts))(*primals)
    scheme, prices, cuts = found.iterate

    def forms(problem: Problem | Program, solver: Solver) -> tuple[Program, Program, Array]:
        program, (prepared, unit) = problem.program(cuts), _prepared(problem.program(), solver)
        return program, replace(prepared, obedience=program.obedience), unit

    (program, prepared, unit), (d_program, d_prepared, d_unit) = jax.jvp(
        forms, primals[:2], tangents[:2]
    )
    d_scheme, d_prices = derivatives.of_solution(prepared, d_prepared, scheme, prices / unit)
    if isinstance(prepared, Smoothed):
        _, d_value = jax.jvp(Program.value, (program, scheme), (d_program, d_scheme))
    else:
        d_value = derivatives.of_value(program, d_program, prepared, scheme, prices)
    still = jax.custom_derivatives.zero_from_primal(found)
    d_iterate = Iterate(d_scheme, d_prices * unit + prices / unit * d_unit, still.iterate.cuts)
    return found, still._replace(iterate=d_iterate, value=d_value)


def _cast(tree: Any, dtype: DTypeLike) -> Any:
    def cast(x: Any) -> Any:
        return jnp.asarray(x, dtype) if jnp.result_type(x).kind == "f" else x

    return jax.tree.map(cast, tree)


def _in_float64(problem: Problem, solver: Solver, warm: None, thorough: Array) -> Optimum:
    """Double precision whatever JAX's setting, with results in the problem's own."""
    dtype = problem.sender.dtype
    if dtype != np.float64:
        problem = replace(problem, leeway=obedience_tolerance(dtype) / 2)
    with jax.enable_x64(True):
        problem, solver = _cast((problem, solver), np.float64)
        return _cast(_on_tile(problem, solver, warm, thorough, dtype), dtype)


def _draft(problem: Problem, solver: Solver, warm: None, thorough: Array) -> tuple[Optimum, Array]:
    found = _on_tile(problem, solver, warm, thorough, retries=False)
    return found, found.converged


def _prepared(program: Program, solver: Solver) -> tuple[Program, Array]:
    if (smoothing := smoothing_of(solver)) is not None:
        return Smoothed.of(program, jnp.asarray(smoothing, program.gain.dtype))
    return program.normalised()


def _on_tile(
    problem: Problem | Program,
    solver: Solver,
    warm: Iterate | None,
    thorough: Array,
    dtype: DTypeLike | None = None,
    retries: bool = True,
) -> Optimum:
    def improve(
        program: Program, best: Incumbent, start: Point, wanted: Array, is_later: Any
    ) -> Incumbent:
        # Cutting planes converge only on exact solutions, so each of their rounds is thorough.
        effort = Effort(
            start, wanted, thorough | problem.has_cuts, warm is not None, is_later, retries
        )
        found = solver.improve(program, best, effort)
        if is_ours(type(solver)):
            return found
        scheme, prices = _cast((found.scheme, found.prices), best.value.dtype)
        checked = best.offered(program, scheme, prices, wanted)
        return checked._replace(steps=found.steps, pivots=found.pivots)

    program = problem.program()
    prepared, unit = _prepared(program, solver)
    if problem.has_cuts:
        scheme, prices, cuts = cold_start(problem) if warm is None else warm
        assert isinstance(problem, Problem) and cuts is not None
        best, cuts = cutting.solve_on_ball(problem, prepared, improve, scheme, prices / unit, cuts)
        prepared = replace(prepared, obedience=problem.program(cuts).obedience)
    else:
        best, cuts = Incumbent.revealing(prepared), None
        start = (
            Point(best.scheme, best.prices)
            if warm is None
            else Point(warm.scheme, warm.prices / unit)
        )
        best = improve(prepared, best, start, jnp.ones_like(thorough), False)

    gap = best.gap
    if isinstance(prepared, Smoothed):  # report what is lost against the true optimum
        linear = Program.bound(prepared, best.prices) - Program.value(prepared, best.scheme)
        gap = jnp.clip(linear, 0, best.gap + prepared.strength * total(prepared.mass) / 2)
    return Optimum(
        Iterate(best.scheme, best.prices * unit, cuts),
        program.value(best.scheme),
        gap * unit,
        best.gap <= target_gap(dtype or gap.dtype),
        best.steps,
        best.pivots,
    )
