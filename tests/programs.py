"""Random programs, for comparing two ways of batching them.

Every number is a small whole one, so sums are exact in any order and results must be equal.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

DTYPES = [
    *(bool, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64),
    *(jnp.bfloat16, np.float16, np.float32, np.float64, np.complex64),
]
INDEX_DTYPES = [np.int8, np.uint8, np.int16, np.int32, np.int32, np.int32, np.uint32, np.int64]
MODES = [None, "clip", "fill", "drop", "promise_in_bounds"]
SIZES = [1, 2, 3, 5, 23]


def small(x):
    """Back to the numbers 0 to 3, whatever an operation or a fill value made of them."""
    if x.dtype == bool:
        return x
    whole = jnp.nan_to_num(jnp.real(x).astype(np.float32), nan=1).clip(-99, 99).astype(np.int32)
    return (whole % 4).astype(x.dtype)


class RandomProgram:
    """Called on shared and own arrays, it makes the same choices each time, by its seed."""

    def __init__(self, seed, width, length=10):
        self.seed, self.length, rng = seed, length, np.random.default_rng(seed)

        def arrays(batch):
            shapes = [tuple(rng.choice(SIZES, rank)) for rank in (1, 1, 2, 3)]
            numbers = [rng.integers(4, size=(*batch, *shape)) for shape in shapes]
            # Below, within and just past any axis, and far enough to wrap if multiplied.
            far = [-(2**31), -(2**30), -24, -2, -1, 0, 0, 1, 1, 2, 3, 5, 23, 127, 2**28, 2**30]
            return numbers, rng.choice(far, (*batch, 6)).astype(np.int32)

        self.shared, self.own = arrays(()), arrays((width,))

    def __call__(self, shared, own):
        self.rng, self.indices = np.random.default_rng(self.seed), (shared[1], own[1], own[1])
        pool, results = [*shared[0], *own[0], *own[0]], []
        for _ in range(self.length):
            dtype = self.dtype(DTYPES + [np.float32] * 4)
            x, y = (jnp.asarray(self.pick(pool)).astype(dtype) for _ in range(2))
            results.append(self.pick(OPERATIONS)(self, x, y))
            if results[-1].ndim and 0 < results[-1].size < 2000:
                pool.append(small(jnp.real(results[-1]) if dtype == np.complex64 else results[-1]))
        return shared[0][0].sum(), results

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def dtype(self, options):
        return jax.dtypes.canonicalize_dtype(self.pick(options))

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def index(self, shape=None):
        shape = self.pick([(), (1,), (6,), (2, 3)]) if shape is None else shape
        return jnp.resize(self.pick(self.indices), shape).astype(self.dtype(INDEX_DTYPES))


def elementwise(p, x, y):
    y = p.pick([jnp.resize(y, x.shape), y.ravel()[0], jnp.resize(y, x.shape[-1:])])
    return p.pick([jnp.add, jnp.multiply, jnp.not_equal, lambda x, y: jnp.where(x == 1, y, x)])(
        x, y
    )


def reduce(p, x, y):
    ordered = [] if x.dtype == np.complex64 else [jnp.max, jnp.min, jnp.argmax, jnp.sort]
    return p.pick([jnp.sum, jnp.sum, jnp.any, jnp.cumsum, *ordered])(x, axis=p.axis(x))


def rearrange(p, x, y):
    options = [
        lambda: jnp.transpose(x, p.rng.permutation(x.ndim)),
        lambda: jnp.flip(x, p.axis(x)).reshape(-1, x.shape[0]),
        lambda: jnp.concatenate([x, jnp.resize(y, x.shape)], p.axis(x))[1::2],
        lambda: jnp.stack([x, jnp.resize(y, x.shape)], p.axis(x)),
        lambda: lax.pad(x, y.ravel()[0], [(1, 2, 1)] * x.ndim),
        lambda: jnp.broadcast_to(x[..., None], (2, *x.shape, 2)),
        lambda: x[:0].sum(0),
    ]
    return p.pick(options)()


def product(p, x, y):
    options = [
        lambda: x @ jnp.resize(y, (x.shape[-1], 2)),
        lambda: jnp.resize(y, x.shape[0]) @ x.reshape(len(x), -1),
        lambda: jnp.einsum("...a,...a->...", x, jnp.resize(y, x.shape)),
    ]
    return p.pick(options)()


def read(p, x, y):
    x, mode = p.pick([x, x.ravel()]), p.pick(MODES)
    options = [
        lambda: x.at[p.index()].get(mode=mode, wrap_negative_indices=p.pick([False, True])),
        lambda: x.at[..., p.index()].get(mode=mode),
        lambda: x.at[tuple(p.index((6,)) for _ in x.shape)].get(mode=mode),
        lambda: jnp.take(x, p.index(), p.axis(x), mode=p.pick([None, "clip", "wrap"])),
        lambda: jnp.take_along_axis(x, p.index((*x.shape[:-1], 2)), -1),
        lambda: lax.dynamic_slice_in_dim(x, p.index(()), 1, p.axis(x)),
        lambda: x[jnp.searchsorted(jnp.arange(len(x)), p.index().astype(np.int32))],
        lambda: jax.vmap(lambda row, i: row[i])(x.reshape(len(x), -1), p.index(x.shape[:1])),
    ]
    return p.pick(options)()


def write(p, x, y):
    x, mode, new = p.pick([x, x.ravel()]), p.pick(MODES), y.ravel()[0]
    how = p.pick(["set"] if x.dtype == bool else ["set", "add", "add"])
    options = [
        lambda: getattr(x.at[p.index()], how)(new, mode=mode, wrap_negative_indices=False),
        lambda: getattr(x.at[..., p.index()], how)(new, mode=mode),
        lambda: getattr(x.at[tuple(p.index((6,)) for _ in x.shape)], how)(new, mode=mode),
        lambda: lax.dynamic_update_slice_in_dim(x, jnp.resize(y, x[:1].shape), p.index(()), 0),
    ]
    return p.pick(options)()


def control(p, x, y):
    y, count = jnp.resize(y, x.shape), p.index(()).astype(np.int32) % 4
    options = [
        lambda: lax.switch(p.index(()), [lambda: x, lambda: y, lambda: x * y]),
        lambda: lax.fori_loop(0, count, lambda _, z: small(z + y), x),
        lambda: lax.scan(lambda z, row: (small(z + row), z), y[0], x, reverse=True)[1],
        lambda: jax.jit(lambda a, b: (b, a + b))(x, y)[p.pick([0, 1])],
    ]
    return p.pick(options)()


def draw(p, x, y):
    with jax.threefry_partitionable(p.pick([False, True])):
        key = jax.random.fold_in(jax.random.key(0), p.index(()).astype(np.uint32))
        return jax.random.randint(jax.random.split(key)[1], x.shape, 0, 4)


OPERATIONS = [elementwise, reduce, rearrange, product, read, read, write, write, control, draw]
