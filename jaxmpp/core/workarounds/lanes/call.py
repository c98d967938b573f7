"""A call that a user's own `jax.vmap` maps in lanes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jaxmpp.core.checks import is_traced
from jaxmpp.core.workarounds.lanes.boundary import suits_lanes
from jaxmpp.core.workarounds.lanes.walk import in_lanes


def preferring_lanes(function: Callable, *arguments: Any) -> Any:
    """`function(*arguments)`, for a function of ours."""
    if not suits_lanes(arguments):
        return function(*arguments)
    program, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
    leaves = jax.tree.leaves(arguments)
    # A primitive would hide effects, and the values that a user's code closes over.
    call = _plainly if program.effects or is_traced(program.consts) else _call.bind
    return jax.tree.unflatten(jax.tree.structure(results), call(*leaves, program=program))


def _plainly(*leaves: Any, program: ClosedJaxpr) -> list:
    return jaxpr_as_fun(program)(*leaves)


def _mapped(leaves: list, axes: list, program: ClosedJaxpr) -> tuple[list, list]:
    def one(shared: list, own: list) -> tuple[None, list]:
        given = (b if a is None else a for a, b in zip(shared, own, strict=True))
        return None, _plainly(*given, program=program)

    pairs = list(zip(leaves, axes, strict=True))
    shared = [x if axis is None else None for x, axis in pairs]
    own = [None if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    _, results = in_lanes(one, None)(shared, own)
    return results, [0] * len(results)


def _differentiated(leaves: list, tangents: list, program: ClosedJaxpr) -> tuple[list, list]:
    moving = {i: x for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)}

    def of_moving(moved: dict[int, Any]) -> list:
        return _plainly(*(moved.get(i, x) for i, x in enumerate(leaves)), program=program)

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))


_call = Primitive("preferring_lanes")
_call.multiple_results = True
_call.def_impl(_plainly)
_call.def_abstract_eval(lambda *_, program: program.out_avals)
batching.primitive_batchers[_call] = _mapped
ad.primitive_jvps[_call] = _differentiated
mlir.register_lowering(_call, mlir.lower_fun(_plainly))
