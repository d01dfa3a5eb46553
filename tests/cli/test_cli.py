"""The command line, run as a user runs it."""

import io
import json
import os
import pty
import select
import shlex
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import assert_same_fit

from priorfit import Cauchy, MultivariateNormal, Normal, Weak, fit, fit_by, load

COMMAND = [sys.executable, "-m", "priorfit"]


@pytest.fixture
def run(rows, tmp_path):
    rows[:100].to_csv(tmp_path / "a.csv", index=False)
    rows[100:].to_csv(tmp_path / "b.csv", index=False)

    def run(words, status=0, stdin=""):
        done = subprocess.run(
            [*COMMAND, *shlex.split(words)],
            cwd=tmp_path,
            input=stdin,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if status else done.stdout

    return run


def test_mean(run):
    result = json.loads(
        run("mean example:pencils length --prior 'NORMAL(6, sd=0.1)' --sigma 0.2 --json")
    )
    assert result["map"]["coef"]["mean"] == pytest.approx(56 / 9)


def test_fit_from_standard_input(run, rows):
    formula = "y ~ . - k - g + C(g, ref='c')"
    words = f'fit - "{formula}" --prior "C(g, ref=\'c\')=normal(0, 1)" --weights w'
    expected = fit(formula, rows, priors={"C(g, ref='c')": Normal(0, 1)}, weights="w")
    assert run(words, stdin=rows.to_csv(index=False)).strip() == str(expected)
    assert "read only once" in run("fit - 'y ~ center(x)'", 2, rows.to_csv())


def test_the_life_of_a_saved_fit(run, rows, tmp_path):
    shown = run("fit a.csv 'y ~ x + g' --prior 'x=normal(0, 1)' --save a.fit")
    assert run("show a.fit") == shown
    run("fit b.csv 'y ~ x + g' --save b.fit")
    assert "differ in priors" in run("merge a.fit b.fit", 2)
    run("refit b.fit --prior 'x=normal(0, 1)' --save b.fit")
    run("merge a.fit b.fit --save both.fit")
    before = (tmp_path / "a.fit").read_bytes()
    run("update a.fit b.csv - --save a.fit", 2, "x,g,y\n1,b,oops\n")
    assert (tmp_path / "a.fit").read_bytes() == before
    run("update a.fit b.csv --save a.fit")
    whole = fit("y ~ x + g", rows, priors={"x": Normal(0, 1)})
    for name in ("a.fit", "both.fit"):
        assert_same_fit(load(tmp_path / name), whole)
    assert_allclose(pd.read_csv(io.StringIO(run("predict a.fit '?.csv'"))), whole.predict(rows))
    run("predict a.fit a.csv --mle --interval confidence --level 0.5 --out p.parquet")
    expected = whole.mle.predict(rows[:100], interval="confidence", level=0.5)
    assert_allclose(pd.read_parquet(tmp_path / "p.parquet"), expected)
    assert "also an input" in run("predict a.fit a.csv --out a.csv", 2)


def test_priors_questions_and_comparison(run, rows):
    priors = "--prior weak --prior 'x,z=multivariate_normal([1, 0], [[1, 0.5], [0.5, 1]])'"
    asked = "--ask 'x > z + 1.5' --ask 'x - z' --json"
    found = json.loads(
        run(f"fit a.csv 'y ~ x + z' {priors} --sigma 'Cauchy(0, 2)' --save a.fit {asked}")
    )
    joint = MultivariateNormal([1, 0], [[1, 0.5], [0.5, 1]])
    expected = fit(
        "y ~ x + z", rows[:100], priors={"*": Weak(), ("x", "z"): joint}, sigma=Cauchy(0, 2)
    )
    assert found["answers"]["x > z + 1.5"] == pytest.approx(
        expected.posterior.probability("x - z > 1.5")
    )
    assert found["answers"]["x - z"] == pytest.approx(dict(expected.posterior.combination("x - z")))
    assert "sampled" in run(
        "fit a.csv 'y ~ x' --prior weak --prior 'x=t(3, 0, 1, lower=0)' --save b.fit"
    )
    best, _ = json.loads(run("compare b.fit a.fit --data a.csv --json"))
    assert (best["fit"], best["log_evidence"]) == ("a.fit", pytest.approx(expected.log_evidence()))


def test_a_mean_for_each_group(run, rows, tmp_path):
    text = rows.rename(columns={"y": "y (cm)"}).to_csv()
    run("mean - 'y (cm)' --by g --prior 'normal(1, 0.5)' --sigma 2 --out t.csv", stdin=text)
    groups = rows.groupby("g").y
    expected = (groups.sum() / 2**2 + 1 / 0.5**2) / (groups.size() / 2**2 + 1 / 0.5**2)
    assert_allclose(pd.read_csv(tmp_path / "t.csv")["map"], expected)
    run("mean a.csv b.csv y --out all.csv")
    assert_allclose(pd.read_csv(tmp_path / "all.csv")["mle"], rows.y.mean())


def test_groups_written_for_a_spreadsheet(run, rows, tmp_path):
    rows["g"] = rows.g.replace("b", "=1+1")
    output = run("fit - 'y ~ x' --by g --by k --json --out t.csv", stdin=rows.to_csv())
    expected = fit_by("y ~ x", rows, by=["g", "k"]).table()
    assert_allclose([row["se"] for row in json.loads(output)["table"]], expected["se"])
    assert pd.read_csv(tmp_path / "t.csv")["g"][0] == "'=1+1"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("mean a.csv yy", "Did you mean 'y'"),
        ("mean a.csv y --prior 'normal(6, 0)'", "must be positive"),
        ("mean a.csv y --prior 'norml(6, 1)'", "Did you mean 'normal'"),
        ("mean a.csv y --prior 'normal(6)'", "normal(MEAN, SD)"),
        ("mean a.csv y --save b.csv", "not a saved fit"),
        ("mean - y", "Give sigma"),
        ("fit 'y ~ x' a.csv", "file comes before"),
        ("show a.csv", "not a saved priorfit fit"),
    ],
)
def test_errors_exit_with_2(run, words, message):
    assert message in run(words, 2, "y\n1\n")


def test_small_runs_load_neither_numba_nor_more_than_they_need():
    script = (
        "import sys, priorfit.cli.main\n"
        "assert 'pandas' not in sys.modules\n"
        "print(priorfit.fit('body_mass_g ~ year + sex', priorfit.example_path('penguins')))\n"
        "assert not {'numba', 'formulaic', 'dask'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_long_run_shows_progress_and_stops_on_ctrl_c(tmp_path):
    terminal, stderr = pty.openpty()
    words = [*COMMAND, "mean", "-", "y", "--save", "fit"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stderr=stderr, cwd=tmp_path, env=environment, bufsize=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:  # fmt: skip
        process.stdin.write(b"y\n")
        shown, deadline = b"", time.monotonic() + 60
        while b"Reading" not in shown and time.monotonic() < deadline:
            process.stdin.write(b"1.5000000\n2.5000000\n" * 100_000)
            if select.select([terminal], [], [], 0)[0]:
                shown += os.read(terminal, 65_536)
        process.send_signal(signal.SIGINT)
        while process.poll() is None and time.monotonic() < deadline:
            if select.select([terminal], [], [], 0.1)[0]:
                shown += os.read(terminal, 65_536)
        process.kill()
    assert process.returncode == 130
    assert b"Reading" in shown
    assert b"Traceback" not in shown
    assert not list(tmp_path.iterdir())
