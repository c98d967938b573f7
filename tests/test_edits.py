"""Edited code gives the new code's result, and equal code is not compiled again."""

import functools
import subprocess
import sys
import types
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import logistic, norm
from jax.tree_util import Partial

import jaxmpp as mp
from jaxmpp.core.compiling import jit
from jaxmpp.runs.recording import Recorded
from jaxmpp.sweeps import programs
from tests.learners import Counter, watch_starts

ROOT = Path(__file__).parents[1]
config = types.SimpleNamespace(x=1.0, table=np.ones(500))


@jit
def applied(function, x):
    return function(x)


@jax.jit
def in_users_jit(x):
    return x * config.x


@functools.cache
def cached_table():
    return np.ones(500)


def scan_body(x, _):
    return x * config.x, None


@jax.custom_batching.custom_vmap
def in_batching_rule(x):
    return x


@in_batching_rule.def_vmap
def _(size, is_mapped, x):
    return x * config.x, True


@jax.custom_jvp
def in_derivative(x):
    return x


in_derivative.defjvp(lambda primals, tangents: (primals[0], tangents[0] * config.x))


def in_callback(x):
    factor = config.x
    return jax.pure_callback(lambda x: x * factor, jax.ShapeDtypeStruct((), x.dtype), x)


HIDING_PLACES = {
    "an array": lambda x: x * jnp.asarray(config.table)[x.astype(int) + 250],
    "an array behind a cache": lambda x: x * jnp.asarray(cached_table())[x.astype(int) + 250],
    "an array in a jit of ours": lambda x: applied(Partial(HIDING_PLACES["an array"]), x),
    "a jit of the user's": in_users_jit,
    "a loop's body": lambda x: jax.lax.scan(scan_body, x, length=1)[0],
    "a batching rule": lambda x: jax.vmap(in_batching_rule)(x[None])[0],
    "a derivative": jax.grad(in_derivative),
    "a callback": in_callback,
    "a jit of ours": lambda x: applied(Partial(in_users_jit), x),
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_an_edit_takes_effect_wherever_it_hides(place):
    function = Partial(HIDING_PLACES[place])
    for x in (2.0, 3.0):
        config.x = config.table[251] = cached_table()[251] = x
        assert applied(function, jnp.float32(1)) == x


def test_an_edited_derivative_takes_effect_from_outside():
    for config.x in (2.0, 3.0):
        assert jax.grad(lambda x: applied(Partial(in_derivative), x))(1.0) == config.x


def test_code_that_computes_the_same_is_compiled_once(compilations):
    ones = jnp.ones(3)
    for _ in range(2):
        function = Partial(lambda x: jnp.sin(x) + 5)
        applied(function, ones)
        jax.vmap(applied, (None, 0))(function, ones)
    assert compilations.count("jit(applied)") == 2


# Each learner convicts the innocent with probability X, which it reaches in its own way.
SCRIPT = """
import types, jax, jax.numpy as jnp, jaxmpp as mp, util
config, util.X = types.SimpleNamespace(x=X), X

@mp.pytree
class Base:
    def init(self, view):
        return jnp.int32(0)
    def plan(self, view, state, key, context):
        x = self.x(state)  # A COMMENT
        return state, mp.Plan(jnp.array([[[[1 - x, x], [0, 1]]]]))
    def update(self, view, state, episodes):
        return state + 1

def nested(self, state):
    def inner():
        return X
    return inner()

ways = {
    "constant": {"C": X, "x": lambda self, state: self.C},
    "nested": {"x": nested},
    "config": {"x": lambda self, state: config.x},
    "module": {"x": lambda self, state: util.f()},
    "late": {"x": lambda self, state: jnp.where(state < 90, 0.1, X)},
}
learners = {name: mp.pytree(type(name, (Base,), parts))() for name, parts in ways.items()}
"""


def learners_with(x, comment=""):
    util = sys.modules.setdefault("util", types.ModuleType("util"))
    exec("def f(): return X", vars(util))
    exec(SCRIPT.replace("# A COMMENT", comment), names := {"X": x, "__name__": "__main__"})
    return names["learners"]


@pytest.fixture(autouse=True)
def _no_util(monkeypatch):
    monkeypatch.setitem(sys.modules, "util", types.ModuleType("util"))


def regrets(learners, out=None, guilt=0.3):
    results = mp.sweep(mp.make("judge", guilt=guilt), learners, seeds=2, episodes=100, out=out)
    return results.regret.sel(seed=0, episode=100).values.round(3).tolist()


def test_a_folder_follows_edits_across_processes_but_not_comments(tmp_path, monkeypatch):
    program = (
        "import sys; sys.modules['fcntl'] = None  # as on Windows\n"
        "from tests.test_edits import learners_with, regrets\n"
        "regrets(learners_with(0.1), sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], cwd=ROOT, check=True)
    started = watch_starts(monkeypatch)
    assert regrets(learners_with(0.1, "\n\n# moved"), tmp_path) == pytest.approx([23] * 5)
    assert not started
    assert regrets(learners_with(0.4), tmp_path) == pytest.approx([2, 2, 2, 2, 20.9])
    assert mp.load(tmp_path, study=1).regret[0, 0, -1] == pytest.approx(23)


def test_the_same_learner_follows_its_helper_in_run_sweep_and_replay():
    learner, judge = learners_with(0.1)["module"], mp.make("judge")
    for sys.modules["util"].X, regret in ((0.1, 23), (0.4, 2)):
        ran = mp.run(judge, learner, jax.random.key(0), 100).regret[-1]
        replayed = mp.replay(judge, learner, 0, 100).regret.sum()
        np.testing.assert_allclose([*regrets(learner), ran, replayed], regret, rtol=1e-4)


def test_a_subclass_of_op4_follows_its_helper_through_our_own_jit():
    @mp.pytree
    class Scaled(mp.OP4):
        def q(self, *arguments):
            return in_users_jit(super().q(*arguments))

    def traced():
        parts = mp.make("judge"), Scaled(), Recorded()
        return programs.program_for(parts).facts.digest

    found = [traced() for config.x in (1.0, 0.5, 1.0)]
    assert found[0] == found[2] != found[1]


def test_fresh_instances_follow_what_their_function_reads(tmp_path, monkeypatch):
    def court(seed):
        return mp.make("judge", guilt=config.x if seed == 1 else 0.3)

    started, sweep = watch_starts(monkeypatch), functools.partial(mp.sweep, fresh_instances=True)
    for config.x in (0.1, 0.2):
        results = sweep(court, Counter(), seeds=2, episodes=100, out=tmp_path)
        np.testing.assert_allclose(results.regret[0, :, -1], [30, 100 * config.x], rtol=1e-4)
    assert started == [(0, 0), (1, 0), (1, 0)]
    assert mp.load(tmp_path, study=1).regret[0, 1, -1] == pytest.approx(10, rel=1e-4)


def test_runs_from_another_jax_are_computed_again_unless_they_are_vouched_for(
    tmp_path, monkeypatch, capsys
):
    def starts(x, guilt=0.3, **settings):
        started.clear()
        env, learner = mp.make("judge", guilt=guilt), learners_with(x)["config"]
        results = mp.sweep(env, learner, seeds=2, episodes=100, out=tmp_path, **settings)
        assert results.regret[0, 0, -1] == pytest.approx(100 * (guilt - (1 - guilt) * x), abs=1e-3)
        return len(started)

    started = watch_starts(monkeypatch)
    assert starts(0.1) == 2
    monkeypatch.setattr(jax, "__version__", "9.0")
    assert starts(0.1) == 2
    assert "come from another JAX" in capsys.readouterr().err
    assert starts(0.1, version="a") == 0
    monkeypatch.setattr(jax, "__version__", "9.1")
    assert starts(0.1, version="a") == starts(0.1, version="a") == 0
    assert capsys.readouterr().err.count("are kept") == 1
    assert starts(0.2, version="a") == 2  # this JAX has a trace to compare
    monkeypatch.setattr(jax, "__version__", "9.2")
    assert starts(0.1, 0.2, version="a") == starts(0.4, version="b") == 2
    assert mp.load(tmp_path, study=1).regret[0, 0, -1] == pytest.approx(23)


def through_the_host(function):
    def metric(env, plan, episode):
        like = jax.ShapeDtypeStruct((), np.float32)
        return jax.pure_callback(lambda: np.float32(function()), like)

    return metric


def test_a_callback_is_computed_again_unless_it_is_vouched_for(tmp_path, monkeypatch, capsys):
    def total(**settings):
        metrics, sizes = {"x": through_the_host(lambda: config.x)}, {"seeds": 2, "episodes": 10}
        results = mp.sweep("judge", Counter(), metrics=metrics, out=tmp_path, **sizes, **settings)
        return float(results.x[0, 0, -1])

    assert [total() for config.x in (1.0, 2.0)] == [10, 20]
    assert 'pass version="1"' in capsys.readouterr().err
    assert [total(version="1") for config.x in (3.0, 4.0)] == [30, 30]
    assert total(version="2") == 40
    assert mp.load(tmp_path, study=1).x[0, 0, -1] == 10


@pytest.mark.parametrize("version", [None, "1"])
def test_learners_that_differ_only_in_a_callback_stay_apart(tmp_path, version):
    @mp.pytree
    class Asking(Counter):
        ask: object = mp.static(None)

        def plan(self, view, state, key, context):
            return state, mp.Plan(view.revelation(), gap=through_the_host(self.ask)(0, 0, 0))

    learners = {name: Asking(ask=lambda x=x: x) for name, x in (("one", 1), ("two", 2))}
    results = mp.sweep("judge", learners, seeds=2, episodes=10, out=tmp_path, version=version)
    assert results.gap[:, 0, -1].values.tolist() == [10, 20]
    assert mp.load(tmp_path).equals(results)


def with_link(function):
    return mp.linear(
        phi=lambda context: context,
        theta=[[0.9]],
        theta_bound=1.0,
        link=mp.Link(function, 0.4, 0.25),
        noise=mp.Noise.uniform(0.5),
        psi=lambda state, outcome, action: jnp.stack([1.0 * action]),
        gamma=[[1.0]],
        receiver=lambda step, state, outcome, action: action * (outcome - 1),
        actions=2,
        contexts=[[[1.0]]],
    )


def test_two_functions_of_one_name_give_two_results():
    first = with_link(norm.cdf)
    link = mp.Link(logistic.cdf, 0.4, 0.25)
    envs = {"probit": first, "logit": replace(first, public=replace(first.public, link=link))}
    results = mp.sweep(envs, mp.FullRevelation(), seeds=1, episodes=100)
    # Revelation sells above 1, and the optimum to twice as many.
    above = np.array([norm.cdf(0.9), logistic.cdf(0.9)]) - 0.5
    np.testing.assert_allclose(results.regret[:, 0, 0, -1], 100 * above, rtol=0.03)


def test_a_sweep_follows_an_array_that_is_edited_in_place(tmp_path):
    @mp.pytree
    class Reading(Counter):
        def plan(self, view, state, key, context):
            return state, mp.Plan(view.revelation(), gap=jnp.asarray(cached_table())[0 * state])

    metrics = {"read": lambda env, plan, episode: jnp.asarray(cached_table())[episode.state[0]]}
    for cached_table()[0] in (2.0, 3.0, 2.0):
        results = mp.sweep("judge", Reading(), seeds=2, episodes=10, metrics=metrics, out=tmp_path)
        ran = mp.run(mp.make("judge"), Reading(), jax.random.key(0), 10)
        assert results.gap[0, 0, -1] == results.read[0, 0, -1] == 10 * cached_table()[0]
        assert ran.gap[-1] == 10 * cached_table()[0]


def test_step_sees_an_edit_once_the_environment_is_rebuilt_and_else_traces_nothing():
    traces = []

    @mp.pytree
    class Stubborn:
        def respond(self, situation, memory):
            traces.append(1)
            return situation.taking(jnp.full(2, int(config.x)))

    key = jax.random.key(0)
    for config.x in (0, 1, 0):
        env = mp.make("judge", receivers=Stubborn())
        position = mp.reset(env, key)
        assert mp.step(env, np.eye(2), position, key)[1].action == config.x
        traces.clear()
        assert mp.step(env, np.eye(2)[::-1], position, key)[1].action == config.x
        assert not traces


def test_looking_at_other_names_compiles_nothing_again(compilations):
    regrets(mp.FullRevelation())
    compilations.clear()
    assert [getattr(mp, name) for name in dir(mp)] and mp.metrics.welfare
    assert regrets(mp.FullRevelation()) == pytest.approx([30])
    assert not compilations


def test_a_subclass_that_adds_no_code_is_traced_once(monkeypatch):
    class Mine(mp.OP4):
        pass

    judge, key = mp.make("judge"), jax.random.key(0)
    first = mp.run(judge, Mine(), key, 10)
    monkeypatch.setattr(jax, "make_jaxpr", None)
    np.testing.assert_array_equal(mp.run(judge, Mine(), key, 10).regret, first.regret)


def test_a_replaced_method_of_ours_takes_effect(tmp_path, monkeypatch):
    assert regrets(mp.FullRevelation(), tmp_path) == pytest.approx([30])
    silent = mp.Plan(np.ones((1, 1, 2, 2)) / 2)
    monkeypatch.setattr(mp.FullRevelation, "plan", lambda *x: (x[2], silent))
    assert regrets(mp.FullRevelation(), tmp_path) == pytest.approx([60])


@pytest.mark.parametrize("by_argument", [False, True])
def test_an_edited_derivative_of_one_of_jaxs_functions_takes_effect(by_argument):
    sign = jax.custom_jvp(jnp.sign)
    if by_argument:
        sign.defjvps(lambda tangent, *_: config.x * tangent)
    else:
        sign.defjvp(lambda primals, tangents: (jnp.sign(*primals), config.x * tangents[0]))
    for config.x in (2.0, 3.0):
        assert jax.grad(lambda x: applied(Partial(lambda x: sign(x)), x))(1.0) == config.x


def test_a_reference_from_outside_is_read_by_a_run_and_refused_by_a_sweep():
    held = jax.new_ref(jnp.ones(()))
    metrics = {"held": lambda env, plan, episode: held[...]}
    for x in (1.0, 2.0):
        held[...] = x
        found = mp.run(mp.make("judge"), Counter(), jax.random.key(0), 4, metrics=metrics)
        assert found.held[-1] == 4 * x
    with pytest.raises(ValueError, match=r"reads a jax\.Ref"):
        mp.sweep("judge", Counter(), seeds=2, episodes=4, metrics=metrics)


def test_turning_the_workarounds_off_computes_again_whatever_the_version(tmp_path, monkeypatch):
    started = watch_starts(monkeypatch)
    for which in ("auto", "off"):
        with mp.workarounds(which):
            mp.sweep("judge", Counter(), seeds=1, episodes=4, out=tmp_path, version="1")
    assert len(started) == 2
