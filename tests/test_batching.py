"""Our batching gives what `jax.vmap` gives, and the workarounds change no draw."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxmpp as mp
from jaxmpp.core.workarounds.fusion import cond_if_any
from jaxmpp.core.workarounds.lanes import in_lanes, map_in_lanes, preferring_lanes
from jaxmpp.core.workarounds.lanes.rules import Lanes
from tests import cases
from tests.learners import Counter
from tests.programs import RandomProgram

RNG = np.random.default_rng(0)
SHARED, BATCH = (
    RNG.normal(size=(4, 4)),
    (RNG.normal(size=(16, 4, 4)), RNG.integers(4, size=(16, 3))),
)


def over_lanes(function, batch):
    return map_in_lanes(function, batch, None)


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("seed", range(40))
def test_random_programs_give_what_vmap_gives(seed):
    program = RandomProgram(seed, width=8 + seed % 3)
    with jax.enable_x64(seed % 4 == 0):
        found, expected = (
            jax.jit(batched)(program.shared, program.own)
            for batched in (in_lanes(program, None), jax.vmap(program, (None, 0), (None, 0)))
        )
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(np.asarray(ours, complex), np.asarray(theirs, complex))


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

    found = jax.jit(in_lanes(pair, None))(SHARED, BATCH)
    expected = jax.jit(jax.vmap(pair, (None, 0), (None, 0)))(SHARED, BATCH)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("over", [over_lanes, lambda f, x: jax.vmap(f)(x)])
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
    np.testing.assert_array_equal(mapped(over_lanes), mapped(lambda f, x: jax.vmap(f)(x)))


@mp.pytree
class Liar(Counter):
    """Convicts the innocent as often as its table says, whose end its count soon passes."""

    lies: tuple = (0.0, 0.0, 0.0)

    def plan(self, view, seen, key, context):
        lie = jnp.asarray(self.lies)[seen[None]][0]
        return seen, mp.Plan(jnp.array([[[[1 - lie, lie], [0, 1]]]]))


def test_a_learner_never_reads_another_runs_table():
    learners = {"honest": Liar(lies=np.zeros(3)), "liar": Liar(lies=np.array([0, 0.2, 0.4]))}
    regret = mp.sweep(mp.make("judge"), learners, seeds=16, episodes=1000).regret[..., -1]
    np.testing.assert_allclose(regret.T, [[300, 0.3 + 0.16 + 998 * 0.02]] * 16, rtol=1e-4)


def marked(x):
    """Zero, by an operation that the package itself never uses."""
    return 0 * jnp.cos(jnp.asarray(x, float)).sum()


def awkward(number):
    """What a second `vmap` could get wrong, as a number that depends on another."""
    cell = jax.new_ref(jnp.zeros(2))
    cell[...] += number
    with jax.threefry_partitionable(False):
        noise = jax.random.uniform(jax.random.key(number.astype(int)), (3,))
    flags, halves = noise > 0.5, noise.astype(jnp.bfloat16)
    products = (flags @ flags) + (halves @ halves).astype(float) + abs((1j * noise) @ noise)
    return (
        cell[0] + products + jnp.take(noise, number.astype(np.int8), mode="clip") + marked(number)
    )


@mp.pytree
class Marked(Counter):
    def plan(self, view, state, key, context):
        gap = awkward(jax.random.uniform(key) * 9)
        return state, mp.Plan(view.revelation(), gap=gap)


@mp.pytree
class MarkedReceivers:
    def respond(self, situation, memory):
        return situation.taking(situation.best) + marked(situation.scheme)


def own_linear(link="identity"):
    return mp.linear(
        phi=lambda context: context + marked(context),
        theta=[[0.5]],
        theta_bound=1.0,
        link=link,
        noise=mp.Noise.gaussian(1.0),
        psi=lambda state, outcome, action: jnp.stack([action + marked(outcome + state)]),
        gamma=[[1.0]],
        receiver=lambda step, state, outcome, action: action * (outcome - 1) + marked(state),
        actions=2,
        transition=np.ones((1, 1, 9)) / 9,
        contexts=lambda key: marked(jax.random.uniform(key)) + jnp.ones((1, 1)),
    )


@pytest.mark.slow
def test_the_rules_never_see_a_users_operation(monkeypatch):
    apply, seen = Lanes.apply, set()
    monkeypatch.setattr(Lanes, "apply", lambda *x: seen.add(x[1]) or apply(*x))
    own_start = mp.Adversary(lambda key, episode, past: (marked(past.reward).astype(int), None))
    metrics = {"mine": lambda env, plan, episode: awkward(episode.outcome[0] * 1.0)}
    judge, sweep = mp.make("judge"), functools.partial(mp.sweep, seeds=16, episodes=3, workers=1)
    sweep(judge, Marked())
    sweep(mp.make("judge", receivers=MarkedReceivers()), mp.FullRevelation())
    sweep(mp.make("judge", starts=own_start), mp.FullRevelation())
    sweep(own_linear(mp.Link(lambda x: x + marked(x), 1.0, 0.0)), mp.FullRevelation())
    assert "cos" not in seen
    seen.clear()  # the rest of these two programs is ours, and stays in lanes
    sweep(judge, mp.FullRevelation(), metrics=metrics)
    sweep(own_linear(), mp.FullRevelation())
    assert "cos" not in seen
    assert "select_n" in seen


def test_awkward_code_gives_in_a_wide_sweep_what_it_gives_alone():
    metrics = {"mine": lambda env, plan, episode: awkward(episode.outcome[0] * 1.0)}
    for learner in (Marked(), mp.FullRevelation()):
        wide = mp.sweep(mp.make("judge"), learner, seeds=16, episodes=9, metrics=metrics, workers=1)
        alone = mp.run(mp.make("judge"), learner, jax.random.key(11), 9, metrics=metrics)
        np.testing.assert_allclose(wide.mine[0, 11], alone.mine, rtol=1e-2)
        np.testing.assert_allclose(wide.gap[0, 11], alone.gap, rtol=1e-2)


def test_a_seed_does_not_depend_on_its_batch_under_another_generator():
    before = jax.config.values["jax_default_prng_impl"]
    jax.config.update("jax_default_prng_impl", "rbg")
    try:
        env = cases.judge_with_reputation()
        wide = mp.sweep(env, Counter(), seeds=16, episodes=100).reward[0]
        alone = mp.run(env, Counter(), jax.random.key(11), 100).reward
    finally:
        jax.config.update("jax_default_prng_impl", before)
    np.testing.assert_array_equal(wide[11], alone)
    assert len(np.unique(wide, axis=0)) == 16


def test_check_learner_names_a_learner_that_depends_on_its_batch():
    @mp.pytree
    class Fickle(Counter):
        def plan(self, view, state, key, context):
            key = jax.random.key(jax.random.bits(key), impl="rbg")
            return state, mp.Plan(jax.nn.softmax(jax.random.normal(key, view.receiver.shape)))

    with pytest.raises(AssertionError, match="Fickle plans differently in a batch of 16"):
        mp.check_learner(Fickle())
    mp.check_learner(Liar(lies=np.array([0, 0.2, 0.4])), mp.make("judge"))
