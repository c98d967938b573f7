"""A batch of problems as a grid, and the tiles that cover it.

An array of the batch is `[rows, ..., columns]`, and one of a tile `[..., height · width]`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from jaxmpp.core.workarounds.fusion import in_row_order, materialize

LANES = 16


class Grid(NamedTuple):
    height: int
    down: int  # tiles
    width: int
    across: int

    @classmethod
    def of(cls, rows: int, columns: int, size: int) -> "Grid":
        """Equal tiles of about `size` problems, so that almost no problem is solved twice."""
        width, across = _evenly(columns, size)
        return cls(*_evenly(rows, max(size / width, 1)), width, across)

    @property
    def tiles(self) -> int:
        return self.down * self.across

    def cut(
        self, x: Shaped[Array, "rows ... columns"], tile: Array | int, is_cpu: bool
    ) -> Shaped[Array, "... B"]:
        own = x.shape[1:-1]
        part = jax.lax.dynamic_slice(x, self._corner(tile, x), (self.height, *own, self.width))
        part, merged = jnp.moveaxis(part, 0, -2), (*own, self.height * self.width)
        if not is_cpu:
            return in_row_order(part).reshape(merged)
        # Fused into its users, the reshaping would make their loops scalar.
        return (
            part.reshape(merged)
            if x.dtype == bool
            else materialize(materialize(part).reshape(merged))
        )

    def pasted(
        self, x: Shaped[Array, "rows ... columns"], tile: Array | int, part: Shaped[Array, "... B"]
    ) -> Shaped[Array, "rows ... columns"]:
        part = jnp.moveaxis(part.reshape(*part.shape[:-1], self.height, self.width), -2, 0)
        return jax.lax.dynamic_update_slice(x, part, self._corner(tile, x))

    def _corner(self, tile: Array | int, x: Array) -> list:
        """The last tiles overlap those before them, as JAX keeps a slice within bounds."""
        row, column = tile // self.across, tile % self.across
        return [row * self.height, *[0 * row] * (x.ndim - 2), column * self.width]


def _evenly(length: int, size: float) -> tuple[int, int]:
    """The size and the number of equal parts, of about this size, that cover a length."""
    size = max(-(-length // max(round(length / size), 1)), 1)
    if size > LANES:
        size = min(size + -size % LANES, length)
    return size, -(-length // size)
