"""Telling a user's code from this package's own.

Our code never changes within a process, so its traces can be kept, and we may batch it in our own
way. A user's code is traced again at each call, and is batched by `jax.vmap`. Whatever is not
plainly ours counts as a user's, which is always safe.
"""

import functools
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial, PyTreeDef

from jaxmpp.core.pytree import pytree

_DATA = (jax.Array, np.ndarray, np.generic, int, float, str, type(None))
_CONTAINERS = (tuple, list, dict, type(None), Partial)


@pytree
class _Empty:
    """It has only the members that Python gives every such class."""

    __annotations__ = {}


def has_user_code(tree: Any, skip: Callable[[Any], bool] | None = None) -> bool:
    """Whether a pytree holds a class or a function that is not ours, outside the nodes to skip."""
    leaves, structure = jax.tree.flatten(tree, skip)
    return holds_user_code([x for x in leaves if not (skip and skip(x))], structure)


def holds_user_code(leaves: list, structure: PyTreeDef) -> bool:
    """The same, for a tree that has been flattened already."""
    others = [x for x in leaves if not isinstance(x, _DATA)]
    return not all(map(is_ours, (*_code_in(structure), *_code_among(others))))


def is_ours(code: object) -> bool:
    """Whether this is one of our functions, or a class with no code but ours."""
    if not isinstance(code, type):  # a closure could hold anything
        return isinstance(code, FunctionType) and _is_written_here(code) and not code.__closure__
    members = vars(code)
    if _is_our_module(code.__module__):  # unless a method has been replaced
        methods = (x for name, x in members.items() if type(x) is FunctionType and name[0] != "_")
        return all(map(_is_written_here, methods))
    adds_nothing = members.keys() <= vars(_Empty).keys()
    return adds_nothing and all(map(is_ours, code.__bases__))


def _is_written_here(function: FunctionType) -> bool:
    # A decorator copies `__module__`, but the globals are those of the code itself.
    return _is_our_module(function.__globals__.get("__name__", ""))


def _is_our_module(name: str) -> bool:
    return name.startswith("jaxmpp.")


@functools.lru_cache(maxsize=1024)
def _code_in(structure: PyTreeDef) -> tuple[object, ...]:
    """The classes of a tree's nodes, and the code among their static fields."""
    found = [*_code_among([structure.node_data()])]
    found += (code for child in structure.children() for code in _code_in(child))
    return tuple({id(code): code for code in found}.values())


def _code_among(values: Any) -> Iterator[object]:
    for x in values:
        if isinstance(x, tuple | list):
            yield from _code_among([type(x), *x])
        elif not (isinstance(x, _DATA) or any(x is kind for kind in _CONTAINERS)):
            yield x
