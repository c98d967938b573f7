"""Reductions over short axes. On a CPU, XLA gives a reduction a slow kernel of its own, but it
fuses a chain of slices into its neighbours."""

import functools
from collections.abc import Callable

from jax import lax
from jaxtyping import Array

from jaxmpp.core.workarounds.switch import target

LONGEST_CHAIN = 18  # past this length, a chain costs more to compile than it saves


def chain_pays(length: int) -> bool:
    return 0 < length <= LONGEST_CHAIN and target() == "cpu"


def reduced(pairwise: Callable, whole: Callable, x: Array, axis: int) -> Array:
    """`whole(x, axis=axis)`, where `pairwise` is the same operation on two arrays."""
    if not chain_pays(x.shape[axis]):
        return whole(x, axis=axis)
    slices = (lax.index_in_dim(x, i, axis % x.ndim, keepdims=False) for i in range(x.shape[axis]))
    return functools.reduce(pairwise, slices)
