"""Drawing an index by its weight.

Each weight gets its own share of the 2³² draws, in whole numbers. A running sum of floats would
lose a rare weight that follows a common one.
"""

import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from jaxmpp.core.numerics import first_largest, or_one, positions, total
from jaxmpp.core.randomness import Draw
from jaxmpp.core.workarounds.chains import LONGEST_CHAIN
from jaxmpp.core.workarounds.fusion import materialize
from jaxmpp.core.workarounds.indexing import entry

Weights = Float[Array, "... n"]
Ends = UInt32[Array, "... n"]
_LAST = 2**32 - 1
_GROUP = 8


def _count(weight: Array, whole: Array) -> Array:
    return jnp.minimum(weight / or_one(whole) * 2.0**32 + 0.5, 2.0**32 - 256).astype(jnp.uint32)


def _counts(weights: Weights) -> UInt32[Array, "... n"]:
    """The draws that select each index. The largest weight takes what rounding leaves over."""
    weights = jnp.maximum(weights, 0)
    counts = _count(weights, total(weights, -1)[..., None])
    spare = jnp.uint32(_LAST) - counts.sum(-1, jnp.uint32, keepdims=True)
    is_largest = positions(weights, -1) == first_largest(weights, -1)[..., None]
    return counts + jnp.where(is_largest, spare, 0)


def _short_counts(weights: list[Array]) -> list[Array]:
    """As `_counts`, for separate entries, whose reads then fuse with their use."""
    weights = [jnp.maximum(weight, 0) for weight in weights]
    whole, tops = sum(weights[1:], weights[0]), list(itertools.accumulate(weights, jnp.maximum))
    counts = [_count(weight, whole) for weight in weights]
    spare = jnp.uint32(_LAST) - sum(counts[1:], counts[0])
    shares = [jnp.uint32(0), *(jnp.where(top == tops[-1], spare, 0) for top in tops)]
    return [count + b - a for count, (a, b) in zip(counts, itertools.pairwise(shares), strict=True)]


def prepared(table: Weights) -> Ends:
    """A table whose rows `pick` draws from faster, with the same results."""
    return jnp.cumsum(_counts(table), -1, jnp.uint32)


def pick(table: Weights | Ends, row: tuple, draw: Draw) -> Int[Array, ""]:
    """An index along the last axis of `table[row]`. One without weight is never selected."""
    length, draw = table.shape[-1], jnp.minimum(draw, jnp.uint32(_LAST - 1))
    if table.dtype == jnp.uint32:
        return _search(table, row, draw)
    if length > LONGEST_CHAIN:
        return _locate(_counts(table[row]), draw)[0]
    return _locate(_short_counts([entry(table, (*row, i)) for i in range(length)]), draw)[0]


def coin(heads: Array, tails: Array, draw: Draw) -> Array:
    """Whether a coin with these weights shows heads."""
    return jnp.minimum(draw, jnp.uint32(_LAST - 1)) < _short_counts([heads, tails])[0]


def _passed(ends: list[Array], draw: Draw) -> Int[Array, ""]:
    none = jnp.zeros(draw.shape, jnp.int32)
    return materialize(sum(((end <= draw).astype(jnp.int32) for end in ends), none))


def _search(ends: Ends, row: tuple, draw: Draw) -> Int[Array, ""]:
    """Narrow the range by a factor of `_GROUP` at a time."""
    last, index, strides = ends.shape[-1] - 1, jnp.int32(0), [1]
    while strides[0] * _GROUP <= last:
        strides.insert(0, strides[0] * _GROUP)
    for stride in strides:
        places = (index + i - 1 for i in range(stride, min(stride * _GROUP, last + 1), stride))
        seen = [entry(ends, (*row, jnp.minimum(place, last))) for place in places]
        index += stride * _passed(seen, draw)
    return index


def _locate(counts: Array | list[Array], draw: Draw) -> tuple[Array, Draw]:
    """The index, and how far into its count the draw falls."""
    if (length := len(counts)) > LONGEST_CHAIN:  # a group and then its member, as cumsum is slow
        padded = jnp.pad(jnp.asarray(counts), (0, -length % _GROUP))
        totals = sum(jax.lax.slice(padded, [i], padded.shape, [_GROUP]) for i in range(_GROUP))
        group, draw = _locate(jnp.asarray(totals), draw)
        member, draw = _locate([entry(padded, (group * _GROUP + i,)) for i in range(_GROUP)], draw)
        return group * _GROUP + member, draw
    ends = list(itertools.accumulate(counts[i] for i in range(length - 1)))
    start = jnp.zeros_like(draw)
    for end in ends:
        start = jnp.where(end <= draw, end, start)
    return _passed(ends, draw), draw - start
