"""A study file, as the arguments of `sweep`."""

import functools
import inspect
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jaxmpp as mp
from jaxmpp.cli.refusals import is_refusal
from jaxmpp.core import checks
from jaxmpp.envs import registry

_SOLVERS = {
    "projected_gradient": mp.ProjectedGradient,
    "pivoting": mp.Pivoting,
    "exact_lp": mp.ExactLP,
}
_KEYS = (
    "episodes",
    "seeds",
    "env",
    "envs",
    "learners",
    "grid",
    "metrics",
    "fresh_instances",
    "diagnostics",
    "version",
)
_TEXTS = ("table", "transitions", "encoding", "rewards", "receivers", "feedback")
_TABLE_KEYS = dict.fromkeys(_TEXTS, "") | {"start": None, "horizon": 0, "sender_range": None}
_NEEDS_CODE = ("bonus", "region", "optimizer", "policy")


def read_study(path: Path, **overrides: Any) -> dict[str, Any]:
    """The keywords for `sweep`. An unknown key is an error."""
    try:
        study = _lowered("the study", tomllib.loads(path.read_text(encoding="utf-8-sig")))
        study |= {key: value for key, value in overrides.items() if value is not None}
        return _arguments(study, path.parent)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, TypeError) as error:
        if isinstance(error, tomllib.TOMLDecodeError) or is_refusal(error):
            raise ValueError(f"{path}: {error}") from None
        raise


def learner_kinds() -> dict[str, Callable]:
    """Each public learner by its name in snake case, and each of its presets after that name."""
    kinds: dict[str, Callable] = {}
    for name in (name for name in dir(mp) if name[0].isupper()):
        cls, kind = getattr(mp, name), re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
        if hasattr(cls, "__dataclass_fields__") and (
            hasattr(cls, "plan") or hasattr(cls, "assembled")
        ):
            presets = [
                key
                for key, x in vars(cls).items()
                if isinstance(x, classmethod | staticmethod) and key[0] != "_"
            ]
            kinds |= {kind: cls} | {f"{kind}_{key}": getattr(cls, key) for key in presets}
    return dict(sorted(kinds.items()))


def _require_like(name: str, value: Any, example: Any) -> None:
    """A file holds plain values, and each must be of the kind that its setting takes."""
    for kind, mend in ((bool, "true or false"), (int | float, "a number"), (str, "text in quotes")):
        if isinstance(example, kind):
            if not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
                raise ValueError(f"{name} is {value!r}, but it must be {mend}.")
            return


def _lowered(name: str, table: Any) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{name} is {table!r}, but it must be a table, such as [{name}].")
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise ValueError(f"{name} has one key twice, in different letter case. Remove one.")
    return lowered


def _arguments(study: dict[str, Any], folder: Path) -> dict[str, Any]:
    for key in study:
        checks.require_one_of("key", key, _KEYS)
    if "episodes" not in study or "learners" not in study or ("env" in study) == ("envs" in study):
        raise ValueError(
            "A study needs episodes, [learners.NAME], and either [env] or [envs.NAME]."
        )
    for flag in ("fresh_instances", "diagnostics"):
        _require_like(flag, study.get(flag, False), False)
    _require_like("version", study.get("version", ""), "")
    for plural in ("envs", "learners"):
        _lowered(plural, study.get(plural, {}))
    if "envs" in study:
        study["env"] = {
            name: _env(name, entry, folder) for name, entry in study.pop("envs").items()
        }
    else:
        study["env"] = _env("", study["env"], folder)
    episodes = checks.whole_number("episodes", study["episodes"])
    study["learners"] = {
        name: _learner(name, entry, episodes) for name, entry in study["learners"].items()
    }
    study["grid"] = grid = _flattened(_lowered("grid", study.get("grid", {})))
    for path, values in grid.items():
        if not isinstance(values, list):
            raise ValueError(f"grid.{path} is {values!r}, but it must be a list of values.")
        if path == "solver":
            grid[path] = {str(entry): _solver(entry) for entry in values}
        elif path.rpartition(".")[2] in _NEEDS_CODE:
            raise ValueError(f"grid.{path} takes Python objects, so vary it through jaxmpp.sweep.")
        elif not path.startswith("env.") and not all(isinstance(x, int | float) for x in values):
            raise ValueError(f"grid.{path} is {values!r}, but it must be a list of numbers.")
    if "metrics" in study:
        study["metrics"] = _metrics(study["metrics"])
    return study


def _metrics(names: Any) -> dict[str, Callable]:
    names = names if isinstance(names, list) else [names]
    for name in names:
        checks.require_one_of("metric", str(name).lower(), mp.metrics.__all__)
    return {name.lower(): getattr(mp.metrics, name.lower()) for name in names}


def _flattened(grid: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads `env.states = [...]` as a table within a table."""
    flat: dict[str, Any] = {}
    for key, value in grid.items():
        flat |= (
            _flattened(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {prefix + key: value}
        )
    return flat


def _env(label: str, entry: Any, folder: Path) -> Callable:
    settings = {"name": entry} if isinstance(entry, str) else _lowered("env", entry)
    if "table" not in settings:
        return functools.partial(_named_env, settings.pop("name", label), **settings)
    return functools.partial(_table_env, folder, **settings)


def _named_env(name: str, /, **settings: Any) -> Any:
    for key, example in registry.settings(name).items():
        if key in settings:
            _require_like(f"env.{key}", settings[key], example)
    return mp.make(name, **settings)


def _table_env(folder: Path, /, **settings: Any) -> Any:
    for key, value in settings.items():
        checks.require_one_of("setting of a table", key, _TABLE_KEYS)
        _require_like(f"env.{key}", value, _TABLE_KEYS[key])
    files = {key: folder / settings[key] for key in ("table", "transitions") if key in settings}
    return mp.read_env(**settings | files)


def _learner(label: str, entry: Any, episodes: int) -> Any:
    settings, kinds = _lowered(f"learners.{label}", entry), learner_kinds()
    kind = str(settings.pop("kind", label)).lower()
    checks.require_one_of(f"kind of learner {label!r}:", kind, kinds)
    maker = kinds[kind]
    made = getattr(maker, "__self__", None) or inspect.signature(maker).return_annotation or maker
    known = _defaults(made) | _defaults(maker)
    if "episodes" in known and known["episodes"] is not None:
        settings = {"episodes": episodes} | settings
    _require_settings(f"learner {label!r}", settings, known)
    if "solver" in settings:
        settings["solver"] = _solver(settings["solver"])
    return maker(**settings)


def _solver(entry: Any) -> Any:
    settings = {"kind": entry} if isinstance(entry, str) else _lowered("solver", entry)
    kind = str(settings.pop("kind", "projected_gradient")).lower()
    checks.require_one_of("solver", kind, _SOLVERS)
    _require_settings(kind, settings, _defaults(_SOLVERS[kind]))
    return _SOLVERS[kind](**settings)


def _defaults(maker: Callable) -> dict[str, Any]:
    """The settings that a file can give."""
    parameters = inspect.signature(maker).parameters.items()
    return {
        name: x.default
        for name, x in parameters
        if x.kind != x.VAR_KEYWORD and name not in _NEEDS_CODE
    }


def _require_settings(owner: str, settings: dict[str, Any], known: dict[str, Any]) -> None:
    for key, value in settings.items():
        checks.require_one_of(f"setting of {owner}:", key, sorted(known) or ["kind"])
        _require_like(f"{key} of {owner}", value, 0 if known[key] is None else known[key])
