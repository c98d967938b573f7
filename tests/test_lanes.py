"""`in_lanes` gives what `jax.vmap` gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxmpp.core.workarounds.fusion import cond_if_any
from jaxmpp.core.workarounds.lanes import in_lanes, map_in_lanes, preferring_lanes

RNG = np.random.default_rng(0)
SHARED, BATCH = (
    RNG.normal(size=(4, 4)),
    (RNG.normal(size=(16, 4, 4)), RNG.integers(4, size=(16, 3))),
)


def shapes(s, x, i):
    parts = jnp.concatenate([x.T[::2], s[:1], jnp.pad(x[1:2, 1:], ((0, 0), (1, 0)))])
    chosen = jnp.where(i[0] > 1, jnp.stack(jnp.split(parts, 2)), x[0, 0])
    return chosen.reshape(-1)[::-1].cumsum(), jnp.clip(x, s[0], 1).argmax(0), (x > s).any(1), s


def products(s, x, i):
    cube = x[:, :, None] * s[0, :3]
    return x @ s, s @ x[0], x[0] @ x[1], jnp.einsum("abc,ba->cb", cube, x), i @ i


def long_sums(s, x, i):
    long = jnp.outer(x, s).ravel()[:247].reshape(13, 19)
    return long.sum(), long.ravel().sum(), long.mean(1), long @ long[0], long @ jnp.ones(19)


def indexing(s, x, i):
    k = s[0].argmax()
    reads = x[i], s[i, i[::-1]], x[i[0], i], x[np.array([2, 0])], x[k], x[i[0]], x[:, i + 7]
    each = jax.vmap(lambda row, j: row[j])(x[:3], i)
    writes = x.at[i, 1].add(s[0, :3]), s.at[i[0]].set(x[0]), x.at[k].set(x[3]), x.at[1, k].add(2)
    patch = lax.dynamic_update_slice(s, x[:2, :2], (k, k))
    return reads, each, writes, patch, jax.vmap(lambda row, j: row.at[j].add(1))(x[:3], i)


def loops(s, x, i):
    def shift(carry, rows):  # it takes two rounds for the batch to reach the first of these
        return (carry[1], carry[1] + rows[0] * x[0], carry[2] + 1), (carry[0], rows[1], carry[2])

    scanned = lax.scan(shift, (s[0], s[1], 0), (s, x), reverse=True)
    together = lax.while_loop(
        lambda c: c[0] < s[0].argmax() + 2, lambda c: (c[0] + 1, c[1] + x), (0, s)
    )
    apart = lax.while_loop(lambda c: c[0] < i[0], lambda c: (c[0] + 1, 2 * c[1]), (0, s))
    return scanned, together, apart, lax.cond(i[1] > 1, jnp.sin, jnp.cos, x)


def branches(s, x, i):
    shared = lax.switch(s[0].argmax() % 3, [lambda: (s, x), lambda: (x, s), lambda: (s, s)])
    return shared, cond_if_any(i[0] > 2, jnp.sin, x), cond_if_any(i[0] > 9, jnp.sin, x)


def others(s, x, i):
    noise = jax.random.normal(jax.random.fold_in(jax.random.key(0), i[0]), (2,))
    return noise, jnp.sort(x, 0), jnp.linalg.eigvalsh(x @ x.T), jax.nn.softmax(jax.nn.relu(x))


@pytest.mark.parametrize(
    "function", [shapes, products, long_sums, indexing, loops, branches, others]
)
def test_each_kind_of_operation(function):
    def pair(shared, own):
        return shared.sum(), function(shared, *own)

    found = jax.jit(in_lanes(pair))(SHARED, BATCH)
    expected = jax.jit(jax.vmap(pair, (None, 0), (None, 0)))(SHARED, BATCH)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("over", [map_in_lanes, lambda f, x: jax.vmap(f)(x)])
def test_a_batch_skips_seldom_work_unless_a_member_needs_it(over):
    calls, x = [], jnp.arange(16.0)

    def negated(x):
        jax.debug.callback(lambda: calls.append(1))
        return -x

    program = jax.jit(lambda limit: over(lambda x: cond_if_any(x > limit, negated, x), x))
    np.testing.assert_array_equal(program(99), x)
    assert not calls
    np.testing.assert_array_equal(program(13), np.where(x > 13, -x, x))
    assert calls


def test_a_call_that_prefers_lanes_maps_and_differentiates_as_a_plain_one():
    def function(x, y, count):
        return lax.fori_loop(0, 3, lambda _, z: jnp.sin(z * y) + count, x)

    def transformed(call):
        def of_scale(y):
            return jax.vmap(call, (1, None, None))(BATCH[0][:, 0].T, y, 2).sum()

        closing = jax.vmap(lambda y: preferring_lanes(lambda x: x * y, 2.0))(SHARED[0])
        return jax.jit(jax.vmap(jax.value_and_grad(of_scale)))(jnp.linspace(0, 1, 9)), closing

    found = transformed(lambda *x: preferring_lanes(function, *x))
    np.testing.assert_allclose(found[0], transformed(function)[0], rtol=1e-5)
    np.testing.assert_allclose(found[1], 2 * SHARED[0], rtol=1e-6)


def test_it_nests_and_keeps_custom_derivatives():
    def mapped(over):
        def total(scale):
            return over(lambda x: over(lambda y: jax.nn.relu(scale * x - y), rows), rows).sum()

        return jax.jit(jax.vmap(jax.grad(total)))(jnp.array([0.5, 1.0]))

    rows = jnp.arange(16.0)
    np.testing.assert_array_equal(mapped(map_in_lanes), mapped(lambda f, x: jax.vmap(f)(x)))
