"""Checks of users' input. Shapes are always checked, and values wherever they are known."""

import numbers
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

SUM_TOLERANCE = 1.5e-3  # lets 0.333 stand for a third


def is_traced(x: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(x))


def library_for(arrays: Any) -> Any:
    """NumPy where it can, for its float64 and since it compiles nothing."""
    return jnp if is_traced(arrays) else np


def numeric(name: str, x: Any) -> Any:
    """`x` as a float64 NumPy array, or as a float array if it is being traced."""
    if is_traced(x):
        x = jnp.asarray(x)
        return x.astype(jnp.result_type(x.dtype, float, jnp.float32))
    try:
        return np.asarray(x, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers ({error}).") from None


def require(name: str, values: Any, is_good: Any, mend: str) -> None:
    """Raise an error that names the first entry of `values` that is not good."""
    if is_traced(is_good) or np.all(is_good):
        return
    index = tuple(int(i) for i in np.argwhere(~np.asarray(is_good))[0])
    where = str(list(index)) if index else ""
    raise ValueError(f"{name}{where} is {np.asarray(values)[index]:.6g}, but {mend}.")


def shaped(name: str, x: Any, **axes: int | None) -> Any:
    """`x` as finite numbers with these axes. An axis given as None may have any length but 0."""
    x = numeric(name, x)
    sizes = list(axes.values())
    if x.ndim != len(sizes) or not x.size or any(
        wanted not in (None, found) for wanted, found in zip(sizes, x.shape, strict=True)
    ):  # fmt: skip
        layout = ", ".join(f"{size or 'any'} {axis}" for axis, size in axes.items())
        wanted = f"[{layout}]" if axes else "a single number"
        raise ValueError(f"{name} has shape {list(x.shape)}, but it must be {wanted}.")
    if not is_traced(x):
        require(name, x, np.isfinite(x), "it must be a finite number")
    return x


def payoffs(name: str, x: Any, **axes: int | None) -> Any:
    """`shaped`, for a table in which an infinity is most likely meant to forbid an action."""
    x = numeric(name, x)
    if not is_traced(x):
        mend = "a payoff must be finite. To forbid an action, use available= instead"
        require(name, x, ~np.isinf(x), mend)
    return shaped(name, x, **axes)


def require_distributions(name: str, x: Any) -> None:
    """Check that the last axis of `x` holds probabilities."""
    if not is_traced(x):
        require(name, x, x >= -1e-7, "a probability cannot be negative")
        sums = x.sum(-1)
        require(f"The sum of {name}", sums, abs(sums - 1) <= SUM_TOLERANCE, "it must be 1")


def distributions(name: str, x: Any, **axes: int | None) -> Any:
    """`shaped`, with rows of probabilities that are rescaled to sum to exactly 1."""
    x = shaped(name, x, **axes)
    require_distributions(name, x)
    return x if is_traced(x) else x.clip(0) / x.clip(0).sum(-1, keepdims=True)


def require_between(name: str, x: Any, low: float, high: float = np.inf) -> None:
    """Check a numeric setting, or a batch of them. None passes, as JAX's `in_axes` uses it."""
    if x is not None and not is_traced(x):
        x = numeric(name, x)
        limits = f"at least {low:g}" if high == np.inf else f"between {low:g} and {high:g}"
        require(name, x, np.isfinite(x) & (x >= low) & (x <= high), f"it must be {limits}")


def whole_number(name: str, x: Any, low: int = 1, high: int = 2**31 - 2) -> int:
    """A count, which may be written like `1e5`."""
    if (
        isinstance(x, bool)
        or not isinstance(x, numbers.Real)
        or x % 1
        or not low <= float(x) <= high
    ):
        raise ValueError(f"{name} is {x!r}, but it must be a whole number from {low} to {high:,}.")
    return int(float(x))


def require_one_of(name: str, x: Any, choices: Collection[str]) -> None:
    if not isinstance(x, str) or x not in choices:
        raise ValueError(f"Unknown {name} {x!r}. Choose from: {', '.join(choices)}.")
