"""Live learning, and saved learners."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxmpp as mp
from tests.online_learners import Wrapper
from tests.reference import op4
from tests.tables import EXAMPLES, JUDGE, one_shot

STORED = Path(__file__).parent / "stored"
SHOP, LOG = (pd.read_csv(EXAMPLES / name) for name in ("shop.csv", "shop_log.csv"))
STEPS = pd.concat([SHOP.query("state == 'trusted'").assign(step=1), SHOP.assign(step=2)])
TRIALS = pd.DataFrame(
    {"outcome": ["innocent"] * 700 + ["guilty"] * 300, "action": "acquit", "reward": 0}
)


def shop(table=SHOP, learner=None, **options):
    return mp.Online(table, (0, 8), learner, horizon=4, **options)


def statistics(learner):
    return {
        name.partition(":")[2].partition("(")[0]: x for name, x in learner._memory.arrays.items()
    }


@pytest.mark.parametrize("learner", [mp.OP4(), Wrapper()], ids=["op4", "a user's"])
def test_a_learner_continues_exactly_after_its_table_is_sorted_anew(learner, tmp_path):
    unbroken = shop(SHOP, learner, logs=LOG.query("episode <= 100"))
    unbroken.recommend("trusted", "poor")
    unbroken.save(tmp_path / "learner.npz")
    restored = shop(SHOP[::-1], learner).restore(tmp_path / "learner.npz")
    first = restored.scheme
    for _, episode in LOG.query("episode > 98").groupby(LOG.episode // 100):
        for each in (unbroken, restored):
            each.record(episode)
        pd.testing.assert_frame_equal(unbroken.scheme, restored.scheme, check_exact=True)
        assert unbroken.recommend("doubted", "fair", 4) == restored.recommend("doubted", "fair", 4)
    assert restored.episodes == 500
    assert not first.equals(restored.scheme)


def test_what_differs_from_a_saved_learner_is_named(tmp_path, caplog):
    shop(logs=LOG).save(path := tmp_path / "learner.npz")
    others = {
        "seed was 0": shop(seed=1),
        "outcome 'poor', action 'buy', receiver was -10, and is now -11": shop(
            SHOP.replace("-$10", "-$11")
        ),
        "the outcomes were 'poor'": shop(SHOP.replace("poor", "bad")),
        "saved by OP4, and has nothing that fits": shop(SHOP, Wrapper()),
    }
    for message, other in others.items():
        with pytest.raises(ValueError, match=message):
            other.restore(path)
        assert other.episodes == 0
    assert shop(SHOP, mp.OP4(delta=0.01)).restore(path).episodes == 500
    assert "delta was 0.05, and is now 0.01" in caplog.text
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ValueError, match="damaged"):
        shop().restore(path)


def test_an_episode_counts_once(caplog):
    learner = shop(logs=LOG.head(6))
    learner.record(LOG.head(12).to_dict("records"))
    assert "Left out 6 rows" in caplog.text
    with pytest.raises(ValueError, match="row 1: this step of episode '1' was recorded before"):
        learner.record(LOG.head(16).assign(reward=1))
    assert (learner.episodes, statistics(learner)["visits"].sum()) == (3, 12)


def test_recommendations_follow_the_policy_and_its_margin():
    learner = mp.Online(JUDGE, logs=TRIALS, margin=0.2)
    guilt, _ = op4.kl_interval(300, 1000, np.log(2 / 0.05 * 1000**0.5 * 2))
    chance = learner.scheme.probability[1]
    assert chance == pytest.approx(guilt / (1 - guilt) * 0.8 / 1.2, abs=1e-4)
    assert learner.scheme.columns.equals(pd.Index(["outcome", "action", "probability"]))
    draws = [learner.recommend(None, " Innocent") == "convict" for _ in range(2000)]
    assert np.mean(draws) == pytest.approx(chance, abs=0.03)
    learner.record({"outcome": "guilty", "action": "convict", "reward": 1})
    assert learner.episodes == 1001
    with pytest.raises(ValueError, match="outcome 'x' is unknown"):
        learner.recommend(None, "x")
    with pytest.raises(TypeError, match="must be a path, a DataFrame"):
        learner.record(5)


def test_one_huge_loss_is_never_risked():
    table = one_shot([0.6, 0.3, 0.1], [[1, 0], [0, 1], [0, -1e6]], [[0, 1]] * 3)
    log = {"outcome": np.repeat(["w0", "w1", "w2"], [600, 300, 100]), "action": "a0", "reward": 0}
    convicts = mp.Online(table, logs=log).scheme.probability[1::2].to_numpy()
    assert convicts[0] > 0.3
    assert (table.prior[::2] * convicts) @ [-1, 1, -1e6] >= 0


def test_the_judges_learner_of_format_1_opens():
    """It has seen 700 innocent and 300 guilty defendants."""
    learner = mp.Online(JUDGE[::-1]).restore(STORED / "learner-1.npz")
    assert learner.episodes == 1000
    guilt, _ = op4.kl_interval(300, 1000, np.log(2 / 0.05 * 1000**0.5 * 2))
    assert learner.scheme.probability[1] == pytest.approx(guilt / (1 - guilt), abs=1e-4)
    with pytest.raises(ValueError, match="the receiver's payoffs differ"):
        mp.Online(JUDGE.assign(receiver=[2, 0, 0, 1])).restore(STORED / "learner-1.npz")


@pytest.mark.parametrize(
    ("name", "table", "arguments", "options"),
    [
        ("1-shop", SHOP, [(-2, 8)], {"horizon": 4}),
        ("1-steps", STEPS, [(0, 8)], {}),
        ("1-own", SHOP, [(0, 8), Wrapper()], {"horizon": 4}),
        (
            "1-textbook",
            SHOP,
            [(0, 8), mp.OP4.textbook(1000)],
            {"horizon": 4, "shared_prior": True, "seed": 3},
        ),
        ("2-shop", SHOP, [(0, 8)], {"horizon": 4}),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_stored_learners_hold_the_counts_of_their_log(name, table, arguments, options):
    learner = mp.Online(table[::-1], *arguments, **options).restore(STORED / f"learner-{name}.npz")
    horizon = options.get("horizon", 2)
    log = LOG.query("step <= @horizon")
    states, outcomes, actions = (
        {x: i for i, x in enumerate(SHOP[c].unique())} for c in ("state", "outcome", "action")
    )
    step = (log.step - 1) * ("step" in table)
    cell = (step, log.state.map(states), log.outcome.map(outcomes), log.action.map(actions))
    visits, rewards, moves = np.zeros((3, step.max() + 1, 2, 3, 2, 2))
    np.add.at(visits, cell, 1)
    np.add.at(rewards, (*cell, 0), log.reward)
    np.add.at(moves, (*cell, log.next_state.map(states)), (log.step < horizon) | (name == "2-shop"))

    state = learner._state["op4"] if name == "1-own" else learner._state
    found = {x: y.values for x, y in mp.OP4().statistics(learner._view, state).items()}
    assert learner.episodes == found["episodes"] == 500
    np.testing.assert_array_equal(found["visits"], visits[..., 0])
    np.testing.assert_allclose(found["rewards"], rewards[..., 0], atol=1e-3)
    np.testing.assert_array_equal(found["moves"], moves)
    assert (
        found["outcomes"].reshape(-1, 3).sum(0).tolist() == visits[..., 0].sum((0, 1, 3)).tolist()
    )
    if name == "1-own":
        assert learner._state["seen"].tolist() == found["outcomes"].sum((0, 1)).tolist()
