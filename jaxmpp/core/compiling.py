"""`jit` for the entry points. A user's code is traced at each call, and compiled once a trace."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import jaxpr_as_fun

from jaxmpp.core.checks import is_traced
from jaxmpp.core.fingerprint import Fingerprint
from jaxmpp.core.recent import Recent
from jaxmpp.core.sharding import auto_sharded, explicit_mesh, varying_as
from jaxmpp.core.tracing import are_traces_fresh, fresh_traces, is_in_jit, kept_traces, traced
from jaxmpp.core.user_code import holds_user_code
from jaxmpp.core.workarounds.options import compiler_options

Function = TypeVar("Function", bound=Callable)


def jit(
    function: Function,
    *,
    many_gathers: bool = False,
    is_tiny: Callable[[Any], bool] = lambda _: False,
    is_looped: bool = False,
) -> Function:
    """As `jax.jit`, but an edit to a user's code in the arguments takes effect at the next call.

    Args:
        function: One of ours. A user's code must reach it through its arguments.
        many_gathers: Spend longer compiling, for faster gathers.
        is_tiny: Whether a call with this first argument does too little to be worth optimising.
        is_looped: Users call it from a Python loop, where a trace would cost far more than a call.
            It is then traced once for each object that is its first argument.
    """
    nested, by_trace, by_object = jax.jit(function), Recent(32), Recent(32)
    signature = inspect.signature(function)

    @functools.cache
    def with_options(options: tuple) -> Callable:  # JAX allows options only at the top level
        return jax.jit(function, compiler_options=dict(options))

    def call_ours(arguments: tuple, is_nested: bool) -> Any:
        if is_nested:
            with kept_traces():
                return nested(*arguments)
        return with_options(compiler_options(many_gathers, is_tiny(arguments[0])))(*arguments)

    def compiled_now(arguments: tuple, is_nested: bool) -> Callable:
        """A function of the arguments' leaves, from a trace of the user's code as it is now."""
        with fresh_traces():
            program, results = traced(_new(function), *arguments)
        options = () if is_nested else compiler_options(many_gathers)

        def build() -> Callable:
            return jax.jit(_new(jaxpr_as_fun(program), function), compiler_options=dict(options))

        found = None if is_traced(program.consts) else Fingerprint(program)
        if not found or found.calls_python or (is_nested and found.has_own_derivatives):
            flat = build()
        else:
            flat = by_trace.get((found.digest, options), build)
        return lambda *leaves: jax.tree.unflatten(jax.tree.structure(results), flat(*leaves))

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if keywords:
            bound = signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments = bound.args
        leaves, structure = jax.tree.flatten(arguments)
        if mesh := explicit_mesh(leaves):
            return auto_sharded(mesh, call, *arguments)
        if (marked := varying_as(leaves, leaves)) is not leaves:  # inside `shard_map`
            leaves, arguments = marked, jax.tree.unflatten(structure, marked)
        is_nested = is_in_jit() or is_traced(leaves)
        if not holds_user_code(leaves, structure):
            return call_ours(arguments, is_nested)
        if are_traces_fresh():  # the caller is being traced as it is now
            return jax.jit(_new(function))(*arguments)
        if is_in_jit() or not is_looped:
            return compiled_now(arguments, is_nested)(*leaves)
        # The entry holds on to the object, so that no other can get its id.
        key = id(arguments[0]), structure, tuple(map(jax.typeof, leaves)), is_nested
        _, kept = by_object.get(key, lambda: (arguments[0], compiled_now(arguments, is_nested)))
        return kept(*leaves)

    return call  # type: ignore[return-value]


def _new(function: Callable, named_as: Callable | None = None) -> Callable:
    """The same function as a new object. JAX drops its traces when that object goes."""

    def same(*arguments: Any) -> Any:
        return function(*arguments)

    same.__name__ = (named_as or function).__name__
    return same
