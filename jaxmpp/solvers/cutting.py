"""Robustness to an L1 ball, by cutting planes. Arrays have a last batch axis.

Each round solves the program of the corners found so far, whose bound also holds for the ball.
It then adds, for each pair of actions, the corner at which that solution fares worst.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool

from jaxmpp.core.numerics import choose, positions, total
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.persuasion.problem import Problem
from jaxmpp.persuasion.program import PerConstraint, Program, Scheme, Terms, repair
from jaxmpp.persuasion.responses import holds
from jaxmpp.persuasion.robust import Cuts, L1Ball, ranked_above
from jaxmpp.solvers.incumbent import Incumbent, Point


class Round(NamedTuple):
    number: Array
    cuts: Cuts
    relaxed: Scheme  # optimal for the cuts, but perhaps not persuasive on the whole ball
    prices: PerConstraint
    best: Incumbent
    stalls: Array
    is_open: Bool[Array, " B"]


def empty_pool(advantages: tuple[int, ...], dtype: DTypeLike) -> Cuts:
    """At most `W` corners bind on an action. The other slots hold two rounds of newcomers."""
    outcomes, actions, rivals, *batch = advantages
    shape = (actions, outcomes + 2 * rivals, *batch)
    scores = jnp.zeros((outcomes, *shape), dtype)
    return Cuts(scores, jnp.full(shape, -1, jnp.int32), jnp.full(shape, jnp.inf, dtype))


def solve_on_ball(
    problem: Problem,
    normalised: Program,
    improve: Callable[[Program, Incumbent, Point, Bool[Array, " B"], Array], Incumbent],
    scheme: Scheme,
    prices: PerConstraint,
    cuts: Cuts,
) -> tuple[Incumbent, Cuts]:
    """The best scheme for the whole ball, with prices for the returned cuts."""
    ball = cast(L1Ball, problem.robust)
    advantage, _ = problem.scaled_advantages()

    def prepared(cuts: Cuts) -> Program:
        return replace(
            normalised, obedience=materialize(cuts.obedience(ball, problem.prior, advantage))
        )

    def ranking(scheme: Scheme) -> Array:
        # Unrecommended outcomes tie at zero. Ranking them by advantage makes a deeper cut.
        return materialize(jnp.maximum(scheme, 1e-20)[:, :, None] * advantage)

    def worst_terms(scheme: Scheme) -> Terms:
        # Do not multiply by the ranking itself: JAX 0.10 would overwrite it while still reading it.
        return materialize(
            ball.worst(problem.prior, ranking(scheme)) * scheme[:, :, None] * advantage
        )

    def next_round(last: Round) -> Round:
        scores = ranking(last.relaxed)
        terms = worst_terms(last.relaxed)
        is_violated = ~holds(8 * total(terms), total(jnp.abs(terms)))
        cuts, prices = _exchanged(last.cuts, last.prices, scores, is_violated)
        program = prepared(cuts)
        start = Incumbent.revealing(program).offered(program, last.relaxed, prices)
        start = start._replace(steps=last.best.steps, pivots=last.best.pivots)
        relaxed = improve(
            program, start, Point(start.scheme, start.prices), last.is_open, last.number > 0
        )
        safe = repair(program, relaxed.scheme, worst_terms)
        value = program.value(safe)
        primal = choose(value >= last.best.value, (safe, value), last.best[:2])
        bound = jnp.minimum(relaxed.bound, last.best.bound)
        best = Incumbent(*primal, relaxed.prices, bound, relaxed.steps, relaxed.pivots)
        # If the new cuts changed nothing, rounding has stalled it. It then starts over, twice.
        stalls = last.stalls + (relaxed.scheme == last.relaxed).all((0, 1))
        following = choose(
            stalls > last.stalls, (best.scheme, 0 * best.prices), (relaxed.scheme, best.prices)
        )
        found: tuple = (cuts, *following, best, stalls, best.is_open & (stalls < 3))
        return Round(last.number + 1, *choose(last.is_open, found, tuple(last[1:])))

    program = prepared(cuts)
    safe = repair(program, scheme, worst_terms)
    none = jnp.zeros_like(program.safe[0])
    best = Incumbent(safe, program.value(safe), prices, program.bound(prices), none, none)
    rounds = 8 * sum(scheme.shape[:2])
    last = jax.lax.while_loop(
        lambda last: (last.number < rounds) & last.is_open.any(),
        next_round,
        Round(jnp.int32(0), cuts, scheme, prices, best, none, best.is_open),
    )
    return last.best, last.cuts


def _exchanged(
    cuts: Cuts, prices: PerConstraint, scores: Array, is_violated: Array
) -> tuple[Cuts, PerConstraint]:
    """Put the violated corners in the slots that have long had no price."""
    idle = jnp.where(prices > 0, 0, cuts.idle + 1)
    expendable = jnp.where(prices > 0, -prices, idle).swapaxes(0, 1)
    rank = materialize(total(ranked_above(expendable).astype(prices.dtype))).swapaxes(0, 1)
    place = jnp.cumsum(is_violated.astype(prices.dtype), 1) - 1
    moves_in = is_violated[:, :, None] & (place[:, :, None] == rank[:, None])
    is_replaced = moves_in.any(1)
    newcomers = Cuts(
        scores=total(jnp.where(moves_in, scores[:, :, :, None], 0), 2),
        rival=total(jnp.where(moves_in, positions(moves_in, 1), 0), 1).astype(jnp.int32),
        idle=jnp.zeros_like(idle),
    )
    cuts = choose(is_replaced, newcomers, cuts._replace(idle=idle))
    # A full pool means that stale prices have piled up. A start from zero sheds them.
    return cuts, jnp.where((is_replaced & (prices > 0)).any((0, 1)), 0, prices)
