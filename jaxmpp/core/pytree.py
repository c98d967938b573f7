"""Frozen dataclasses that are pytrees: numbers are leaves, and sizes are static."""

import dataclasses
import functools
import weakref
from collections.abc import Iterable
from typing import Any, TypeVar, dataclass_transform

import jax

Class = TypeVar("Class", bound=type)
_registered: weakref.WeakSet[type] = weakref.WeakSet()


def static(default: Any = dataclasses.MISSING, *, only_if_zero: bool = False) -> Any:
    """A field that is part of the tree's structure, so that changing it compiles anew.

    With `only_if_zero`, any other value is a leaf. That lets zero select a simpler program.
    """
    return dataclasses.field(default=default, metadata={"static": only_if_zero or "always"})


def is_plain_zero(value: Any) -> bool:
    return isinstance(value, int | float) and value == 0


def is_node(x: object) -> bool:
    """Whether JAX knows this object's class as a pytree."""
    return not jax.tree_util.all_leaves([x])


def fields_of(node: Any) -> dict[str, Any]:
    return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def pytree(cls: Class) -> Class:
    """Make `cls` a frozen dataclass and register it with JAX.

    Unlike `register_dataclass`, JAX rebuilds it without calling `__post_init__`, so checks there
    see only what a user passed in, and never a batch or a tree of axes.
    """
    dataclasses.dataclass(frozen=True)(cls)
    return register(cls)


def register(cls: Class) -> Class:
    """The second half of `pytree`. It may be called before the class has its fields."""
    if cls in _registered:
        return cls
    _registered.add(cls)
    cls._is_jaxmpp_pytree = True  # type: ignore[attr-defined]

    @functools.cache
    def kinds() -> dict[str, Any]:
        return {field.name: field.metadata.get("static") for field in dataclasses.fields(cls)}

    def flatten_with_keys(node: Any) -> tuple[list, tuple]:
        leaves, fixed = [], []
        for name, kind in kinds().items():
            value = getattr(node, name)
            # A leaf stays one, as JAX rebuilds trees around placeholders such as 0 and False.
            is_zero = kind and name not in vars(node).get("_leaves", ()) and is_plain_zero(value)
            if kind == "always" or is_zero:
                fixed.append((name, value))
            else:
                leaves.append((jax.tree_util.GetAttrKey(name), value))
        return leaves, tuple(fixed)

    def unflatten(fixed: tuple, leaves: Iterable) -> Any:
        node: Any = object.__new__(cls)
        node.__dict__.update(fixed)
        names = [name for name in kinds() if name not in node.__dict__]
        node.__dict__.update(zip(names, leaves, strict=True), _leaves=names)
        return node

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten)
    return cls
