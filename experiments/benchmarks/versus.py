"""This tree against a named commit, side by side: `COMMIT=88fbfe6 make benchmark SECTIONS=versus`.

`JOBS=` keeps the jobs whose names match a regular expression.
"""

import functools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from experiments.benchmarks import jobs
from experiments.benchmarks.timing import duration, row, seconds, table

ROOT = Path(__file__).parents[2]
COMMIT, WANTED = os.environ.get("COMMIT", "88fbfe6"), os.environ.get("JOBS", "")
_ROUNDS, _SECONDS = 2, 30  # at least
_ABLATIONS = """
import jaxmpp as mp
env = mp.make("random_tabular")
learners = [mp.OP4(), mp.NoOptimism(), mp.NoPessimism(), mp.FullRevelation()]
for seeds in (24, 40):
    mp.sweep(env, {type(x).__name__: x for x in learners}, seeds=seeds, episodes=1000)
"""
_README = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]
_DESIGN = ["-m", "jaxmpp", "design", ROOT / "examples/judge.csv"]
PROCESSES = {  # arguments, and the setting that names a cache which an earlier run has filled
    "four learners at 24 seeds and then 40": (["-c", _ABLATIONS], None),
    "the same, with a full disk cache": (["-c", _ABLATIONS], "JAX_COMPILATION_CACHE_DIR"),
    "the README's example": (["-c", _README], None),
    "jaxmpp design judge.csv": (_DESIGN, None),
    "jaxmpp design judge.csv, a second time": (_DESIGN, "XDG_CACHE_HOME"),
}


def new_process(tree: Path, arguments: list, cache: str | None) -> float:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"PYTHONPATH": str(tree), "XDG_CACHE_HOME": folder}
        if cache:
            settings[cache] = folder
        command = [sys.executable, *arguments]
        call = functools.partial(
            subprocess.run,
            command,
            cwd=folder,
            env=os.environ | settings,
            check=True,
            capture_output=True,
        )
        if cache:
            call()
        return seconds(call)


def worker(tree: Path) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-P", jobs.__file__],
        env=os.environ | {"PYTHONPATH": str(tree)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def ask(worker: subprocess.Popen, name: str) -> list[float]:
    print(name, file=worker.stdin, flush=True)
    return [float(word) for word in worker.stdout.readline().split()]


def main(other: Path) -> None:
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, check=True, capture_output=True)
    subprocess.run(["tar", "-x"], cwd=other, input=archive.stdout, check=True)
    trees = (other, ROOT)
    subprocess.run(
        [sys.executable, "-m", "compileall", "-q", *(x / "jaxmpp" for x in trees)], check=True
    )

    table("A new process", "Job", COMMIT, "Now", "Ratio")
    for name in filter(re.compile(WANTED).search, PROCESSES):
        turns = []
        while len(turns) < _ROUNDS or sum(map(sum, turns)) < _SECONDS:
            turns.append([new_process(tree, *PROCESSES[name]) for tree in trees])
        theirs, ours = map(min, zip(*turns, strict=True))
        row([name, duration(theirs), duration(ours), f"{theirs / ours:.2f}×"])

    table("Once compiled", "Job", COMMIT, "Now", "Ratio", "Regret or value: then, now")
    with worker(trees[0]) as old, worker(trees[1]) as new:
        for name in filter(re.compile(WANTED).search, [*jobs.STUDIES, *jobs.SOLVES, *jobs.CALLS]):
            turns = [(ask(old, name), ask(new, name)) for _ in range(_ROUNDS)]
            (theirs, then), (ours, now) = map(min, zip(*turns, strict=True))
            *_, seeds, episodes = jobs.STUDIES.get(name, (1, 1))
            times = (duration(time / seeds / episodes) for time in (theirs, ours))
            row([name, *times, f"{theirs / ours:.2f}×", f"{then:.4g}, {now:.4g}"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
