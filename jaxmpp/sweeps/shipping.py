"""Sending users' code to a worker by value, so that it runs what the client has now.

These pickles pass through Dask as its own do, and are never stored.
"""

import contextlib
import dataclasses
import functools
import gc
import inspect
import io
import itertools
import pickle
import sys
import sysconfig
from collections.abc import Callable
from typing import Any

import cloudpickle
import jax

from jaxmpp.core.pytree import register

_LIBRARIES = ("jaxmpp", "jax", "jaxlib", "numpy", "scipy", "optax")  # even from a checkout
_INSTALLED = (sysconfig.get_path("stdlib"), "site-packages", "dist-packages")


def is_editable(module: str) -> bool:
    """Whether a module is a user's own: a script, a notebook, or a file that is not installed."""
    package = module.partition(".")[0]
    if package == "__main__" or package in _LIBRARIES:
        return package == "__main__"
    if file := getattr(sys.modules.get(module), "__file__", None):
        return not any(folder in file for folder in _INSTALLED)
    return package not in sys.stdlib_module_names


def packed(content: Any) -> bytes:
    sent_whole = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in sys.modules.copy().items()
        if "." not in name and name not in sent_whole and is_editable(name)
        if getattr(module, "__name__", None) == name and hasattr(module, "__file__")
    ]
    with contextlib.suppress(TypeError, pickle.PicklingError), contextlib.ExitStack() as stack:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return _pickled(content)
    return _pickled(content)  # a module holds what cannot be sent, so the workers must import it


def _pickled(content: Any) -> bytes:
    """The content, then a registration for each pytree class that goes by value, then None."""
    nodes: list[type] = []

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, x: Any) -> Any:
            reduced = super().reducer_override(x)
            is_by_value = reduced is not NotImplemented and x is not type(None)
            if is_by_value and isinstance(x, type) and jax.tree_util.is_tree_node(x):
                nodes.append(x)
                if dataclasses.is_dataclass(x):
                    # cloudpickle makes an empty class and fills it later, but a base such as
                    # Flax's PyTreeNode registers a subclass at once, with the fields it has then.
                    _, _, _, namespace, *_ = reduced[1]
                    namespace |= _declared_fields(x)
            return reduced

    file = io.BytesIO()
    pickler = Pickler(file)
    pickler.dump(content)
    while nodes:
        if registration := _registration(nodes.pop()):
            pickler.dump(registration)
    pickler.dump(None)
    return file.getvalue()


def _declared_fields(cls: type) -> dict[str, Any]:
    """A class body that declares the same fields, with placeholders for types and defaults."""
    fields = {
        x.name: dataclasses.field(default=None, init=x.init, metadata=x.metadata)
        for x in dataclasses.fields(cls)
        if x.name in inspect.get_annotations(cls)
    }
    return fields | {"__annotations__": dict.fromkeys(fields, object)}


def _registration(cls: type) -> Callable[[], Any] | None:
    """A call that registers the class as it is registered here. A named tuple needs none."""
    if "_is_jaxmpp_pytree" in vars(cls):
        return functools.partial(register, cls)
    # JAX has no way to look a registration up, but its registry shows the garbage collector each
    # class twice, and then either its two functions or the names of its fields.
    held = gc.get_referents(jax.tree_util.default_registry)
    if not (places := [i for i, x in enumerate(held) if x is cls]):
        return None
    entry = list(itertools.takewhile(lambda x: not isinstance(x, type), held[places[0] + 2 :]))
    if entry and callable(entry[0]):
        functions = entry[0], entry[1], getattr(cls, "tree_flatten_with_keys", None)
        return functools.partial(jax.tree_util.register_pytree_node, cls, *functions)
    named: Any = object.__new__(cls)  # each field holds its own name, so the leaves name the data
    for name in entry:
        object.__setattr__(named, name, name)
    data = jax.tree.leaves(named)
    meta = [name for name in entry if name not in data]
    dropped = [name for name in getattr(cls, "__dataclass_fields__", ()) if name not in entry]
    return functools.partial(jax.tree_util.register_dataclass, cls, data, meta, dropped)


def unpacked(parcel: bytes) -> Any:
    """A class that arrives by value is new to JAX, which must be told that it is a pytree."""
    unpickler = pickle.Unpickler(io.BytesIO(parcel))
    content = unpickler.load()
    for registration in iter(unpickler.load, None):
        with contextlib.suppress(ValueError):  # it is registered already
            registration()
    return content
