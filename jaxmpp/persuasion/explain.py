"""A scheme's posteriors, responses and values, and a problem's constants of regularity."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxmpp.core import checks
from jaxmpp.core.compiling import jit
from jaxmpp.core.labels import Alignment
from jaxmpp.core.numerics import matmul, or_one
from jaxmpp.persuasion import responses
from jaxmpp.persuasion.inputs import checked_tables
from jaxmpp.persuasion.obedience import advantages, best_actions
from jaxmpp.persuasion.payoffs import centred, ruled_out
from jaxmpp.persuasion.population import Types, each_type, messages


class Explanation(NamedTuple):
    """A scheme's consequences with a receiver who best-responds, in the units of the payoffs.

    Attributes:
        signal_probabilities: How often each signal is sent.
        posteriors: The receiver's belief after each signal, or the prior if it is never sent.
        obeyed: Whether he follows each recommendation. None if the signals recommend nothing.
        response: The action that he takes on each signal. With `Types`, this and `obeyed` have a
            column for each type.
        sender_value: The sender's expected payoff.
        receiver_value: The receiver's, averaged over the types.
        full_information: Her payoff if she revealed the outcome, with ties going her way.
        no_information: Her payoff if she said nothing, with ties going her way.
    """

    signal_probabilities: Float[Array, "... M"]
    posteriors: Float[Array, "... M W"]
    obeyed: Bool[Array, "..."] | None
    response: Int[Array, "..."]
    sender_value: Float[Array, "..."]
    receiver_value: Float[Array, "..."]
    full_information: Float[Array, "..."]
    no_information: Float[Array, "..."]


class Regularity(NamedTuple):
    """Each action beats all others by `lead` on outcomes of at least this `mass`: `(p₀, D)`."""

    mass: Float[Array, "..."]
    lead: Float[Array, "..."]


def _best_response(joint: responses.Joint, receiver: Array, sender: Array) -> Int[Array, " M"]:
    """The receiver's best action on each signal, with ties broken in the sender's favour."""
    options = responses.best_responses(joint, receiver)
    return responses.senders_choice(options, -responses.losses(joint, sender)).astype(jnp.int32)


def value_at_belief(
    belief: Float[Array, " W"], receiver: Float[Array, "W A"], sender: Float[Array, "W A"]
) -> Float[Array, ""]:
    """The sender's payoff when the receiver acts on this belief, with ties going her way."""
    return matmul(belief, sender)[_best_response(belief[:, None], receiver, sender)[0]]


def explain(
    prior: Any, receiver: Any, sender: Any, scheme: Any, available: Any = None
) -> Explanation:
    """Posteriors, responses and both sides' values under any scheme `[W, M]`.

    With a column for each action, or for each message to `Types`, the signals are
    recommendations, which he follows in a tie. Otherwise ties go her way.
    """
    align = Alignment()
    prior, receiver, sender, available = checked_tables(prior, receiver, sender, available, align)
    payoffs = each_type(receiver)
    shares = receiver.shares if isinstance(receiver, Types) else None
    columns = set(getattr(scheme, "columns", ()))
    are_actions = shares is None and bool(columns & set(align.labels.get("actions", ())))
    are_actions &= len(columns) == sender.shape[1]
    scheme = align("scheme", scheme, "outcomes", "actions" if are_actions else None)
    scheme = checks.distributions("scheme", scheme, outcomes=len(prior), signals=None)
    incentives = centred(payoffs, available), centred(sender, available)
    return _explain(prior, shares, (payoffs, sender), incentives, scheme, available)


@jit
def _explain(
    prior: Array,
    shares: Array | None,
    payoffs: tuple[Array, Array],
    incentives: tuple[Array, Array],
    scheme: Array,
    available: Array | None,
) -> Explanation:
    (receivers, sender), (his, hers) = payoffs, incentives
    joint = prior[:, None] * scheme
    signals = joint.sum(0)
    told = messages(len(receivers), sender.shape[1])

    def of_type(receiver: Array, his: Array, told: Array) -> tuple[tuple, tuple]:
        his = his if available is None else ruled_out(his, available)
        if len(told) == len(signals):
            obeyed = responses.obeys(joint, his, his[:, told])
            response = jnp.where(obeyed, told, responses.favourite(joint, his))
        else:
            obeyed, response = None, _best_response(joint, his, hers)
        informed = jnp.take_along_axis(sender, best_actions(his, hers)[:, None], 1)[:, 0]
        uninformed = sender[:, _best_response(prior[:, None], his, hers)[0]]
        values = [(joint * table[:, response]).sum() for table in (sender, receiver)]
        return (obeyed, response), (*values, matmul(prior, informed), matmul(prior, uninformed))

    conduct, values = jax.vmap(of_type)(receivers, his, jnp.asarray(told.T))
    return Explanation(
        signals,
        jnp.where(signals > 0, joint / or_one(signals), prior[:, None]).T,
        *jax.tree.map(lambda x: x[0] if shares is None else x.T, conduct),
        *(x[0] if shares is None else matmul(shares, x) for x in values),
    )


def regularity(prior: Any, receiver: Any, lead: ArrayLike | None = None) -> Regularity:
    """The constants `(p₀, D)` with the largest product, or the largest `p₀` for a given `D`.

    `D` is in the receiver's units. Both are 0 if some action is never strictly best. Robustness
    to an L1 radius `ε` costs at most `ε / (p₀ D)` of her range, with `D` as a share of his.
    """
    if isinstance(receiver, Types):
        raise TypeError("regularity takes one receiver's payoffs. Call it for each type.")
    prior, receiver, *_ = checked_tables(prior, receiver, receiver)
    leads = advantages(jnp.asarray(centred(receiver))).min(2)
    candidates = leads.max(1) if lead is None else jnp.asarray([lead], leads.dtype)
    is_clear = (leads >= candidates[:, None, None]) & (leads > 0)
    masses = (prior[:, None] * is_clear).sum(1).min(1)
    best = jnp.argmax(masses * candidates)
    return Regularity(masses[best], jnp.where(masses[best] > 0, candidates[best], 0))
