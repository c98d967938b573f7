import errno
import functools
import itertools
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

import jaxmpp as mp
from jaxmpp.core.disk import read_archive
from jaxmpp.sweeps import blocks
from jaxmpp.sweeps.storage import Folder
from tests import cases
from tests.learners import Gambler, watch_starts

STORED = Path(__file__).parent / "stored"


def gamble(out=None, learner=Gambler(), **settings):  # noqa: B008
    return mp.sweep(
        cases.judge_with_reputation(),
        learner,
        out=out,
        **{"seeds": 6, "episodes": 500, "workers": 2} | settings,
    )


@pytest.mark.parametrize("keeps_state", [False, True])
@pytest.mark.parametrize("growth", [0, 0.3])
def test_more_seeds_and_episodes_extend_a_folder_exactly(
    tmp_path, monkeypatch, keeps_state, growth
):
    monkeypatch.setattr(blocks, "_WORTH_KEEPING", 0 if keeps_state else np.inf)
    learner = Gambler(replan_growth=growth)  # these counts of seeds share a size of block
    first = gamble(tmp_path, learner, seeds=9, episodes=333)
    assert mp.load(tmp_path).identical(first)
    extended = gamble(tmp_path, learner, seeds=19)
    assert extended.equals(gamble(None, learner, seeds=19))
    assert mp.load(tmp_path).equals(extended)
    assert mp.load(tmp_path, study=1).equals(first)
    other = {"seeds": [40, *range(20, 9, -1)], "episodes": 77}
    assert gamble(tmp_path, learner, **other).equals(gamble(None, learner, **other))
    assert mp.load(tmp_path, study=2).equals(extended)


@pytest.fixture
def started(monkeypatch):
    return watch_starts(monkeypatch)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.glob("*/*.npz")}


def test_a_folder_takes_any_addition_and_computes_only_that(tmp_path, started, capsys):
    def sweep(learners, envs=("judge",), guilt=(0.3,), seeds=2):
        started.clear()
        settings = {"grid": {"env.guilt": guilt}, "seeds": seeds, "episodes": 50, "out": tmp_path}
        envs = {name: functools.partial(mp.make, "judge", **options[name]) for name in envs}
        return mp.sweep(envs, learners, **settings), len(started)

    options = {"judge": {}, "meek": {"receivers": "obedient"}}
    four = {f"bold {x}": Gambler(x) for x in (0.1, 0.2, 0.3, 0.4)}
    first, runs = sweep(four)
    before = files_in(tmp_path)
    assert (runs, sweep(four)[1]) == (8, 0)
    five = {"new": Gambler(0.25)} | four
    results, runs = sweep(five)
    assert runs == 2
    assert results.isel(learner=slice(1, None)).equals(first)
    assert sweep(five, guilt=(0.2, 0.3))[1] == 10
    assert sweep(five, envs=("meek", "judge"))[1] == 10
    assert sweep(five, seeds=3)[1] == 5
    assert sweep({"renamed": Gambler(0.1)})[1] == 0
    assert before.items() <= files_in(tmp_path).items()
    assert "changed" not in capsys.readouterr().err

    sweep(four)
    edited, runs = sweep(four | {"bold 0.2": Gambler(0.21)})
    assert runs == 2
    assert "The runs of 'bold 0.2' have changed" in capsys.readouterr().err
    assert mp.load(tmp_path).equals(edited)
    assert mp.load(tmp_path, study=7).equals(first)
    assert mp.history(tmp_path).changed.tolist() == [""] * 7 + ["bold 0.2"]


def test_a_longer_study_goes_on_from_the_stored_state(tmp_path, monkeypatch, started):
    monkeypatch.setattr(blocks, "_WORTH_KEEPING", 0)
    gamble(tmp_path, seeds=2, episodes=100)
    started.clear()
    results = gamble(tmp_path, seeds=[1, 0], episodes=1000)
    assert sorted(started) == [(0, 100), (1, 100)]
    assert len(files_in(tmp_path)) == 1
    assert results.equals(gamble(seeds=[1, 0], episodes=1000))


def test_what_does_not_belong_is_named_and_never_mixed_in(tmp_path):
    here, other = tmp_path / "here", tmp_path / "other"
    first = gamble(here, seeds=4)
    with Folder(here).locked(), pytest.raises(ValueError, match="Another sweep is writing"):
        gamble(here)

    gamble(other, Gambler(0.3))
    file, whole = min(files_in(here).items())
    for content, fault in [
        (whole[:-40], "damaged"),
        (whole[:200] + b"?" + whole[201:], "damaged"),
        (b"", "damaged"),
        (min(files_in(other).values()), "holds the runs of another file"),
    ]:
        file.write_bytes(content)
        for read in (mp.load, gamble):
            with pytest.raises(ValueError, match=f"{file.name} .*{fault}"):
                read(here)
    file.unlink()
    with pytest.warns(UserWarning, match="2 of 4 runs have not reached episode 500"):
        partial = mp.load(here)
    assert sorted(partial.completed.values[0]) == [0, 0, 500, 500]
    assert mp.summary(partial).missing.item() == 2
    assert gamble(here, seeds=4).equals(first)

    study = json.loads((here / "study.json").read_text())
    for change, fault in (
        ({"format": 3}, "Upgrade jaxmpp"),
        ({"episodes": 9}, "study.json is damaged"),
    ):
        (here / "study.json").write_text(json.dumps(study | change))
        with pytest.raises(ValueError, match=fault):
            mp.load(here)
    (here / "study.json").unlink()
    assert gamble(here, seeds=4).equals(first)


def flipped(path, bits):
    """Leaves the file with each of these bits flipped in turn."""
    whole = path.read_bytes()
    for bit in bits:
        content = bytearray(whole)
        content[bit // 8] ^= 1 << bit % 8
        path.write_bytes(content)
        yield


@pytest.mark.parametrize("skip", [None, "state."])
def test_any_flipped_bit_of_an_archive_is_named_or_changes_nothing(tmp_path, skip):
    # The last array is longer than zipfile reads ahead, so its checksum comes after its header.
    arrays = {"state.0": np.int8(1), "state.1": np.int8(2), "metric": np.arange(999.0)}
    np.savez(path := tmp_path / "run.npz", **arrays)
    whole, size = read_archive(path, "", skip), path.stat().st_size
    assert len(whole) == (1 if skip else 3)
    for _ in flipped(path, [*range(8 * 600), *range(8 * (size - 220), 8 * size)]):
        try:
            found = read_archive(path, "", skip)
        except ValueError as error:
            assert f"{path} is damaged" in str(error)
        else:
            assert pickle.dumps(found) == pickle.dumps(whole)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("sweep-1", "blocks/*"), ("sweep-2", "runs/a*"), ("sweep-2", "study.json")],
)
def test_a_folder_with_a_flipped_bit_opens_whole_or_names_the_file(tmp_path, name, pattern):
    folder = shutil.copytree(STORED / name, tmp_path / name)
    (path,), whole = folder.glob(pattern), mp.load(folder)
    bits = 8 * path.stat().st_size
    for _ in flipped(path, [*range(0, bits, bits // 99), *range(bits - 4000, bits, 13)]):
        try:
            assert mp.load(folder).identical(whole)
        except ValueError as error:
            assert str(path) in str(error)


def test_a_saved_learner_with_a_flipped_bit_is_named(tmp_path):
    path = Path(shutil.copy(STORED / "learner-2-shop.npz", tmp_path))
    learner = mp.Online(STORED.parents[1] / "examples" / "shop.csv", (0, 8), horizon=4)
    directory = path.read_bytes().index(b"PK\1\2")
    # In the first entry's name, and in the length of its comment, which then hides the others.
    for _ in flipped(path, [8 * (directory + 46), 8 * (directory + 33) + 7]):
        with pytest.raises(ValueError, match=f"{path.name} is damaged"):
            learner.restore(path)


def test_a_disk_that_cannot_lock_is_named(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with pytest.raises(OSError, match=f"Could not lock {tmp_path}.*Choose a folder"):
        gamble(tmp_path)


def test_a_full_disk_loses_nothing_that_was_saved(tmp_path, monkeypatch):
    writes = iter(range(4))

    def sync(descriptor):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with (
        monkeypatch.context() as patch,
        pytest.raises(OSError, match=r"No space left.*same command"),
    ):
        patch.setattr(os, "fsync", sync)
        gamble(tmp_path, episodes=10**5, save_every=0)
    assert not list(tmp_path.rglob("*.partial"))
    assert gamble(tmp_path, episodes=10**5).equals(gamble(episodes=10**5))


@pytest.mark.slow
def test_a_sweep_that_is_killed_ten_times_or_interrupted_resumes_exactly(tmp_path):
    program = (
        "from tests.test_storage import *\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it\n"
        "gamble(sys.argv[1], episodes=10**6, save_every=0)"
    )
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def saved():
        return {path.name: path.stat().st_mtime_ns for path in tmp_path.glob("run/runs/*.npz")}

    reached = [0]
    for delay, ending in zip(
        np.random.default_rng(0).uniform(0, 0.03, 11),
        [signal.SIGKILL] * 10 + [signal.SIGINT],
        strict=True,
    ):
        before = saved()
        with subprocess.Popen(
            [sys.executable, "-c", program, tmp_path / "run"],
            env=environment,
            cwd=STORED.parents[1],
            stderr=subprocess.DEVNULL,
        ) as process:
            while saved().items() <= before.items():
                assert process.poll() is None
                time.sleep(0.002)
            time.sleep(delay)
            process.send_signal(ending)
        folder, clocks = Folder(tmp_path / "run"), np.zeros(6, int)
        for part in folder.parts(folder.study()["series"][0]["key"]):
            clocks[part.seeds] = np.maximum(clocks[part.seeds], part.progress.clock)
        reached.append(clocks.sum())
    assert reached == sorted(set(reached))
    assert reached[-1] < 6 * 10**6
    assert gamble(tmp_path / "run", episodes=10**6).equals(gamble(episodes=10**6))


def assert_holds_what_the_release_loaded(folder, name, study=None):
    with warnings.catch_warnings(action="ignore"):  # one of them is unfinished
        results = mp.load(folder, study)
    with np.load(STORED / f"{name}.npz") as expected:
        assert set(results.variables) == set(expected)
        for key, values in expected.items():
            np.testing.assert_array_equal(results[key], values, strict=True)


@pytest.mark.parametrize("name", ["sweep-1", "sweep-1-grid", "sweep-2"])
def test_a_stored_folder_opens_whole(name):
    assert_holds_what_the_release_loaded(STORED / name, name)


@pytest.mark.parametrize("killed_at", [None, 0, 1])
def test_a_folder_of_format_1_is_added_to_and_never_continued(
    tmp_path, monkeypatch, capsys, killed_at
):
    folder = shutil.copytree(STORED / "sweep-1-grid", tmp_path / "run")
    env, learners = {"court": mp.make("judge")}, {"mute": Gambler(), "new": Gambler(0.1)}
    sweep = functools.partial(mp.sweep, env, learners, seeds=[3, 1], episodes=50)
    if killed_at is not None:
        writes = itertools.count()
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(os, "fsync", lambda descriptor: next(writes) < killed_at or sys.exit())
            sweep(out=folder)
        assert_holds_what_the_release_loaded(folder, "sweep-1-grid")
    assert sweep(out=folder).equals(sweep())
    assert "'mute' come from an earlier release" in capsys.readouterr().err
    assert mp.history(folder).learners.tolist() == ["op4, open, mute", "mute, new"]
    assert_holds_what_the_release_loaded(folder, "sweep-1-grid", study=1)
