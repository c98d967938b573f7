"""Tracing a user's code as it is now.

JAX keeps a function's trace for as long as its arguments' types stay the same, so it misses an edit
to anything that the function refers to.
"""

import contextlib
import gc
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Primitive
from jax.interpreters import mlir

# Part of the key of every cache in JAX, so a new value also passes by users' own `jax.jit`.
_edition = jax.make_user_context(0)
_editions = itertools.count(1)

# Inside a `jit`, even an operation on nothing gives a tracer. Outside, this one compiles nothing.
_probe = Primitive("probe")
_probe.def_impl(lambda: np.False_)
_probe.def_abstract_eval(lambda: jax.core.ShapedArray((), bool))
mlir.register_lowering(_probe, mlir.lower_fun(lambda: np.False_, multiple_results=False))


def is_in_jit() -> bool:
    """Whether operations are being recorded in a program, and not run at once."""
    return isinstance(_probe.bind(), jax.core.Tracer)


def fresh_traces() -> contextlib.AbstractContextManager:
    """A context in which JAX reuses no earlier trace."""
    return _edition(next(_editions))


def kept_traces() -> contextlib.AbstractContextManager:
    """Undoes `fresh_traces`, for a call of our own code."""
    return _edition(0)


def are_traces_fresh() -> bool:
    return _edition.value != 0


def traced(function: Callable, *arguments: Any) -> tuple[ClosedJaxpr, Any]:
    """The function's program, with copies of its constants, and the shapes of its results."""
    with collecting_later():
        program, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
        return _with_copied_constants(program), results


def _with_copied_constants(program: ClosedJaxpr) -> ClosedJaxpr:
    """A kept trace must not change when a user edits a NumPy array in place. Nor may it hold JAX's
    float32 copy of that array, which JAX would go on using for as long as the copy lives."""
    copies: dict[int, Any] = {}

    def copied(x: Any) -> Any:
        if type(x) is tuple:
            parts = tuple(map(copied, x))
            return x if all(a is b for a, b in zip(x, parts, strict=True)) else parts
        if not isinstance(x, ClosedJaxpr):
            return x.copy() if isinstance(x, np.ndarray) else x
        if id(x) not in copies:
            before = tuple(x.consts), tuple(tuple(step.params.values()) for step in x.eqns)
            constants, settings = after = copied(before)
            copies[id(x)] = x
            if after is not before:
                steps = [
                    step.replace(params=dict(zip(step.params, values, strict=True)))
                    for step, values in zip(x.eqns, settings, strict=True)
                ]
                copies[id(x)] = ClosedJaxpr(x.jaxpr.replace(eqns=steps), constants)
        return copies[id(x)]

    return copied(program)


@contextlib.contextmanager
def collecting_later() -> Iterator[None]:
    """Tracing makes many objects and little garbage, and Python would keep looking for some."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
