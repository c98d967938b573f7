"""The results folder: `study.json`, earlier studies, and NumPy archives of each series' runs."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from jaxmpp.core.digests import digest
from jaxmpp.core.disk import atomic, read_archive
from jaxmpp.sweeps.blocks import Progress

FORMAT = 2
Study = dict[str, Any]  # as docs/formats.md describes it
REDO = "Delete it and run the same sweep again, which redoes only its runs."


class Part(NamedTuple):
    """Some seeds of one series, which were computed together."""

    name: str
    seeds: np.ndarray
    tags: np.ndarray  # what each run is known by: its seed, or a digest of its own instance
    progress: Progress  # without its state
    has_state: bool


class Folder:
    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser()
        self._latest = self.path / "study.json"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process ends, however it ends."""
        (self.path / "runs").mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", blocking=False, fallback_to_soft=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            mend = "Wait for it, or choose another folder."
            raise ValueError(f"Another sweep is writing to {self.path}. {mend}") from None
        except OSError as error:
            mend = "Choose a folder on a disk that can lock files, and copy it back afterwards"
            message = f"Could not lock {self.path}: {error.strerror}. {mend}."
            raise OSError(error.errno, message) from error
        with contextlib.ExitStack() as stack:
            stack.callback(lock.release)
            for pattern in (".study.json.*", "studies/.*", "runs/.*"):
                for left_by_a_kill in self.path.glob(f"{pattern}.partial"):
                    left_by_a_kill.unlink()
            yield

    def studies(self) -> dict[int, Study]:
        """By their numbers, with the latest last."""
        files = {int(x.stem): x for x in self.path.glob("studies/*.json") if x.stem.isdecimal()}
        found = {number: _read_study(files[number]) for number in sorted(files)}
        if self._latest.is_file():
            latest = _read_study(self._latest)
            found[latest.get("number", 1)] = latest
        return found

    def study(self, number: int | None = None) -> Study:
        if not self._latest.is_file():
            raise FileNotFoundError(
                f"{self.path} is not a results folder, as it has no study.json."
            )
        if number is None:
            return _read_study(self._latest)
        if number not in (studies := self.studies()):
            held = ", ".join(map(str, studies))
            raise ValueError(f"{self.path} has no study {number!r}. Choose from: {held}.")
        return studies[number]

    def begin(self, study: Study) -> None:
        """Make this the latest study. The one before is put away first, so a kill loses nothing."""
        if self._latest.is_file() and (last := self.study().get("number", 1)) != study["number"]:
            (self.path / "studies").mkdir(exist_ok=True)
            with atomic(self.path / "studies" / f"{last}.json") as file:
                file.write(self._latest.read_bytes())
        with atomic(self._latest) as file:
            file.write(json.dumps(study | {"checksum": digest(study)}, indent=1).encode())

    def parts(self, key: str) -> list[Part]:
        found = []
        for name in self._names.get(key, ()):
            with contextlib.suppress(FileNotFoundError):  # a sweep has just replaced it
                arrays = self._read(name, skip="state.")
                progress, has_state = progress_in(arrays), bool(arrays["has_state"])
                found.append(Part(name, arrays["seeds"], arrays["tags"], progress, has_state))
        return found

    def state(self, name: str) -> list[np.ndarray]:
        state = _group(self._read(name, skip="metric."), "state.")
        return [state[number] for number in sorted(state, key=int)]

    def write(self, part: Part, state: list[np.ndarray] | None) -> None:
        progress = part.progress
        arrays: dict[str, Any] = {f"metric.{k}": x for k, x in (progress.records or {}).items()}
        arrays |= {f"state.{number}": x for number, x in enumerate(state or ())}
        arrays |= {key: getattr(part, key) for key in ("name", "seeds", "tags", "has_state")}
        arrays |= {key: getattr(progress, key) for key in ("episodes", "clock", "seconds")}
        with atomic(self._file(part.name)) as file:
            np.savez(file, allow_pickle=False, **arrays)

    def remove(self, part: Part) -> None:
        self._file(part.name).unlink(missing_ok=True)

    @functools.cached_property
    def _names(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for path in sorted(self.path.glob(f"runs/{'[0-9a-f]' * 16}-{'[0-9a-f]' * 16}.npz")):
            names.setdefault(path.stem[:16], []).append(path.stem)
        return names

    def _file(self, name: str) -> Path:
        return self.path / "runs" / f"{name}.npz"

    def _read(self, name: str, skip: str) -> dict[str, np.ndarray]:
        arrays = read_archive(path := self._file(name), REDO, skip)
        if str(arrays.get("name")) != name:
            raise ValueError(f"{path} holds the runs of another file. Move it out of this folder.")
        return arrays


def progress_in(arrays: dict[str, np.ndarray]) -> Progress:
    clock, seconds = int(arrays["clock"]), float(arrays["seconds"])
    return Progress(arrays["episodes"], _group(arrays, "metric."), clock, None, seconds)


def _group(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}


def _read_study(path: Path) -> Study:
    try:
        study = json.loads(path.read_bytes())
        is_newer = study["format"] > FORMAT
        if not is_newer and study.pop("checksum") != digest(study):
            raise ValueError("its checksum does not match")
    except (ValueError, KeyError, TypeError) as error:
        mend = "Delete it and run the same sweep again, which keeps the saved runs."
        raise ValueError(f"{path} is damaged ({error}). {mend}") from None
    if is_newer:
        raise ValueError(f"{path} has format {study['format']}, not {FORMAT}. Upgrade jaxmpp.")
    return study
