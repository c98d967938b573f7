"""A scaled program solved by SciPy's HiGHS, on the host. Arrays have a last batch axis."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmpp.persuasion.program import PerConstraint, Scheme
from jaxmpp.solvers.scaling import Scaled

# HiGHS's tolerances are absolute, and these are the tightest that it accepts.
_TOLERANCE = 1e-10
_OPTIONS = {"primal_feasibility_tolerance": _TOLERANCE, "dual_feasibility_tolerance": _TOLERANCE}
_ROW_SCALE = 1e3  # it drops coefficients below 1e-9, and refuses those above 1e15
_FEW_COEFFICIENTS = 2**12  # up to here, one call with every constraint is the quickest


def solved(
    scaled: Scaled, prices: PerConstraint, wanted: Bool[Array, " B"], threshold: Float[Array, ""]
) -> tuple[Scheme, PerConstraint, Int[Array, " B"]]:
    """As `simplex.pivoted`, though HiGHS takes no start and chooses its own pivots."""
    _require_cpu()
    program, most = scaled.program, scaled.most
    # A huge help can make HiGHS give up. A retry counts less of it, which errs on the safe side.
    weights = jnp.minimum(scaled.weights * most[:, :, None], jnp.where(threshold == 1, 1e11, 1e5))
    tables = (most, program.mass[:, None] * program.gain * most, weights)
    # Numbers cross as bytes. The callback's thread may lack x64 mode, and would then round them.
    tables, like = jax.tree.map(
        lambda x: jax.lax.bitcast_convert_type(x, np.uint8), (tables, (most, prices))
    )
    counts = jax.ShapeDtypeStruct(wanted.shape, np.int32)
    *found, pivots = jax.pure_callback(
        _solve_batch, (*like, counts), wanted, *tables, vmap_method="sequential"
    )
    scheme, prices = (jax.lax.bitcast_convert_type(x, most.dtype) for x in found)
    return scheme, prices / scaled.harm, pivots


def _require_cpu() -> None:
    """JAX puts a callback's arguments on a CPU device, and without one fails only as it runs."""
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError:
        platforms = jax.config.values["jax_platforms"]
        raise ValueError(
            "HiGHS, which solves for ExactLP and for large problems, needs JAX's CPU device. "
            f"Set JAX_PLATFORMS={platforms},cpu before JAX starts."
        ) from None


def _solve_batch(wanted: Array, *tables: Array) -> tuple[np.ndarray, ...]:
    most, gain, weights = (np.ascontiguousarray(x).view(f"f{x.shape[-1]}")[..., 0] for x in tables)
    scheme, prices = np.zeros_like(gain), np.zeros_like(weights[0])
    pivots = np.zeros(len(wanted), np.int32)
    for i in np.flatnonzero(np.asarray(wanted)):
        own = (x[..., i].astype(float) for x in (most, gain, weights))
        scheme[..., i], prices[..., i], pivots[i] = _solve(*own)
    return scheme[..., None].view(np.uint8), prices[..., None].view(np.uint8), pivots


def _solve(
    most: Float[np.ndarray, "W A"],
    gain: Float[np.ndarray, "W A"],
    weights: Float[np.ndarray, "W A C"],
) -> tuple:
    """With many actions few constraints bind, so they are added as they are broken."""
    from scipy import optimize, sparse  # slow to import, and seldom needed

    outcomes, actions, _ = weights.shape
    weights = _ROW_SCALE * weights
    entries = np.arange(gain.size).reshape(gain.shape)
    sums = sparse.coo_array((most.ravel(), (entries.ravel() // actions, entries.ravel())))
    is_listed = np.full(weights.shape[1:], weights.size <= _FEW_COEFFICIENTS)
    pivots = 0
    while True:
        action, constraint = np.nonzero(is_listed)
        places = (np.tile(np.arange(len(action)), outcomes), entries[:, action].ravel())
        rows = sparse.coo_array(
            (-weights[:, action, constraint].ravel(), places), (len(action), gain.size)
        )
        result = optimize.linprog(
            -gain.ravel(), rows, np.zeros(len(action)), sums, np.ones(outcomes), options=_OPTIONS
        )
        pivots += result.nit
        if not result.success:
            return 0, 0, pivots  # repaired to full revelation, with a gap that shows the failure
        levels = result.x.reshape(gain.shape)
        slack = np.where(is_listed, 0, np.einsum("wa,wac->ac", levels, weights))
        if slack.min() >= -_TOLERANCE:
            prices = np.zeros_like(slack)
            prices[is_listed] = -_ROW_SCALE * result.ineqlin.marginals
            return most * levels, prices, pivots
        is_listed |= (slack < -_TOLERANCE) & (slack.argsort(1).argsort(1) < 4)
