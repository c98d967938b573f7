import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import jaxmpp as mp
from jaxmpp.cli.app import configure_jax, keep_compiled_programs, main
from jaxmpp.cli.study_file import learner_kinds
from jaxmpp.core import checks

JUDGE = Path(__file__).parents[1] / "examples" / "judge.csv"
STUDY = f"""
Episodes = 1e2
seeds = 4
diagnostics = true
metrics = ["Welfare", "visits"]
[env]
table = "{JUDGE}"
[learners."<b>mine</b>"]
kind = "OP4"
solver = "pivoting"
[grid]
radius_scale = [1, 0]
"""


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["jaxmpp", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        output = capsys.readouterr()
        assert ended.value.code == status, output.err
        return output.err if status else output.out

    return call


def test_a_study_runs_extends_reports_and_exports(command, tmp_path):
    (tmp_path / "study.toml").write_text("\ufeff" + STUDY, newline="\r\n")
    assert "<b>mine</b>  0             100      4" in command("run", "study.toml", "--out", "out")
    command("run", "study.toml", "--out", "out", "--seeds", 8)
    command("report", "out")
    command("export", "out", "tidy.csv")
    results = mp.load("out")
    assert (results.violations.sel(episode=100) > 0).sum("seed").values.tolist() == [[0, 8]]
    assert len(pd.read_csv("tidy.csv")) == results.regret.size
    assert Path("out/regret.png").read_bytes().startswith(b"\x89PNG")
    assert Path("out/report.html").read_text().count("<img") == 6
    assert command("history", "out").splitlines()[2].split()[-2:] == ["8", "100"]
    command("export", "out", "first.tex", "--study", 1)
    assert r"\textless{}b\textgreater{}mine" in Path("first.tex").read_text()
    assert " & 100 & 4 & " in Path("first.tex").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed", "Unknown key 'seed'"),
        ('"OP4"', '"op5"', "'op5'. Choose from: explore_then_commit,"),
        ("solver =", "solvr =", "'solvr'. Choose from: bins, bonus_scale"),
        ('solver = "pivoting"', 'delta = "small"', "delta of learner '<b>mine</b>' is 'small'"),
        ("Welfare", "wellfare", "Choose from: disobedience,"),
        ("[1, 0]", "1", "list of values"),
        (f'"{JUDGE}"', "5", "env.table is 5"),
        ("true", '"no"', "true or false"),
        ("[grid]", "[grid", "line 11"),
        ("radius_scale", "env.colour", "colour"),
        ("judge.csv", "absent.csv", "absent.csv: No such file"),
    ],
)
def test_a_bad_study_is_named(command, tmp_path, old, new, message):
    (tmp_path / "study.toml").write_text(STUDY.replace(old, new))
    assert message in command("run", "study.toml", status=1)
    assert not Path("runs").exists()


def test_design_and_audit_round_trip_with_hostile_labels(command):
    Path("table.csv").write_text(
        JUDGE.read_text().replace("guilty", "=HYPERLINK(1)").replace("acquit", "[red]$\\x{$\x1b[2J")
    )
    printed = command("design", "table.csv", "--csv", "policy.csv", "--plot", "policy.png")
    assert "[red]$\\x{$\\x1b[2J  0.571429" in printed
    assert "\n'=HYPERLINK(1)," in Path("policy.csv").read_text()
    facts = json.loads(command("design", "table.csv", "--json"))
    assert facts["value"] == pytest.approx(0.6, abs=1e-6)
    assert facts["scheme"][1] == {
        "outcome": "innocent",
        "action": "convict",
        "probability": 0.428571,
    }
    assert json.loads(command("audit", "table.csv", "policy.csv", "--json"))[
        "shortfall"
    ] == pytest.approx(0, abs=1e-9)
    assert "Distance to the optimum: 0" in command("audit", "table.csv", "policy.csv")
    assert "would be overwritten" in command("design", "table.csv", "--csv", "table.csv", status=1)


def test_every_public_learner_has_a_kind():
    kinds = learner_kinds()
    assert {"op4", "op4_proved", "randomized_op4", "no_optimism", "policy_gradient"} <= set(kinds)
    assert kinds["opps_textbook"] == mp.OPPS.textbook


def test_a_bug_of_ours_shows_its_traceback(command, tmp_path, monkeypatch):
    (tmp_path / "study.toml").write_text(STUDY)
    monkeypatch.setattr(checks, "whole_number", lambda *arguments: int("a bug"))
    with pytest.raises(ValueError, match="a bug"):
        command("run", "study.toml")


@pytest.mark.skipif("os.name == 'nt'")
def test_compiled_programs_are_kept_only_in_a_private_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    monkeypatch.delitem(sys.modules, "jax")
    keep_compiled_programs()
    folder = Path(os.environ.pop("JAX_COMPILATION_CACHE_DIR"))
    assert (folder, folder.stat().st_mode & 0o777) == (tmp_path / "jaxmpp", 0o700)
    folder.chmod(0o777)
    keep_compiled_programs()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


def test_the_cache_takes_entries_after_a_script_has_used_its_folder(tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    as_command = "from jaxmpp.cli.app import configure_jax; configure_jax()"
    as_script = (
        f"import os; os.environ['JAX_COMPILATION_CACHE_DIR'] = {str(tmp_path / 'jaxmpp')!r}\n"
        "os.environ['JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS'] = '0'"
    )
    (tmp_path / "jaxmpp").mkdir(0o700)
    for count, start in enumerate((as_script, as_command, as_script), 1):
        program = f"{start}\nimport jax; jax.jit(lambda x: x + {count})(1)"
        subprocess.run([sys.executable, "-W", "error", "-c", program], env=environment, check=True)
        assert len(list(tmp_path.glob("jaxmpp/*-cache"))) == count


@pytest.mark.parametrize(
    ("given", "used"), [("cuda", "cuda,cpu"), ("cpu,cuda", "cpu,cuda"), ("", "")]
)
def test_a_command_has_a_cpu_device_beside_the_chosen_one(monkeypatch, given, used):
    monkeypatch.setattr(os, "environ", {"JAX_PLATFORMS": given, "JAX_COMPILATION_CACHE_DIR": ""})
    configure_jax()
    assert os.environ["JAX_PLATFORMS"] == used


def test_envs_lists_every_name_with_its_settings(command):
    listed = command("envs")
    assert all(
        word in listed
        for word in ("judge", "continuous_state", "ride_sharing", "link='identity'", "slots=2")
    )


def test_help_imports_nothing_heavy():
    output = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jaxmpp", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "design" in output.stdout
    assert not {"jax", "numpy", "pandas"} & {
        line.split()[-1] for line in output.stderr.splitlines()
    }
