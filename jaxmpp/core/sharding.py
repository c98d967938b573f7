"""Calls on arrays that a user has spread over a mesh of devices."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.sharding import AbstractMesh, PartitionSpec

Tree = TypeVar("Tree")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


def explicit_mesh(leaves: list) -> AbstractMesh | None:
    """The mesh of these arrays, if their types say how they are sharded over it."""
    meshes = (x.aval.sharding.mesh for x in leaves if isinstance(x, jax.Array))
    current = jax.sharding.get_abstract_mesh()
    return next((mesh for mesh in (current, *meshes) if mesh.explicit_axes), None)


def auto_sharded(mesh: AbstractMesh, function: Callable, *arguments: Any) -> Any:
    """The call, with the compiler left to shard its insides, as on a mesh of automatic axes."""
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, out_sharding=PartitionSpec())(*arguments)


def within_mesh(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """JAX cannot combine a sharded array with a plain one unless the mesh is the current one."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        mesh = explicit_mesh(jax.tree.leaves((arguments, keywords)))
        with jax.sharding.use_abstract_mesh(mesh) if mesh else contextlib.nullcontext():
            return function(*arguments, **keywords)

    return call


def varying_as(tree: Tree, *others: Any) -> Tree:
    """Inside `shard_map`, the arrays marked as differing between devices wherever the others do."""
    if not (axes := _varying_axes(others)):
        return tree

    def marked(x: Any) -> Any:
        lacking = tuple(sorted(axes - _varying_axes(x)))
        return jax.lax.pcast(x, lacking, to="varying") if lacking else x

    return jax.tree.map(marked, tree)


def on_each_device(function: Callable, *arguments: Any) -> Any:
    """The call, which must never be differentiated. Inside `shard_map`, JAX tracks which arrays
    differ between devices, and refuses a loop that starts from a constant. This hides that."""
    if not _varying_axes(arguments):
        return function(*arguments)
    unmarked = jax.tree.map(lambda x: _unmark.bind(x) if _varying_axes(x) else x, arguments)
    return varying_as(function(*unmarked), arguments)


def _varying_axes(tree: Any) -> frozenset[str]:
    tracers = (x for x in jax.tree.leaves(tree) if isinstance(x, jax.core.Tracer))
    return frozenset().union(*(jax.typeof(x).manual_axis_type.varying for x in tracers))


_unmark = Primitive("unmark")  # the identity, with a type that does not vary between devices
_unmark.def_impl(lambda x: x)
_unmark.def_abstract_eval(
    lambda x: x.update(manual_axis_type=x.manual_axis_type.update(varying=frozenset()))
)
batching.defvectorized(_unmark)
mlir.register_lowering(_unmark, lambda _, x: [x])
