"""Running a traced program, with its loops, on a batch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jaxmpp.core.workarounds.lanes.boundary import suits_lanes
from jaxmpp.core.workarounds.lanes.rules import Lanes, Value
from jaxmpp.core.workarounds.lanes.variation import (
    Flags,
    Loop,
    is_our_call,
    varying_in_any,
    varying_results,
)

_FEWEST_LANES = 8  # a narrower batch leaves most of a vector empty


def map_in_lanes(function: Callable[[Any], Any], batch: Any, reads: Any) -> Any:
    """As `jax.vmap(function)(batch)`. `reads` is as for `in_lanes`."""
    return in_lanes(lambda _, own: (None, function(own)), reads)(None, batch)[1]


def in_lanes(function: Callable[[Any, Any], tuple[Any, Any]], reads: Any) -> Callable:
    """As `jax.vmap(function, (None, 0), (None, 0))`, for `(shared, own) -> (shared, own)`.

    `function` is ours, and `reads` are the pytrees through which it may reach a user's code.
    """

    def mapped(shared: Any, batch: Any) -> tuple[Any, Any]:
        common, own = jax.tree.leaves(shared), jax.tree.leaves(batch)
        if len(own[0]) < _FEWEST_LANES or not suits_lanes(reads):
            return jax.vmap(function, (None, 0), (None, 0))(shared, batch)
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), batch)
        program, results = jax.make_jaxpr(function, return_shape=True)(shared, one)
        values = [Value(x, False) for x in common]
        values += [Value(jnp.moveaxis(x, 0, -1), True) for x in own]
        lanes, count = Lanes(len(own[0])), len(jax.tree.leaves(results[0]))
        found = _run(lanes, program, values)
        assert not any(x.varies for x in found[:count]), "A shared result varies within the batch."
        leaves = [x.array for x in found[:count]]
        leaves += [jnp.moveaxis(lanes.spread(x), -1, 0) for x in found[count:]]
        return jax.tree.unflatten(jax.tree.structure(results), leaves)

    return mapped


def _run(lanes: Lanes, closed: ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
    program = closed.jaxpr
    known = dict(zip(program.invars, arguments, strict=True))
    known |= {x: Value(c, False) for x, c in zip(program.constvars, closed.consts, strict=True)}

    def read(atoms: Sequence) -> list[Value]:
        return [Value(x.val, False) if isinstance(x, Literal) else known[x] for x in atoms]

    for equation in program.eqns:
        with equation.ctx.manager:
            results = _apply(lanes, equation, read(equation.invars))
        known |= zip(equation.outvars, results, strict=True)
    return read(program.outvars)


def _apply(lanes: Lanes, equation: JaxprEqn, xs: list[Value]) -> list[Value]:
    name, params = equation.primitive.name, equation.params

    def bind(*arrays: Any, **changes: Any) -> list:
        found = equation.primitive.bind(
            *arrays, **equation.primitive.get_bind_params(params | changes)
        )
        return found if equation.primitive.multiple_results else [found]

    if is_our_call(equation):
        return _run(lanes, params["jaxpr"], xs)
    if not any(x.varies for x in xs):
        return [Value(x, False) for x in bind(*(x.array for x in xs))]
    if name == "anywhere":
        return [Value(bind(xs[0].array.any())[0], False)]
    if name in ("scan", "while") and (loop := Loop.of(equation, [x.varies for x in xs])):
        return _scan(lanes, loop, params, xs) if name == "scan" else _while(lanes, loop, params, xs)
    if name == "cond" and not xs[0].varies:
        return _cond(lanes, params["branches"], xs)
    shape = equation.outvars[0].aval.shape if equation.outvars else ()  # type: ignore[attr-defined]
    found = lanes.apply(name, params, bind, xs, shape)
    if found is None:
        axes = [-1 if x.varies else None for x in xs]
        found = jax.vmap(bind, axes, -1)(*(x.array for x in xs))
    return [Value(x, True) for x in found]


def _carried(lanes: Lanes, values: Sequence[Value], flags: Flags) -> list:
    return [lanes.spread(x) if flag else x.array for x, flag in zip(values, flags, strict=True)]


def _scan(lanes: Lanes, loop: Loop, p: dict, xs: list[Value]) -> list[Value]:
    end = loop.first + len(loop.carried)
    fixed, start, rows = xs[: loop.first], xs[loop.first : end], xs[end:]
    results = varying_results(p["jaxpr"], loop.arguments)

    def body(carry: list, row: list) -> tuple[list, list]:
        found = _run(lanes, p["jaxpr"], fixed + _values(carry + row, loop.arguments[loop.first :]))
        arrays = _carried(lanes, found, [*loop.carried, *results[len(carry) :]])
        return arrays[: len(carry)], arrays[len(carry) :]

    options = {name: p[name] for name in ("length", "reverse")} | {"unroll": p["unroll"] or True}
    carry, stacks = lax.scan(
        body, _carried(lanes, start, loop.carried), [x.array for x in rows], **options
    )
    return _values(carry + stacks, [*loop.carried, *results[len(carry) :]])


def _while(lanes: Lanes, loop: Loop, p: dict, xs: list[Value]) -> list[Value]:
    of_test, of_body = xs[: p["cond_nconsts"]], xs[p["cond_nconsts"] : loop.first]

    def test(carry: list) -> Any:
        return _run(lanes, p["cond_jaxpr"], of_test + _values(carry, loop.carried))[0].array

    def body(carry: list) -> list:
        found = _run(lanes, p["body_jaxpr"], of_body + _values(carry, loop.carried))
        return _carried(lanes, found, loop.carried)

    start = _carried(lanes, xs[loop.first :], loop.carried)
    return _values(lax.while_loop(test, body, start), loop.carried)


def _cond(lanes: Lanes, branches: Sequence, xs: list[Value]) -> list[Value]:
    given = [x.varies for x in xs[1:]]
    results = varying_in_any(branches, given)

    def branch(program: ClosedJaxpr, arrays: list) -> list:
        return _carried(lanes, _run(lanes, program, _values(arrays, given)), results)

    functions = [functools.partial(branch, program) for program in branches]
    return _values(lax.switch(xs[0].array, functions, [x.array for x in xs[1:]]), results)


def _values(arrays: Sequence, flags: Flags) -> list[Value]:
    return [Value(*pair) for pair in zip(arrays, flags, strict=True)]
