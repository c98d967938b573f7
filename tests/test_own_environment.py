"""A third kind of environment, written with public names only."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmpp as mp
from tests.reference import lp


@mp.pytree
class Stockroom(mp.FiniteEnv):
    """A shop sells from a stock, and a delivery may bring an item. It has no table of moves.

    The item on offer is poor or good, and a fuller shelf is more often good. The buyer wants only
    good ones. A sale pays a random price, which is higher when the stock is low.
    """

    delivery: float = 0.3
    shelves: int = mp.static(6)
    steps: int = mp.static(4)
    receivers: mp.Receiver = mp.BestResponse()
    sender_range = (0.0, 2.0)

    @property
    def initial(self):
        return jax.nn.one_hot(self.shelves // 2, self.shelves)

    @property
    def prior(self):
        good = jnp.linspace(0.1, 0.45, self.shelves)
        return jnp.broadcast_to(jnp.stack([1 - good, good], 1), (self.steps, self.shelves, 2))

    @property
    def receiver(self):
        return self._everywhere(jnp.array([[0.0, -1.0], [0.0, 1.0]]))

    @property
    def payoffs(self):
        stock = jnp.arange(self.shelves)[:, None, None]
        return self._everywhere(self._price(stock) * jnp.arange(2))

    def move(self, step, stock, outcome, buys, key):
        for_price, for_delivery = jax.random.split(key)
        price = 2 * jax.random.uniform(for_price) * self._price(stock)
        arrives = jax.random.bernoulli(for_delivery, self.delivery)
        return buys * price, self._restocked(stock, buys, arrives)

    def expected(self, step, next_value):
        stock, buys = jnp.arange(self.shelves)[:, None, None], jnp.arange(2)
        without, delivered = (next_value[self._restocked(stock, buys, n)] for n in (0, 1))
        mean = (1 - self.delivery) * without + self.delivery * delivered
        return jnp.broadcast_to(mean, (self.shelves, 2, 2))

    def _price(self, stock):
        return jnp.where(stock > 0, 1 / jnp.maximum(stock, 1), 0)

    def _restocked(self, stock, buys, arrives):
        return jnp.minimum(jnp.maximum(stock - buys, 0) + arrives, self.shelves - 1)

    def _everywhere(self, table):
        return jnp.broadcast_to(table, (self.steps, self.shelves, 2, 2))


def by_highs(env):
    """The backward pass, from the class's docstring."""
    value, top = np.zeros(env.shelves), env.shelves - 1
    for _ in range(env.steps):
        following, value = value, value.copy()
        for stock, good in enumerate(np.linspace(0.1, 0.45, env.shelves)):
            q = [
                (buys / stock if stock else 0)
                + (1 - env.delivery) * following[max(stock - buys, 0)]
                + env.delivery * following[min(max(stock - buys, 0) + 1, top)]
                for buys in (0, 1)
            ]
            tables = [1 - good, good], [[0, -1], [0, 1]], [q, q]
            value[stock] = lp.optimum(*(np.array(x, float) for x in tables))[0]
    return value


def test_it_is_planned_evaluated_and_simulated():
    env = Stockroom(delivery=0.4, shelves=40)
    plan = mp.plan(env)
    np.testing.assert_allclose(plan.value[0], by_highs(env), atol=1e-5)
    found = mp.evaluate(env, plan.policy)
    np.testing.assert_allclose(found.value, plan.value, atol=1e-5)
    assert found.persuasive.all()
    always_buy = np.broadcast_to([0.0, 1.0], plan.policy.shape)
    assert not mp.evaluate(env, always_buy).value.any()
    mp.check_env(Stockroom())


def test_it_is_swept_with_learners_baselines_and_other_receivers():
    learners = {"op4": mp.OP4(replan_growth=0.05), "open": mp.FullRevelation()}
    results = mp.sweep(
        Stockroom, learners, grid={"env.delivery": [0.1, 0.6]}, seeds=8, episodes=10**4
    )
    regret = results.regret[..., -1].mean("seed")
    for delivery in (0.1, 0.6):
        env = Stockroom(delivery)
        revealed = mp.evaluate(env, env.public.revelation()).value[0, 3]
        op4, revealing = regret.sel(env_delivery=delivery)
        assert revealing == pytest.approx(float(10**4 * (by_highs(env)[3] - revealed)), rel=1e-3)
        assert 0 < op4 < revealing / 2
    assert not results.violations.any()
    meek = mp.run(Stockroom().with_receivers("no_regret"), mp.Oracle(), jax.random.key(0), 50)
    assert meek.regret[-1] > 1


def test_what_is_missing_or_misshapen_is_named():
    @mp.pytree
    class Bare(mp.Env):
        initial: tuple = (1.0,)

    @mp.pytree
    class Flat(Stockroom):
        payoffs = np.zeros((2, 2))

    class Plain(Stockroom):
        pass

    def having(**members):
        return mp.pytree(type("Mine", (Stockroom,), members))()

    for env, message in (
        (having(prior=np.ones((4, 2))), "sum of prior"),
        (having(sender_range=(0, 0.1)), "outside sender_range"),
        (having(expected=lambda *_: jnp.zeros((6, 2))), r"expected\(...\) has shape \[6, 2\]"),
        (having(receiver=1e7 + np.tile([0, 1.5], (4, 6, 2, 1))), "Subtract the common offset"),
        (Stockroom(receivers="obedient"), r"with_receivers\('obedient'\)"),
        (Bare(), "Bare must define public, states, payoffs"),
        (Flat(), r"payoffs has shape \[2, 2\], but it must be \[4 steps, 6 states"),
        (Plain(), "Plain must be a pytree"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            mp.plan(env)


def test_check_env_simulates_from_where_episodes_start():
    @mp.pytree
    class Unpaid(Stockroom):
        def move(self, step, stock, *rest):
            reward, later = super().move(step, stock, *rest)
            return jnp.where((step == 0) & (stock == 3), 0, reward), later

    with pytest.raises(AssertionError, match="simulated episodes earn"):
        mp.check_env(Unpaid())
