"""A receiver with two actions, whose program is a fractional knapsack. The last axis is a batch.

Each recommendation has one constraint, and as a rule only one of them binds. The program with that
one alone is solved in closed form. Like any candidate, the result is then repaired and certified.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmpp.core.numerics import first_largest, largest, or_one, positions, total
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.persuasion.program import Program
from jaxmpp.persuasion.robust import ranked_above
from jaxmpp.solvers.incumbent import Point


def filled(program: Program) -> Point:
    """The optimum under the one constraint that the sender's own choice breaks the most."""
    gain, obedience = program.gain, program.obedience[:, :, 0]
    own_choice = _best(program, gain)
    slack = materialize(program.slack(own_choice))[:, 0]
    is_binding = materialize((positions(slack) == first_largest(-slack)).astype(gain.dtype))

    def of_binding(table: Float[Array, "W A B"]) -> Float[Array, "W B"]:
        return materialize(total(table * is_binding, 1))

    otherwise = _best(program, jnp.where(is_binding > 0, -jnp.inf, gain))
    worth = of_binding(gain) - total(gain * otherwise, 1)
    share, price = _shares(program.mass, worth, of_binding(obedience), of_binding(own_choice) > 0)
    scheme = share[:, None] * is_binding + (1 - share[:, None]) * otherwise
    return Point(materialize(scheme), (price * is_binding)[:, None])


def _best(program: Program, gain: Float[Array, "W A B"]) -> Float[Array, "W A B"]:
    """One at each outcome's best action, which in a tie is the safe one."""
    is_top = gain == materialize(largest(gain, 1))[:, None]
    best = first_largest(jnp.where(is_top, 1 + program.revelation(), 0), 1)
    return materialize((positions(gain, 1) == best[:, None]).astype(gain.dtype))


def _shares(
    mass: Float[Array, "W B"], worth: Array, help_: Array, is_in: Array
) -> tuple[Float[Array, "W B"], Float[Array, " B"]]:
    """Take in outcomes that help, and drop those that harm, cheapest first, until it holds."""
    can_flip = jnp.where(is_in, help_ < 0, help_ > 0) & (mass > 0)
    cost = materialize(jnp.where(can_flip, jnp.abs(worth / or_one(help_)), jnp.inf))
    terms = mass * help_
    before, after = (materialize(jnp.where(x, terms, 0)) for x in (is_in, is_in != can_flip))

    # The slack from all the other outcomes, when each one's turn comes.
    others = jnp.where(ranked_above(-cost), after[:, None], before[:, None])
    slack = materialize(total(jnp.where(positions(others) == positions(others, 1), 0, others)))
    share = materialize(jnp.where(can_flip, jnp.clip(-slack / or_one(terms), 0, 1), is_in))
    return share, materialize(largest(jnp.where(can_flip & (slack + before < 0), cost, 0)))
