"""Steering XLA's fusion, of which a CPU wants less and a GPU more."""

import collections
import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir.dialects import stablehlo as hlo
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, ArrayLike, Bool, Float, Num, Shaped

from jaxmpp.core.workarounds.switch import target

Tree = TypeVar("Tree")
_MOST_UNROLLED = 6
_LARGE = 64  # a smaller array does not repay a kernel of its own


def materialize(x: Num[Array, "*shape"]) -> Num[Array, "*shape"]:
    """The identity, computed once and kept in memory.

    XLA on a CPU recomputes a cheap array inside each of its consumers, once for every element
    that they broadcast it to, and JAX 0.10 drops `optimization_barrier` before it fuses.
    """
    return _materialize.bind(x) if target() == "cpu" else x


def out_of_place(x: Num[Array, "*shape"]) -> Num[Array, "*shape"]:
    """The identity, for a loop's next carry. A CPU does not vectorise an update in place."""
    return materialize(x) if jnp.size(x) >= _LARGE else x


def as_table(flat: Float[Array, " cells"], shape: tuple[int, ...]) -> Float[Array, "..."]:
    """`flat.reshape(shape)`, computed while it is still flat.

    On a CPU, XLA would otherwise move its arithmetic into a later transposition, which is a scalar
    loop. It does not do that to an array that is read twice.
    """
    if target() != "cpu":
        return flat.reshape(shape)
    flat = materialize(flat)
    return (flat + 0 * flat[0]).reshape(shape)


def in_row_order(x: Shaped[Array, "*shape"]) -> Shaped[Array, "*shape"]:
    """The identity. A GPU would otherwise put off a transposition, and repeat it in each user."""
    return jax.lax.optimization_barrier(x.ravel()).reshape(x.shape)


def scan_steps(function: Callable, start: Any, rows: Any, reverse: bool = False) -> Any:
    """What `lax.scan` stacks. A GPU gets a short scan unrolled, and so launches fewer kernels."""
    steps = len(jax.tree.leaves(rows)[0])
    unroll = steps <= _MOST_UNROLLED and target() == "gpu"
    return jax.lax.scan(function, start, rows, reverse=reverse, unroll=unroll)[1]


def guarded_while(is_due: Callable, body: Callable, carry: Any) -> Any:
    """A `while_loop` that costs nothing if it does not run. XLA would hoist work out of it."""
    if target() == "off":
        return jax.lax.while_loop(is_due, body, carry)
    return jax.lax.cond(
        is_due(carry), functools.partial(jax.lax.while_loop, is_due, body), lambda x: x, carry
    )


def cond_if_any(is_due: Bool[ArrayLike, ""], function: Callable[[Tree], Tree], usual: Tree) -> Tree:
    """`function(usual)` if it is due. Unlike a `cond`, a batch skips it unless some member is."""

    def redo(usual: Tree) -> Tree:
        return jax.tree.map(functools.partial(jnp.where, is_due), function(usual), usual)

    if target() == "off":
        return jax.lax.cond(is_due, function, lambda usual: usual, usual)
    return jax.lax.cond(_anywhere.bind(is_due), redo, lambda usual: usual, usual)


def _divided_by_one(context: mlir.LoweringRuleContext, x: Any) -> list:
    """XLA never duplicates a division. It cannot see that this one is idle, and LLVM can.

    XLA also writes a result over an operand of its own shape. LLVM notices the overlap at run time,
    and takes a loop that is not vectorised. So the arrays of one shape take turns at four ranks.
    """
    given: Any = context.avals_in[0]
    turns = _turns.setdefault(context.module_context.module, collections.Counter())
    turns[given.shape] += 1
    shape = [1] * (1 + turns[given.shape] % 4) + list(given.shape)
    kept = hlo.reshape(mlir.ir.RankedTensorType.get(shape, x.type.element_type), x)
    ones = mlir.ir_constant(np.broadcast_to(np.ones((), given.dtype), shape))
    other = kept if given.dtype.kind == "f" else hlo.or_(kept, ones)
    never = hlo.compare(other, kept, hlo.ComparisonDirectionAttr.get("LT"))
    return [hlo.reshape(x.type, hlo.divide(kept, hlo.select(never, kept, ones)))]


_turns: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()  # by the module being lowered

_anywhere = Primitive("anywhere")  # whether a flag is set in any member of the batch
_anywhere.def_impl(lambda flag: flag)
_anywhere.def_abstract_eval(lambda flag: flag)
batching.primitive_batchers[_anywhere] = lambda flags, _: (_anywhere.bind(flags[0].any()), None)
mlir.register_lowering(_anywhere, lambda _, flag: [flag])

_materialize = Primitive("materialize")
_materialize.def_impl(lambda x: x)
_materialize.def_abstract_eval(lambda x: x)
ad.deflinear2(_materialize, lambda cotangent, _: [cotangent])
batching.defvectorized(_materialize)
mlir.register_lowering(_materialize, lambda _, x: [x])
mlir.register_lowering(_materialize, _divided_by_one, "cpu", cacheable=False)
