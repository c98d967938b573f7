"""Whether an arbitrarily small error in the prior can make an action unpersuasive."""

import numpy as np
from jaxtyping import Bool, Float

_MOST_COEFFICIENTS = 10**6
_EDGE = 1e-6


def has_knife_edge(
    receiver: Float[np.ndarray, "n W A"], is_possible: Bool[np.ndarray, "n W"]
) -> bool | None:
    """Whether, in any of these problems, an action is best only where beliefs balance exactly.

    No robust scheme can recommend it, so a learner's regret is linear if the optimum does. One
    that is strictly best at some mixed belief is harmless, though the paper's regularity excludes
    it too. None means that there are too many cases to tell quickly.
    """
    is_top = (receiver == receiver.max(2, keepdims=True)) & is_possible[..., None]
    problem, action = np.nonzero(~is_top.any(1))
    if problem.size * receiver[0].size > _MOST_COEFFICIENTS:
        return None
    leads = receiver[problem, :, action, None].astype(float) - receiver[problem]
    leads = np.where(is_possible[problem, :, None], leads, np.nan)
    leads = leads[~(np.nanmax(leads, 1) < 0).any(1)]  # without those that one rival always beats
    return len(leads) > 0 and bool((abs(_best_leads(leads)) <= _EDGE).any())


def _best_leads(leads: Float[np.ndarray, "n W A"]) -> Float[np.ndarray, " n"]:
    """The most by which each action can beat all its rivals at one belief, in their own scales."""
    from scipy import optimize, sparse  # slow to import, and seldom needed

    count, outcomes, actions = leads.shape
    is_possible, scales = ~np.isnan(leads[..., 0]), np.nanmax(abs(leads), 1, keepdims=True)
    leads = np.nan_to_num(np.where(scales > 0, leads / np.where(scales > 0, scales, 1), 1))
    # Each case has a belief, and then the lead that it guarantees.
    is_lead = np.arange(outcomes + 1) == outcomes
    highest = np.where(np.pad(is_possible, ((0, 0), (0, 1)), constant_values=True), 1.0, 0)
    found = optimize.linprog(
        np.tile(-1.0 * is_lead, count),
        A_ub=sparse.block_diag([sparse.coo_array(np.c_[-x.T, np.ones(actions)]) for x in leads]),
        b_ub=np.zeros(count * actions),
        A_eq=sparse.kron(sparse.eye(count), [1.0 * ~is_lead]),
        b_eq=np.ones(count),
        bounds=np.c_[np.tile(-1.0 * is_lead, count), highest.ravel()],
    )
    return found.x.reshape(count, -1)[:, -1]
