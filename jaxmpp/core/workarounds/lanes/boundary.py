"""Keeping a user's code out of the lanes.

A function that is held through `as_pytree` is traced as one call, which goes whole to `jax.vmap`.
Any other code of a user's, such as a learner, sends the whole program there.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.tree_util import Partial

from jaxmpp.core.tracing import is_in_jit
from jaxmpp.core.user_code import has_user_code
from jaxmpp.core.workarounds.switch import target

USER_CALL = "user_function"  # the name of such a call in a trace


def as_pytree(function: Callable) -> Partial:
    """The arrays bound by a `Partial` are leaves, so instances that differ in them compile once."""
    held = function if isinstance(function, Partial) else Partial(function)
    return Partial(_as_one_call, held) if has_user_code(held, _is_one_call) else held


def suits_lanes(tree: Any) -> bool:
    """Whether a program that is made from these pytrees may be batched in lanes."""
    return target() != "off" and not has_user_code(tree, _is_one_call)


def _as_one_call(function: Partial, *arguments: Any, **keywords: Any) -> Any:
    def user_function() -> Any:
        return function(*arguments, **keywords)

    return jax.jit(user_function)() if is_in_jit() else user_function()


def _is_one_call(node: Any) -> bool:
    return isinstance(node, Partial) and node.func is _as_one_call
