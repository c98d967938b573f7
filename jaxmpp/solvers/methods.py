"""The solvers that users choose between. Each improves an incumbent of a normalised program."""

import functools
import math
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxmpp.core import checks
from jaxmpp.core.pytree import is_node, is_plain_zero, pytree, static
from jaxmpp.core.user_code import is_ours
from jaxmpp.persuasion.program import Program
from jaxmpp.solvers import highs, knapsack, primal_dual, simplex
from jaxmpp.solvers.incumbent import Incumbent, Point
from jaxmpp.solvers.polish import polish
from jaxmpp.solvers.tableau import is_wide, tableau_shape

_STEPS_PAY_FROM = 2**13  # cells of the tableau, below which pivoting alone is quicker
_LARGEST_TABLEAU = 2**21  # past this, sparse HiGHS is quicker


class Effort(NamedTuple):
    """Where to start, which problems of a batch to work on, and how hard."""

    start: Point
    wanted: Bool[Array, " B"]
    thorough: Bool[Array, " B"]  # a warm solve that is not thorough skips the polish
    is_warm: bool
    needs_vertex: Array | bool = False  # gradient steps would spread the prices over every cut
    retries: bool = True  # False where a failure is taken up again in higher precision


@runtime_checkable
class Solver(Protocol):
    """A pytree with one method. Whatever it returns is repaired and certified."""

    def improve(self, program: Program, best: Incumbent, effort: Effort) -> Incumbent:
        """`best` with a better `scheme` and `prices`, for a batch along the arrays' last axis."""


@pytree
class ProjectedGradient:
    """Projected primal-dual steps, then pivoting from their result if it is not yet certified.

    Attributes:
        steps: The most steps from a cold start: by default none for a small problem and 32 for
            a large one, or 20,000 with no polish to follow. With a polish, two actions first get
            a closed form, which as a rule leaves nothing to do.
        warm_steps: The steps inside a learner, which starts from its last solution.
        polish: Whether to finish by pivoting.
        smoothing: Subtracts a quadratic penalty, so that the scheme has a useful gradient in the
            sender's payoff. It costs at most `smoothing / 2` of her range, and has no polish.
    """

    steps: int | None = static(None)
    warm_steps: int = static(1)
    polish: bool = static(True)
    smoothing: Float[ArrayLike, ""] = static(0.0, only_if_zero=True)

    def __post_init__(self) -> None:
        for name in ("steps", "warm_steps"):
            if (count := getattr(self, name)) is not None:
                object.__setattr__(self, name, checks.whole_number(name, count))
        checks.require_between("smoothing", self.smoothing, 0)

    def improve(self, program: Program, best: Incumbent, effort: Effort) -> Incumbent:
        if not is_exact(self):
            steps = self.warm_steps if effort.is_warm else self.steps or 20_000
            return _stepped(program, best, effort, steps, effort.wanted)
        is_knapsack = _is_knapsack(program)
        cold_steps = self.steps or (32 if _steps_pay(program) and not is_knapsack else 0)

        def finished(best: Incumbent) -> Incumbent:
            wanted = effort.wanted & best.is_open if is_knapsack else effort.wanted
            if steps := self.warm_steps if effort.is_warm else cold_steps:
                stepping = wanted & jnp.logical_not(effort.needs_vertex)
                rough = stepping & ~effort.thorough
                best = _stepped(program, best, effort._replace(wanted=stepping), steps, rough)
            return _to_vertex(program, best, effort._replace(wanted=wanted & effort.thorough))

        if not is_knapsack:
            return finished(best)
        best = Knapsack().improve(program, best, effort)
        return jax.lax.cond(best.is_open.any(), finished, lambda best: best, best)


@pytree
class Pivoting:
    """An exact, batched simplex method in JAX. It leaves a very large problem to HiGHS.

    Attributes:
        pivots: The most pivots. The default is far more than any problem has been seen to need,
            and with two actions it tries the closed form first.
    """

    pivots: int | None = static(None)

    def __post_init__(self) -> None:
        if self.pivots is not None:
            object.__setattr__(self, "pivots", checks.whole_number("pivots", self.pivots))

    def improve(self, program: Program, best: Incumbent, effort: Effort) -> Incumbent:
        if self.pivots is None and _is_knapsack(program):
            best = Knapsack().improve(program, best, effort)
        elif effort.is_warm:
            best = best.offered(program, *effort.start, effort.wanted)
        return _to_vertex(program, best, effort, self.pivots)


@pytree
class Knapsack:
    """The closed form for two actions, alone. It compiles at once, and seldom leaves a gap."""

    def improve(self, program: Program, best: Incumbent, effort: Effort) -> Incumbent:
        return best.offered(program, *knapsack.filled(program), effort.wanted)


@pytree
class ExactLP:
    """HiGHS, through a host callback. It is slow, and serves to check the others."""

    def improve(self, program: Program, best: Incumbent, effort: Effort) -> Incumbent:
        return polish(program, best, effort.wanted, highs.solved, effort.retries)


def _stepped(
    program: Program, best: Incumbent, effort: Effort, steps: int, is_final: Bool[Array, " B"]
) -> Incumbent:
    """On uneven scales, a few steps can lead far from a good start, which is then kept."""
    best = primal_dual.descend(program, best, effort.start, effort.wanted, steps)
    if effort.is_warm and not isinstance(program, primal_dual.Smoothed):
        return best.keeping(program, effort.start.scheme, is_final)
    return best


def _cells(program: Program) -> int:
    return math.prod(tableau_shape(*program.obedience.shape[:3]))


def _is_knapsack(program: Program) -> bool:
    _, columns, constraints = program.obedience.shape[:3]
    return constraints == 1 < columns and _cells(program) <= _LARGEST_TABLEAU


def _steps_pay(program: Program) -> bool:
    """Pivoting takes about a step for each outcome, and a few prices are quick to find."""
    outcomes, actions, constraints = program.obedience.shape[:3]
    is_large = _cells(program) >= _STEPS_PAY_FROM or outcomes >= 4 * actions * constraints + 4
    return (
        is_large
        and _cells(program) <= _LARGEST_TABLEAU
        and not is_wide(outcomes, actions, constraints)
    )


def _to_vertex(
    program: Program, best: Incumbent, effort: Effort, most_pivots: int | None = None
) -> Incumbent:
    if _cells(program) > _LARGEST_TABLEAU:
        return polish(program, best, effort.wanted, highs.solved, effort.retries)
    method = functools.partial(simplex.pivoted, most_pivots=most_pivots)
    return polish(program, best, effort.wanted, method, effort.retries and most_pivots is None)


def smoothing_of(solver: Solver) -> ArrayLike | None:
    smoothing = solver.smoothing if isinstance(solver, ProjectedGradient) else 0
    return None if is_plain_zero(smoothing) else smoothing


def is_exact(solver: Solver) -> bool:
    """Whether it is one of ours that ends on a vertex."""
    if not isinstance(solver, ProjectedGradient):
        return is_ours(type(solver))
    return solver.polish and smoothing_of(solver) is None


def require_solver(solver: object) -> None:
    if not isinstance(solver, Solver) or isinstance(solver, type):
        raise TypeError(
            f"solver is {solver!r}, but it must be ProjectedGradient(), Pivoting(), ExactLP() or "
            "an object with improve(program, best, effort)."
        )
    if not is_node(solver):
        raise TypeError(f"The solver {type(solver).__name__} must be a pytree. Add @mp.pytree.")
